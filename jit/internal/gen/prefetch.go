package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// BoundByReading reports whether k is a matmul of so few rows that it takes about as long as
// reading its other operand does. One that has to compute that operand is not.
func BoundByReading(k *plan.Kernel) bool {
	const fewRows = 256
	return k.Kind == plan.MatMul && k.Rows <= fewRows && k.MatMuls[0].B.Matrix != nil
}

// prefetchFirstTile brings the weights of a block's first item into the L2 cache while the launch
// before is still running. In decoding that one is often too small to keep the memory busy.
func (m *matmulKernel) prefetchFirstTile(first func() workItem) {
	p := m.plan.MatMuls[0]
	m.WhileWaiting(func() {
		at, from := first(), m.Const(ptx.S32, 0)
		if m.splits > 1 {
			from = at.split.Mul(m.Int(ceilDiv(ceilDiv(p.K, m.K), m.splits) * m.K))
		}
		col, cols := at.col, m.N
		if m.down == plan.Col {
			col, cols = at.row, m.M
		}
		m.point(plan.K, 1).prefetchColumns(p.B, col, cols, from)
	})
}

// prefetchColumns has a block bring some columns of b, from a K on, into the L2 cache. Each
// thread takes a few lines.
func (p *point) prefetchColumns(b plan.Operand, first ptx.Reg, cols int, fromK ptx.Reg) {
	const lineBytes, mostRounds = 128, 4
	for _, e := range loadsAlongK(b.Value) {
		if !e.Uses.Has(plan.Col) || !e.RunsAlong(plan.K) {
			continue
		}
		step := lineBytes / e.DType.Bytes() * e.ConstantRun(plan.K)
		for round := range min(ceilDiv(cols*ceilDiv(b.K, step), p.Threads), mostRounds) {
			line := p.Thread().To(p.index).Add(round * p.Threads)
			col, k := first.To(p.index).Add(remainder(line, cols)), quotient(line, cols).MulAdd(step, fromK.To(p.index))
			p.When(col.Lt(p.extent(b.Extent)).And(k.Lt(p.extent(b.K))), func() {
				position := p.fork().at(plan.Col, col).at(plan.K, k).position(e.Index, 0)
				p.Do(ptx.Prefetch, p.slot(e.Slot).Index(position, e.DType.Bytes()).At(0))
			})
		}
	}
}
