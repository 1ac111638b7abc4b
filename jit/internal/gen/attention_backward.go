package gen

import (
	"math"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// attnBackward returns the launches that compute dq, dk and dv, given lse and
// delta, the sum of dOut·out over each head.
func attnBackward(s attnShape, t ptx.Target) ([]*tile.Launch, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	first, stats, err := attnQueryGradient(s, t)
	if err != nil {
		return nil, err
	}
	launches := []*tile.Launch{first}
	kinds := []attnKeyKernel{{"attention_dkdv", true, true}}
	if both := s.width(attnKeys) + s.width(attnValues); both > 256 || both > 192 && !s.aligned() { // no registers for two accumulators
		kinds = []attnKeyKernel{{"attention_dk", true, false}, {"attention_dv", false, true}}
	}
	for _, kind := range kinds {
		launch, err := attnKeyGradients(s, t, kind, stats)
		if err != nil {
			return nil, err
		}
		launches = append(launches, launch)
	}
	return launches, nil
}

// attnStats is the layout of the workspace. The kernel for dq writes each query's statistics
// there (lse, delta and range of keys), in the form that the kernel for dk and dv reads:
//
//	stats  [batch, heads, attnStatRows, blocks·rows]  32-bit words
//	spans  [batch, blocks, 2]                         the keys that a block of queries sees
type attnStats struct{ rows, blocks, spansAt, bytes int }

const (
	attnStatShift = iota
	attnStatDelta
	attnStatLo
	attnStatHi
	attnStatRows
)

func (n attnStats) length() int { return n.blocks * n.rows }

func attnQueryGradient(s attnShape, t ptx.Target) (*tile.Launch, attnStats, error) {
	loop := s.mainloop(t)
	a, err := attnStart("attention_dq", s, t, loop, attnTilings(loop.Unit), attnNeeds{scores: 2, sums: []int{attnKeys}}, s.queryItems)
	if err != nil {
		return nil, attnStats{}, err
	}
	stats := attnStats{rows: a.rows, blocks: ceilDiv(s.queries, a.rows)}
	stats.spansAt = 4 * s.batch * s.heads * attnStatRows * stats.length()
	stats.bytes = stats.spansAt + 8*s.batch*stats.blocks

	q, keysOf := a.querySide(plan.SlotQ), a.keysAndValues()
	dOut, dq := a.querySide(plan.SlotDOut), a.querySide(plan.SlotDQ)
	ranges, order := a.ranges(), a.order(s.queries, s.heads, true)
	launch, err := a.each(order, ranges.iterations, func(it attnItem, from, to ptx.Reg) {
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
				shifts := rows.shifts()
				a.recomputeProbs(t.scores[0], func(i, _ int) ptx.Reg { return shifts[i] })
				a.mma.WaitLast(0)
				return attnScoreGradient(t, func(i, _ int) ptx.Reg { return rows.delta[i] })
			}}},
		})
		a.Compute(func() {
			a.writeStats(stats, it, acc, rows, from, to)
			a.storeGradient(acc, a.scale, dq, it)
		})
	})
	return launch, stats, err
}

// attnRows is what the backward pass knows of each of a thread's queries.
type attnRows struct {
	mask       attnRowMask
	lse, delta []ptx.Reg
}

// shifts returns, for each row, the term that turns logits into the base-2 logarithms of
// probabilities.
func (r attnRows) shifts() (shifts []ptx.Reg) {
	for _, lse := range r.lse {
		shifts = append(shifts, lse.Eq(math.Inf(-1)).Select(0, lse.Mul(-math.Log2E)))
	}
	return shifts
}

func (s attnRanges) readRows(it attnItem, f *tile.Frag) attnRows {
	r := attnRows{mask: s.rowMask(it, f)}
	lses, deltas := s.Buffer(plan.SlotLSE), s.Buffer(plan.SlotDelta)
	for i := range f.V {
		index, inside := s.rowIndex(it, f, i)
		s.When(inside, func() {
			r.lse = append(r.lse, s.Load(ptx.F32, lses.Index(index, 4).At(0).ReadOnly()))
			r.delta = append(r.delta, s.Load(ptx.F32, deltas.Index(index, 4).At(0).ReadOnly()))
		})
	}
	return r
}

func (a *attnKernel) writeStats(n attnStats, it attnItem, f *tile.Frag, rows attnRows, from, to ptx.Reg) {
	scratch, pitch := a.Scratch(n.bytes), a.Long(4*n.length())
	first := scratch.Index(it.batch.MulAdd(a.heads, it.head).Mul(attnStatRows), pitch).Index(it.row.Add(f.Row), 4)
	lo, hi := rows.mask.clamped()
	a.When(f.Col.Or(it.col).Eq(0), func() {
		for stat, values := range [attnStatRows][]ptx.Reg{rows.shifts(), rows.delta, lo, hi} {
			at := first.Index(a.Const(ptx.S32, stat), pitch)
			for i, value := range values {
				a.Store(at.At(4*f.RowAt[i]), value)
			}
		}
	})
	a.When(a.Thread().Or(it.head).Or(it.col).Eq(0), func() {
		span := scratch.Add(a.Long(n.spansAt)).Index(it.batch.MulAdd(a.Int(n.blocks), it.block), 8)
		a.Store(span.At(0), from.Mul(a.step), to.Mul(a.step))
	})
}

// recomputeProbs returns the forward pass's probabilities, given capped and masked scores. It
// overwrites the scores with the probabilities times the derivative of the cap.
func (a *attnKernel) recomputeProbs(scores *tile.Frag, shift func(i, j int) ptx.Reg) *tile.Frag {
	probs := scores
	if a.softCap > 0 {
		probs = a.mma.Zeros(a.rows, a.step)
	}
	attnUpdate(scores, func(i, j int, x ptx.Reg) ptx.Reg {
		w := a.Do(ptx.FastExp2, x.MulAdd(a.factor(), shift(i, j)))
		if probs == scores {
			return w
		}
		probs.V[i][j].Set(w)
		return w.Mul(a.Do(ptx.Neg, x).MulAdd(x, 1).Max(0)) // a masked score is -∞
	})
	return probs
}

// attnScoreGradient returns the gradient of the scaled scores. It follows recomputeProbs.
func attnScoreGradient(t *attnIter, delta func(i, j int) ptx.Reg) *tile.Frag {
	attnUpdate(t.scores[1], func(i, j int, dProb ptx.Reg) ptx.Reg {
		return dProb.Sub(delta(i, j)).Mul(t.scores[0].V[i][j])
	})
	return t.scores[1]
}

func (a *attnKernel) storeGradient(acc *tile.Frag, scale float32, m tile.Matrix, it attnItem) {
	if scale != 1 {
		attnUpdate(acc, func(_, _ int, x ptx.Reg) ptx.Reg { return x.Mul(scale) })
	}
	acc.Store(m.Batch(it.head, it.batch), it.row, it.col)
}
