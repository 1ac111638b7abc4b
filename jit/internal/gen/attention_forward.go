package gen

import (
	"math"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// attnForward returns the launches that compute out and lse, the natural
// logarithm of the softmax's denominator. A query that sees no key gets 0 and -∞.
func attnForward(s attnShape, t ptx.Target) ([]*tile.Launch, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	if s.decodes() {
		return attnDecode(s, t)
	}
	loop := s.mainloop(t)
	needs := attnNeeds{scores: 1, sums: []int{attnValues}, overlapped: overlaps(loop)}
	a, err := attnStart("attention", s, t, loop, attnTilings(loop.Unit), needs, s.queryItems)
	if err != nil {
		return nil, err
	}
	q, keysOf, out := a.querySide(plan.SlotQ), a.keysAndValues(), a.querySide(plan.SlotOut)
	lse, ranges, order := a.Buffer(plan.SlotLSE), a.ranges(), a.order(s.queries, s.heads, true)

	launch, err := a.each(order, ranges.iterations, func(it attnItem, from, to ptx.Reg) {
		soft := a.attend(it, ranges, q.Batch(it.head, it.batch), keysOf(it), from, to)
		a.Compute(func() { soft.store(it, out, lse) })
	})
	return []*tile.Launch{launch}, err
}

func (s attnShape) queryItems(t attnTiling) int {
	return s.batch * s.heads * ceilDiv(s.queries, t.rows) * t.parts
}

// keysAndValues declares k and v, and returns the function that gives the other side for an item
// of queries. If they are paged, each iteration lies within one page, which it looks up.
func (a *attnKernel) keysAndValues() func(attnItem) attnOther {
	k, v := a.keySide(plan.SlotK), a.keySide(plan.SlotV)
	var table, width ptx.Reg
	if a.pageSize > 0 {
		table, width = a.Buffer(plan.SlotPages), a.Int(a.keys/a.pageSize)
	}
	return func(it attnItem) attnOther {
		head, _ := divMod(it.head, a.group())
		return func(iter ptx.Reg) ([2]tile.Matrix, ptx.Reg) {
			matrix := it.batch
			if a.pageSize > 0 {
				var page ptx.Reg
				page, iter = divMod(iter, a.pageSize/a.step)
				entry := it.batch.MulAdd(width, page.Min(width.Sub(1))) // a pipeline looks past the end
				matrix = a.Load(ptx.S32, table.Index(entry, 4).At(0).ReadOnly())
			}
			return [2]tile.Matrix{k.Batch(head, matrix), v.Batch(head, matrix)}, iter.Mul(a.step)
		}
	}
}

// rowIndex returns the index into lse or delta of a query of an item's head, and
// whether that query exists.
func (s attnRanges) rowIndex(it attnItem, query ptx.Reg) (index, inside ptx.Reg) {
	queries, heads := s.queryAxes()
	first := s.Do(ptx.MulWide, it.batch, s.queryCount).MulAdd(s.heads, it.head.Mul(heads.Stride).To(ptx.S64))
	return s.Do(ptx.MulAddWide, query, queries.Stride, first), query.Lt(s.queryCount)
}

// attend runs the forward pass of an item's queries over a range of blocks of keys.
func (a *attnKernel) attend(it attnItem, ranges attnRanges, q tile.Matrix, keys attnOther, from, to ptx.Reg) *attnSoftmax {
	soft := &attnSoftmax{attnKernel: a, acc: a.zeros(attnValues)}
	a.Compute(func() { soft.start(ranges.rowMask(it, soft.acc)) })
	loop := attnLoop{item: it, own: []tile.Matrix{q}, from: from, to: to, other: keys}
	if overlaps(a.Mainloop) && !a.streamed() {
		a.overlappedLoop(loop, soft)
		return soft
	}
	loop.sums = []attnSum{{soft.acc, attnValues, func(t *attnIter) *tile.Frag {
		soft.update(t.scores[0], t.index)
		soft.rescale()
		return t.scores[0]
	}}}
	a.emitLoop(loop)
	return soft
}

// An attnSoftmax is an online softmax. Probabilities are relative to the largest logit so far,
// and the accumulator is rescaled when that rises.
type attnSoftmax struct {
	*attnKernel
	acc  *tile.Frag
	mask attnRowMask

	// For each row of a thread.
	rowMax     []ptx.Reg // the greatest logit
	rowSum     []ptx.Reg // the sum of the probabilities in this thread's columns
	correction []ptx.Reg // the factor by which acc has yet to be rescaled
}

func (s *attnSoftmax) start(mask attnRowMask) {
	s.mask = mask
	for range s.acc.V {
		s.rowMax = append(s.rowMax, s.Var(ptx.F32, math.Inf(-1)))
		s.rowSum = append(s.rowSum, s.Var(ptx.F32, 0))
		s.correction = append(s.correction, s.Var(ptx.F32, 0))
	}
}

// update turns scores into unnormalised probabilities, in place.
func (s *attnSoftmax) update(scores *tile.Frag, iter ptx.Reg) {
	s.cap(scores)
	s.mask.apply(scores, iter)
	for i, row := range scores.V {
		rowMax := scores.AcrossRow(ptx.Max, s.combine(ptx.Max, row)).Mul(s.factor()).Max(s.rowMax[i])
		shift := rowMax.Eq(math.Inf(-1)).Select(0, s.Do(ptx.Neg, rowMax)) // ∞ - ∞ would be NaN
		s.correction[i].Assign(ptx.FastExp2, s.rowMax[i].Add(shift))
		s.rowMax[i].Set(rowMax)
		for _, x := range row {
			x.Assign(ptx.FastExp2, x.MulAdd(s.factor(), shift))
		}
		s.rowSum[i].Assign(ptx.MulAdd, s.rowSum[i], s.correction[i], s.combine(ptx.Add, row))
	}
}

// combine reduces values in two independent chains, which halves the latency.
func (a *attnKernel) combine(op ptx.Op, values []ptx.Reg) ptx.Reg {
	even, odd := values[0], values[1]
	for j := 2; j < len(values); j += 2 {
		even, odd = a.Do(op, even, values[j]), a.Do(op, odd, values[j+1])
	}
	return a.Do(op, even, odd)
}

// rescale brings acc to the scale of the latest probabilities.
func (s *attnSoftmax) rescale() {
	s.acc.Update(func(i, _ int, x ptx.Reg) ptx.Reg { return x.Mul(s.correction[i]) })
}

// store writes acc, divided by the sum of the probabilities, and each row's lse.
func (s *attnSoftmax) store(it attnItem, out tile.Matrix, lse ptx.Reg) {
	for i := range s.rowSum {
		rowSum := s.acc.AcrossRow(ptx.Add, s.rowSum[i])
		s.correction[i].Set(rowSum.Eq(0).Select(0, s.Do(ptx.FastRcp, rowSum)))
		index, inside := s.mask.rowIndex(it, it.row.Add(s.acc.Row).Add(s.acc.RowAt[i]))
		s.When(inside.And(s.acc.Col.Or(it.col).Eq(0)), func() {
			s.Store(lse.Index(index, 4).At(0), s.rowMax[i].Add(s.Do(ptx.Log2, rowSum)).Mul(math.Ln2))
		})
	}
	s.rescale()
	s.acc.Store(out.Batch(it.head, it.batch), it.row, it.col)
}
