package gen

import "github.com/heddle-ml/heddle/ptx"

// An attnPiece is the part of one sequence's iterations that falls into a worker's share.
type attnPiece struct {
	batch, from, to ptx.Reg
	first           ptx.Reg // whether the sequence starts here
	pieces          ptx.Reg // that the sequence has, if it does
}

// sequence returns the range of iterations over the keys that any query of a batch attends to. Its
// length counts an empty range as one iteration, so that some worker writes that sequence's result.
// Each lane may ask for another batch.
func (s attnRanges) sequence(batch ptx.Reg) (from, to, length ptx.Reg) {
	span, queries := s.newSpan(), s.queries
	if s.folded {
		queries = 1
	}
	for query := range queries {
		lo, hi := s.of(batch, s.Const(ptx.S32, query))
		lo, hi = s.clamp(lo), s.clamp(hi)
		span.include(lo.Lt(hi), lo, hi)
	}
	from, to = s.inSteps(span.lo, span.hi)
	return from, to, to.Sub(from).Max(1)
}

// eachPiece lays the iterations of all sequences end to end, divides them equally among the
// workers, and emits body for the pieces in one worker's share.
func (s attnRanges) eachPiece(worker, workers ptx.Reg, body func(attnPiece)) {
	// Each lane measures a run of consecutive sequences, and a prefix sum places the runs.
	run := s.Int(ceilDiv(s.batch, warpSize))
	firstOfRun := s.Lane().Mul(run)
	walk := func(position ptx.Reg, visit func(batch ptx.Reg)) {
		s.For(firstOfRun, firstOfRun.Add(run).Min(s.Int(s.batch)), 1, func(batch ptx.Reg) {
			visit(batch)
			_, _, length := s.sequence(batch)
			position.Assign(ptx.Add, position, length)
		})
	}
	runLength := s.Var(ptx.S32, 0)
	walk(runLength, func(ptx.Reg) {})
	runEnd := runLength
	for lanes := 1; lanes < warpSize; lanes *= 2 {
		runEnd = runEnd.Add(s.Lane().Ge(lanes).Select(s.Do(ptx.ShuffleUp, runEnd, lanes), 0))
	}
	total := s.Do(ptx.Shuffle, runEnd, warpSize-1)
	share, _ := divMod(total.Add(workers).Sub(1), workers)
	begin := worker.Mul(share)

	// The share starts in the last sequence that starts at or before begin.
	batch, start, position := s.Var(ptx.S32, 0), s.Var(ptx.S32, 0), s.Var(ptx.S32, runEnd.Sub(runLength))
	walk(position, func(b ptx.Reg) {
		s.When(position.Le(begin), func() {
			batch.Set(b)
			start.Set(position)
		})
	})
	// From here on, start counts from begin. The body leaves room for few values that outlive it.
	batch.Set(begin.Lt(total).Select(s.AcrossWarp(ptx.Max, batch), s.Int(s.batch)))
	start.Set(s.AcrossWarp(ptx.Max, start).Sub(begin))

	s.While(func() ptx.Reg { return start.Lt(share).And(batch.Lt(s.Int(s.batch))) }, func() {
		from, to, length := s.sequence(batch)
		laterWorkers, _ := divMod(start.Add(length).Sub(1), share)
		piece := attnPiece{
			batch: batch, from: from.Sub(start.Min(0)), to: from.Add(share.Sub(start)).Min(to),
			first: start.Ge(0), pieces: laterWorkers.Add(1),
		}
		start.Assign(ptx.Add, start, length)
		body(piece)
		batch.Assign(ptx.Add, batch, 1)
	})
}
