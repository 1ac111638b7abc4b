package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// prefetchColumns brings some columns of the first matrix, from a K on, into the L2 cache while the launch before
// is still running. In decoding that one is often too small to keep the memory busy, and the matrix
// does not depend on it.
func (k *kernel) prefetchColumns(first ptx.Reg, cols int, fromK ptx.Reg) {
	const lineBytes, mostRounds = 128, 4
	b := k.plan.MatMuls[0].B
	k.WhileWaiting(func() {
		for _, e := range contiguousLoads(plan.Reachable(b.Value), plan.K) {
			if !e.Uses.Has(plan.Col) || e.Uses.Has(plan.Batch) {
				continue
			}
			step := lineBytes / e.DType.Bytes() * max(e.ConstantRun(plan.K), 1)
			for round := range min(ceilDiv(cols*ceilDiv(b.K, step), k.Threads), mostRounds) {
				line := k.Thread().To(k.index).Add(round * k.Threads)
				col, kIndex := first.Add(remainder(line, cols)), quotient(line, cols).MulAdd(step, fromK.To(k.index))
				inside := col.Lt(k.extent(b.Extent)).And(kIndex.Lt(k.extent(b.K)))
				k.When(inside, func() { k.point(plan.K, 1).at(plan.Col, col).at(plan.K, kIndex).prefetch(e) })
			}
		}
	})
}

// prefetch brings the line that a load reads in lane 0 into the L2 cache.
func (p *point) prefetch(load *plan.Expr) {
	p.Do(ptx.Prefetch, p.slot(load.Slot).Index(p.position(load.Index, 0), load.DType.Bytes()).At(0))
}
