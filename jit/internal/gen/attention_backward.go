package gen

import (
	"math"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// attnBackward returns the launches that compute dq, dk and dv, given lse and
// delta, the sum of dOut·out over each head.
//
// After the first, the launches are independent, and run side by side where the target allows.
// The kernels that own keys have few and long items, so they start first, and the short items of
// dq fill the multiprocessors that they leave idle.
func attnBackward(s attnShape, t ptx.Target) ([]*tile.Launch, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	kinds := []attnKeyKernel{{"attention_dkdv", true, true}}
	if both := s.width(attnKeys) + s.width(attnValues); both > 256 || both > 192 && !s.aligned() { // no registers for two accumulators
		kinds = []attnKeyKernel{{"attention_dk", true, false}, {"attention_dv", false, true}}
	}
	last, err := attnWriteStats(s, t)
	if err != nil {
		return nil, err
	}
	launches := []*tile.Launch{last}
	for i, kind := range kinds {
		last, err = attnKeyGradients(s, t, kind, last)
		if err != nil {
			return nil, err
		}
		if i > 0 {
			last = last.Beside()
		}
		launches = append(launches, last)
	}
	last, err = attnQueryGradient(s, t, last)
	if err != nil {
		return nil, err
	}
	return append(launches, last.Beside()), nil
}

// follow keeps the kernel off the counters of the launches before it, which may still be running.
// Its blocks start as those end, so the queue must not hold an item for any of them.
func (a *attnKernel) follow(before *tile.Launch) {
	a.Counters(before.Counters)
	a.queue.Staggered = before.Counters > 0
}

func attnQueryGradient(s attnShape, t ptx.Target, before *tile.Launch) (*tile.Launch, error) {
	loop := s.mainloop(t)
	a, err := attnStart("attention_dq", s, t, loop, attnTilings(loop.Unit), attnNeeds{scores: 2, sums: []int{attnKeys}}, s.queryItems)
	if err != nil {
		return nil, err
	}
	a.follow(before)
	q, keysOf := a.querySide(plan.SlotQ), a.keysAndValues()
	dOut, dq := a.querySide(plan.SlotDOut), a.querySide(plan.SlotDQ)
	ranges, order := a.ranges(), a.order(s.queries, s.heads, true)
	return a.each(order, ranges.iterations, func(it attnItem, from, to ptx.Reg) {
		acc := a.zeros(attnKeys)
		var rows attnRows
		a.Compute(func() { rows = ranges.readRows(it, acc) })
		a.emitLoop(attnLoop{
			item: it, own: []tile.Matrix{q.Batch(it.head, it.batch), dOut.Batch(it.head, it.batch)},
			from: from, to: to, other: keysOf(it),
			sums: []attnSum{{acc, attnKeys, func(t *attnIter) *tile.Frag {
				a.mma.Wait(1)
				a.cap(t.scores[0])
				rows.mask.apply(t.scores[0], t.index)
				var shifts []ptx.Reg
				for _, lse := range rows.lse {
					shifts = append(shifts, attnShift(lse))
				}
				a.recomputeProbs(t.scores[0], func(i, _ int) ptx.Reg { return shifts[i] })
				a.mma.WaitLast(0)
				t.scored()
				t.scores[1].Update(func(i, _ int, x ptx.Reg) ptx.Reg { return x.Sub(rows.delta[i]) })
				return attnScoreGradient(t)
			}}},
		})
		a.Compute(func() { a.storeGradient(acc, a.scale, dq, it) })
	})
}

// attnRows is what the backward pass knows of each of a thread's queries.
type attnRows struct {
	mask       attnRowMask
	lse, delta []ptx.Reg
}

// attnShift returns the term that turns a query's logits into the base-2 logarithms of
// probabilities.
func attnShift(lse ptx.Reg) ptx.Reg { return lse.Eq(math.Inf(-1)).Select(0, lse.Mul(-math.Log2E)) }

func (s attnRanges) readRows(it attnItem, f *tile.Frag) attnRows {
	r := attnRows{mask: s.rowMask(it, f)}
	for _, at := range f.RowAt {
		lse, delta := s.readQuery(it, it.row.Add(f.Row).Add(at))
		r.lse, r.delta = append(r.lse, lse), append(r.delta, delta)
	}
	return r
}

// recomputeProbs returns the forward pass's probabilities, given capped and masked scores. It
// overwrites the scores with the probabilities times the derivative of the cap.
func (a *attnKernel) recomputeProbs(scores *tile.Frag, shift func(i, j int) ptx.Reg) *tile.Frag {
	probs := scores
	if a.softCap > 0 {
		probs = a.mma.Zeros(a.rows, a.step)
	}
	scores.Update(func(i, j int, x ptx.Reg) ptx.Reg {
		w := a.Do(ptx.FastExp2, x.MulAdd(a.factor(), shift(i, j)))
		if probs == scores {
			return w
		}
		probs.V[i][j].Set(w)
		return w.Mul(a.Do(ptx.Neg, x).MulAdd(x, 1).Max(0)) // a masked score is -∞
	})
	return probs
}

// attnScoreGradient returns the gradient of the scaled scores. It follows recomputeProbs, and the
// subtraction of delta from the gradient of the probabilities.
func attnScoreGradient(t *attnIter) *tile.Frag {
	t.scores[1].Update(func(i, j int, x ptx.Reg) ptx.Reg { return x.Mul(t.scores[0].V[i][j]) })
	return t.scores[1]
}

func (a *attnKernel) storeGradient(acc *tile.Frag, scale float32, m tile.Matrix, it attnItem) {
	if scale != 1 {
		acc.Update(func(_, _ int, x ptx.Reg) ptx.Reg { return x.Mul(scale) })
	}
	acc.Store(m.Batch(it.head, it.batch), it.row, it.col)
}
