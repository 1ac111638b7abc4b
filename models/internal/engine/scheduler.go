package engine

import (
	"cmp"
	"slices"
)

// A sequence is the scheduler's view of one request.
type sequence struct {
	*request
	tenant *tenant

	ids               []int32 // the prompt, and the tokens that have been read from the device
	prompt, maxLength int
	// length also counts the tokens that queued steps will sample, and cached those whose
	// states are in the cache after these steps.
	length, cached int
	ropeLength     int  // what RoPE takes to be the length of the text, for the tokens up to there
	decoding       bool // only the newest token is not cached
	lane           int32
	held           []span // for each pool
	lastStep       int    // in which it was decoded

	root        prefixKey
	keys        []prefixKey // of each page
	published   int         // pages
	checkpoints []int       // the lengths at which its recurrent state is still to be published
	common      int         // the pages that it has in common with the sequence before it
	shared      int         // the tokens of the prompt that it found in the cache
}

// A step is one run of the model, on rows of equal length. It either decodes, with a token
// in each row, or prefills, with whole pages.
type step struct {
	length int
	rows   []row
}

func (st *step) sequences() []*sequence {
	sequences := make([]*sequence, len(st.rows))
	for i, r := range st.rows {
		sequences[i] = r.sequence
	}
	return sequences
}

// A row is consecutive tokens of one sequence, and then padding.
type row struct {
	*sequence
	start, count int
	samples      bool  // it ends the text so far, so a token is drawn after it
	from         int32 // the slot with the recurrent state before it
}

// rope is what the scheduler needs of a layers.Decoder.
type rope interface {
	RoPERegime(length int) int
	InvalidatesCache(length int) bool
}

// A scheduler decides what each step computes, and knows no device. Sequences start in the
// order of their arrival. When blocks run out, the newest is preempted: it gives its blocks
// back and is computed again later. The oldest thus always gets on.
type scheduler struct {
	pools       []*pool // of which only the last may be recurrent
	rope        rope
	share       bool // whether prefixes are shared
	skipPrefill bool

	pageSize, stepTokens, maxSequences int

	running, waiting []*sequence
	freeLanes        []int32
	lanes            int32 // that have been used
	overdue          int   // the sum, over the steps since the last prefill, of the sequences that waited for one

	steps, preemptions int
}

const (
	// maxRecurrentRows bounds the rows of a recurrent model's prefill, whose graph may grow with them.
	maxRecurrentRows = 8
	// prefillPatience is the most that decoding runs ahead of prefill: a prefill is due once new
	// sequences have waited for 1/prefillPatience of the tokens of one decoding step. A prefill
	// reads all weights however short it is, so it pays to gather a few.
	prefillPatience = 8
	maxPrefillWait  = 8 // steps
)

func (sc *scheduler) recurrent() bool { return sc.pools[len(sc.pools)-1].recurrent }

func (sc *scheduler) empty() bool { return len(sc.running)+len(sc.waiting) == 0 }

// candidates returns the sequences that may be in the next step.
func (sc *scheduler) candidates() []*sequence {
	return slices.Concat(sc.running, sc.waiting[:min(len(sc.waiting), sc.maxSequences)])
}

func (sc *scheduler) add(s *sequence) {
	s.length, s.ropeLength, s.held = s.prompt, s.prompt, make([]span, len(sc.pools))
	if n := len(sc.waiting); n > 0 {
		s.common = sc.commonPages(sc.waiting[n-1], s)
	}
	sc.waiting = append(sc.waiting, s)
}

// remove takes out the sequences for which ended is true.
func (sc *scheduler) remove(ended func(*sequence) bool) {
	for _, s := range sc.running {
		if ended(s) {
			sc.publishPages(s)
			sc.vacate(s)
		}
	}
	sc.running, sc.waiting = slices.DeleteFunc(sc.running, ended), slices.DeleteFunc(sc.waiting, ended)
}

// vacate takes back all that s holds. The last pages go first, so that they are evicted first.
func (sc *scheduler) vacate(s *sequence) {
	for i, p := range sc.pools {
		for _, b := range slices.Backward(s.held[i].blocks) {
			p.release(b)
		}
	}
	if s.lane != spare {
		sc.freeLanes = append(sc.freeLanes, s.lane)
	}
	clear(s.held)
	s.lane, s.cached, s.decoding, s.checkpoints = spare, 0, false, nil
}

// requeue moves a running sequence to the head of the queue.
func (sc *scheduler) requeue(s *sequence) {
	sc.vacate(s)
	sc.running = slices.DeleteFunc(sc.running, func(other *sequence) bool { return other == s })
	sc.waiting = slices.Insert(sc.waiting, 0, s)
}

