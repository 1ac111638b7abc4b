package plan

import "slices"

// A Route is what a Transfer does with its bytes.
type Route uint8

// The routes. The last two are collectives, which every rank must start in the same order.
const (
	ToHost Route = iota
	// FromHost copies an OnHost temporary, or a streamed parameter.
	FromHost
	// AllGather fills slot 1 with an equal part from each rank's slot 0.
	AllGather
	// ReduceScatter fills slot 1 with this rank's part of the sum of all ranks' slot 0, which is F32.
	ReduceScatter
)

// Moves reports whether k is a Transfer or a Join, which run no code.
func (k *Kernel) Moves() bool { return k.Kind == Transfer || k.Kind == Join }

// IsCollective reports whether k starts a transfer in which all ranks take part.
func (k *Kernel) IsCollective() bool { return k.Kind == Transfer && k.Route >= AllGather }

// inbound reports whether k starts a transfer whose result the next kernels need.
func (k *Kernel) inbound() bool {
	return k.Kind == Transfer && (k.Route == FromHost || k.Route == AllGather)
}

// newTransfer returns the Transfer of a buffer to a new temporary.
func (p *Plan) newTransfer(route Route, from int, to Buffer) *Kernel {
	p.Buffers = append(p.Buffers, to)
	return &Kernel{
		Kind: Transfer, Route: route, Key: Transfer.String(), Ops: "copy", Copies: 1, Batch: 1, Rows: 1, Cols: to.Size,
		Slots: []Slot{{DType: to.DType}, {DType: to.DType, Written: true}}, Buffers: []int{from, len(p.Buffers) - 1}, Offsets: []int{0, 0},
	}
}

// join returns the Join of the Transfer k.
func (k *Kernel) join() *Kernel {
	end := *k
	end.Kind, end.Key = Join, Join.String()
	return &end
}

// joinLate gives each outbound transfer its Join, as late as that keeps little memory live: before
// the next transfer on its route, or before a kernel that depends on it. Transfers that start
// together do not wait for each other, nor do reduce-scatters of up to lookahead bytes.
func (p *Plan) joinLate(lookahead int) {
	var kernels, running []*Kernel
	var started [ReduceScatter + 1]int // on each route, how many have started since the last computation
	for _, k := range p.Kernels {
		outbound := k.Kind == Transfer && !k.inbound()
		due := map[*Kernel]bool{}
		if outbound {
			room := -p.Buffers[k.Buffers[0]].Bytes()
			if k.Route == ReduceScatter {
				room += lookahead
			}
			together := started[k.Route]
			for _, t := range slices.Backward(running) {
				if t.Route == k.Route {
					room, together = room-p.Buffers[t.Buffers[0]].Bytes(), together-1
					due[t] = room < 0 && together < 0
				}
			}
		}
		running = slices.DeleteFunc(running, func(t *Kernel) bool {
			ends := due[t] || t.conflicts(k)
			if ends {
				kernels = append(kernels, t.join())
			}
			return ends
		})
		kernels = append(kernels, k)
		if outbound {
			running = append(running, k)
			started[k.Route]++
		} else if k.Kind != Transfer {
			clear(started[:])
		}
	}
	for _, t := range running {
		kernels = append(kernels, t.join())
	}
	p.Kernels = kernels
}

// A bundle is the inbound transfers kernels[first:end], which are due at the same point.
type bundle struct{ first, end, bytes int }

// startEarly leaves the Join of each inbound transfer in its place, and moves its start up. A bundle
// starts once it and the bundles that are still ahead of it take at most lookahead bytes, and at the
// latest when the bundle before it has been joined. No transfer starts before its source is written.
func (p *Plan) startEarly(lookahead int) {
	var bundles []bundle
	ready := map[*Kernel]int{}
	order := newHazards(p)
	for i, k := range p.Kernels {
		if k.inbound() {
			if len(bundles) == 0 || bundles[len(bundles)-1].end < i {
				bundles = append(bundles, bundle{first: i})
			}
			b := &bundles[len(bundles)-1]
			b.end, b.bytes, ready[k] = i+1, b.bytes+p.Buffers[k.Buffers[1]].Bytes(), order.after(k)
		}
		order.record(k, i+1)
	}

	starts := map[int][]*Kernel{} // by the position that they come before
	oldest, ahead, opens := 0, 0, 0
	for i, b := range bundles {
		for ahead += b.bytes; oldest < i && ahead > lookahead; oldest++ {
			ahead, opens = ahead-bundles[oldest].bytes, bundles[oldest].end
		}
		for _, k := range p.Kernels[b.first:b.end] {
			at := max(opens, ready[k])
			starts[at] = append(starts[at], k)
		}
	}

	var kernels []*Kernel
	for i, k := range p.Kernels {
		if k.inbound() {
			k = k.join()
		}
		kernels = append(append(kernels, starts[i]...), k)
	}
	p.Kernels = kernels
}
