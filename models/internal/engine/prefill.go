package engine

// This file holds how the scheduler starts sequences, and cuts their prompts into rows.

// prefill takes chunks of the running prompts, and then starts new ones.
func (sc *scheduler) prefill() *step {
	st, maxRows := new(step), 1
	for i := 0; len(st.rows) < maxRows && (i < len(sc.running) || sc.admit(st)); i++ {
		s := sc.running[i]
		if sc.skipPrefill && !s.decoding {
			sc.skipPrompt(s)
		}
		if s.decoding || !st.accepts(s) {
			continue
		}
		if len(st.rows) == 0 {
			st.length, maxRows = sc.prefillShape(s)
		}
		if !sc.makeRoom(s) {
			break
		}
		sc.addChunk(st, s)
		for !sc.recurrent() && !s.decoding && len(st.rows) < maxRows && sc.extend(s, s.cached) {
			sc.addChunk(st, s)
		}
	}
	return st
}

// skipPrompt gives s the blocks of its prompt, whatever they hold, and makes it decode from its last token.
func (sc *scheduler) skipPrompt(s *sequence) {
	s.cached, s.decoding = s.length-1, true
	for i, p := range sc.pools {
		s.held[i].first = p.firstPage(s.cached)
		if p.recurrent {
			s.held[i].blocks = []int32{p.take()}
		}
	}
	for position := 0; position < s.cached; position += sc.pageSize {
		sc.extend(s, position)
	}
}

func (st *step) accepts(s *sequence) bool {
	return len(st.rows) == 0 || st.rows[0].tenant.mixesWith(s.tenant)
}

// prefillShape returns the length and the most rows of a prefill that starts with s.
// Attention reads earlier rows from the cache, so rows are short and a prompt takes as
// many as it needs. A recurrence cannot, so there a prompt takes one row.
func (sc *scheduler) prefillShape(s *sequence) (length, rows int) {
	length, rows = sc.pageSize, max(sc.stepTokens/sc.pageSize, 1)
	switch {
	case sc.recurrent():
	case s.length-s.cached >= sc.stepTokens && rows%2 == 0: // a GPU's attention takes two pages of queries at a time
		return 2 * length, rows / 2
	default:
		return length, rows
	}
	for length < s.chunkEnd()-s.cached && rows > 1 {
		length, rows = 2*length, rows/2
	}
	return length, min(rows, maxRecurrentRows)
}

func (s *sequence) chunkEnd() int {
	if len(s.checkpoints) > 0 {
		return s.checkpoints[0]
	}
	return s.length
}

// addChunk adds a row with as much of s's prompt as there is room for. There is for one page.
func (sc *scheduler) addChunk(st *step, s *sequence) {
	end, most := s.cached+sc.pageSize, min(s.cached+st.length, s.chunkEnd())
	for end < most && sc.extend(s, end) {
		end += sc.pageSize
	}
	from := s.slot(sc)
	if last := len(sc.pools) - 1; sc.needsSlot(s) {
		// A layer reads all slots of a step before it writes any, so this one may be taken again at once.
		if from != spare {
			sc.pools[last].release(from)
		}
		s.held[last].blocks = []int32{sc.pools[last].take()}
	}
	sc.addRow(st, s, min(end, most)-s.cached, from)
	sc.publishPages(s)
}

// admit starts the first waiting sequence if it can join st, and the cache has room for its prompt.
func (sc *scheduler) admit(st *step) bool {
	if len(sc.waiting) == 0 || len(sc.running) >= sc.maxSequences {
		return false
	}
	s := sc.waiting[0]
	if s.length > len(s.ids) || !st.accepts(s) || !s.tenant.canJoin(sc.running) {
		return false
	}
	sc.findPrefix(s)
	if len(sc.running) > 0 && (sc.awaitsCheckpoint(s) || !sc.hasRoomFor(s)) {
		sc.vacate(s)
		return false
	}
	sc.waiting[0] = nil
	sc.running, sc.waiting = append(sc.running, s), sc.waiting[1:]
	if sc.recurrent() {
		sc.chooseCheckpoints(s)
	}
	if s.length == s.prompt {
		s.shared = s.cached
	}
	if len(sc.freeLanes) == 0 {
		sc.lanes++
		sc.freeLanes = append(sc.freeLanes, sc.lanes)
	}
	s.lane, sc.freeLanes = sc.freeLanes[0], sc.freeLanes[1:]
	return true
}

// hasRoomFor reports whether s and the running sequences can all go on for a quarter of a
// page. Without that margin a sequence would often be preempted as soon as it is prefilled.
func (sc *scheduler) hasRoomFor(s *sequence) bool {
	for i, p := range sc.pools {
		missing := sc.missing(s, i, sc.pageSize/4)
		for _, other := range sc.running {
			missing += sc.missing(other, i, sc.pageSize/4)
		}
		if missing > p.available() {
			return false
		}
	}
	return true
}

// missing returns the blocks of a pool that s has yet to take, to grow by some tokens.
func (sc *scheduler) missing(s *sequence, pool, tokens int) int {
	p := sc.pools[pool]
	if p.recurrent && sc.needsSlot(s) {
		return 1
	}
	return max(p.blocksFor(min(s.length+tokens, s.maxLength))-len(s.held[pool].blocks), 0)
}