// reset empties the cache, whose pools get the given sizes, and forgets the steps that were not read.
func (sc *scheduler) reset(sizes []int) {
	for len(sc.running) > 0 {
		sc.requeue(sc.running[len(sc.running)-1])
	}
	for _, s := range sc.waiting {
		s.length = len(s.ids)
	}
	for i, p := range sc.pools {
		p.reset(sizes[i])
	}
}

// next returns the next step, or nil if none can run before the last one is read. The
// sequences are left as they will be after the step.
func (sc *scheduler) next() *step {
	decoding := sc.settle()
	prefilling := min(len(sc.running)+len(sc.waiting), sc.maxSequences) - decoding
	order := []func() *step{sc.decode, sc.prefill}
	if prefilling > decoding || sc.overdue*prefillPatience >= decoding || sc.overdue >= maxPrefillWait*prefilling {
		slices.Reverse(order)
	}
	for _, build := range order {
		st := build()
		if len(st.rows) == 0 {
			continue
		}
		sc.steps, sc.overdue = sc.steps+1, sc.overdue+max(prefilling, 0)
		if st.length > 1 {
			sc.overdue = 0
		}
		return st
	}
	return nil
}

// settle does what had to wait until the last step was queued, and returns the number of decoding sequences.
func (sc *scheduler) settle() (decoding int) {
	for _, s := range slices.Backward(slices.Clone(sc.running)) {
		sc.publishPages(s)
		sc.publishCheckpoint(s)
		for i, p := range sc.pools {
			for held := &s.held[i]; !p.recurrent && held.first < p.firstPage(s.cached); held.first++ {
				p.release(held.blocks[0])
				held.blocks = held.blocks[1:]
			}
		}
		if s.decoding && s.length < s.maxLength && sc.rope.InvalidatesCache(s.length) {
			s.ropeLength = s.length
			sc.requeue(s)
		}
		if s.decoding {
			decoding++
		}
	}
	return decoding
}

// decode takes a token of each sequence that can share a step with the one that has waited longest.
func (sc *scheduler) decode() *step {
	st := &step{length: 1}
	ready := slices.DeleteFunc(slices.Clone(sc.running), func(s *sequence) bool { return !s.decoding || s.length == s.maxLength })
	if len(ready) == 0 {
		return st
	}
	first := slices.MinFunc(ready, func(a, b *sequence) int { return cmp.Compare(a.lastStep, b.lastStep) })
	for _, s := range ready {
		if s.decoding && s.tenant.mixesWith(first.tenant) && sc.makeRoom(s) {
			s.lastStep = sc.steps
			sc.addRow(st, s, 1, s.slot(sc))
		}
	}
	return st
}

// slot returns the slot with s's recurrent state, or the spare one if it has none.
func (s *sequence) slot(sc *scheduler) int32 {
	if held := s.held[len(s.held)-1]; sc.recurrent() && len(held.blocks) > 0 {
		return held.blocks[0]
	}
	return spare
}

func (sc *scheduler) addRow(st *step, s *sequence, count int, from int32) {
	r := row{sequence: s, start: s.cached, count: count, samples: s.cached+count == s.length, from: from}
	st.rows, s.cached = append(st.rows, r), s.cached+count
	if r.samples {
		s.length, s.decoding = s.length+1, true
	}
}

// needsSlot reports whether s has no slot that it may write to.
func (sc *scheduler) needsSlot(s *sequence) bool {
	return sc.recurrent() && (s.slot(sc) == spare || sc.pools[len(sc.pools)-1].isPublished(s.slot(sc)))
}

// extend gives s the pages for the token at a position, and reports whether there were any.
func (sc *scheduler) extend(s *sequence, position int) bool {
	for i, p := range sc.pools {
		if held := &s.held[i]; !p.recurrent && held.end() <= position/sc.pageSize {
			if p.available() == 0 {
				return false
			}
			held.blocks = append(held.blocks, p.take())
		}
	}
	return true
}

// makeRoom preempts the newest sequences until s can compute its next token, and reports
// whether s is still running. Rows are added from the oldest on, so no victim is in the step.
func (sc *scheduler) makeRoom(s *sequence) bool {
	slots := sc.pools[len(sc.pools)-1]
	lacksSlot := func() bool { return sc.needsSlot(s) && slots.available() == 0 && slots.blocks[s.slot(sc)].holders != 1 }
	for !sc.extend(s, s.cached) || lacksSlot() {
		victim := sc.running[len(sc.running)-1]
		sc.requeue(victim)
		sc.preemptions++
		if victim == s {
			return false
		}
	}
	return true
}
