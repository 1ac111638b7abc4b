package plan

import "slices"

// Interleave returns a plan that computes what the parts compute in turn, with the same kernels.
// It lets each part use a group of streamed parameters before it goes on to the next group, so it
// fetches a group no more often than one part does.
//
// params has, for each part, the new number of each of its parameters. Parts share those with the
// same number, and the numbers must have no gaps. The outputs are those of each part in turn.
func Interleave(parts []*Plan, params [][]int) *Plan {
	p := &Plan{Interleaved: true}
	for i, part := range parts {
		p.Params, p.Outputs = max(p.Params, slices.Max(append([]int{-1}, params[i]...))+1), p.Outputs+part.Outputs
	}
	p.Buffers = make([]Buffer, p.Params+p.Outputs)
	queues, output := make([]segmentQueue, len(parts)), p.Params
	for i, part := range parts {
		own := part.sequence.clone()
		p.late = own.late
		numbers := slices.Clone(params[i])
		for b := own.Params; b < len(own.Buffers); b++ {
			if b < own.Params+own.Outputs {
				numbers, output = append(numbers, output), output+1
			} else {
				numbers, p.Buffers = append(numbers, len(p.Buffers)), append(p.Buffers, Buffer{})
			}
		}
		for b, buffer := range own.Buffers {
			p.Buffers[numbers[b]] = buffer
		}
		queues[i].segments = own.segments()
		for _, k := range own.Kernels {
			for slot, b := range k.Buffers {
				k.Buffers[slot] = numbers[b]
			}
		}
		queues[i].findHazards(p.Params)
	}

	common := newCommon(p, queues)
	// The first part with segments left is never held up, so each round makes progress.
	for slices.ContainsFunc(queues, func(q segmentQueue) bool { return q.done < len(q.segments) }) {
		for i := range queues {
			if q := &queues[i]; q.done < len(q.segments) && !slices.ContainsFunc(queues[:i], q.waitsFor) {
				p.Kernels = append(p.Kernels, common.without(q.segments[q.done], i)...)
				q.done++
			}
		}
	}
	return p.finished(true)
}

// segments cuts p's kernels before each wave in which a visit begins. It also cuts where the visit
// of a very large group ends, so that all parts are done with a head before one starts its backward pass.
func (p *Plan) segments() (segments [][]*Kernel) {
	waves, bytes, lookahead := splitWaves(p.Kernels), p.groupBytes(), p.lookahead()
	cuts, ends := make([]bool, len(waves)+1), map[int]int{} // ends has the wave after each group's last use
	endVisit := func(group int) { cuts[ends[group]] = cuts[ends[group]] || bytes[group] > lookahead }
	var vs visits
	for w, wave := range waves {
		for _, k := range wave {
			_, begins := vs.enter(p, k)
			group := vs.recent[0].group
			if begins {
				cuts[w] = true
				endVisit(group) // the one before this
			}
			if slices.ContainsFunc(k.Buffers, func(b int) bool { return p.Buffers[b].Group == group }) {
				ends[group] = w + 1
			}
		}
	}
	for group := range ends {
		endVisit(group)
	}
	for w, wave := range waves {
		if w == 0 || cuts[w] {
			segments = append(segments, nil)
		}
		segments[len(segments)-1] = append(segments[len(segments)-1], wave...)
	}
	return segments
}

// A segmentQueue holds the segments of one part, of which the first done have been taken.
type segmentQueue struct {
	segments [][]*Kernel
	done     int
	hazards  // of the parameters, by segment
}

func (q *segmentQueue) findHazards(params int) {
	q.hazards = hazards{make([]int, params), make([]int, params)}
	for i, segment := range q.segments {
		for _, k := range segment {
			q.record(k, i+1)
		}
	}
}

// waitsFor reports whether q's next segment must follow one that is left in an earlier part.
func (q *segmentQueue) waitsFor(earlier segmentQueue) bool {
	return slices.ContainsFunc(q.segments[q.done], func(k *Kernel) bool { return earlier.after(k) > earlier.done })
}
