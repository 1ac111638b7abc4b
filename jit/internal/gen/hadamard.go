package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// hasHadamard reports whether a kernel's points exchange values. Unless a thread has a whole
// block, consecutive threads must then hold consecutive vectors, and a warp must not diverge.
func hasHadamard(pk *plan.Kernel) bool {
	return slices.ContainsFunc(pk.Exprs, func(e *plan.Expr) bool { return e.Op == ir.OpHadamard })
}

// hadamard evaluates an ir.OpHadamard in every lane: a level of butterflies for each bit of the
// position in the block, first among a thread's lanes and then among threads.
func (p *point) hadamard(e *plan.Expr) {
	x := p.all(e.In[0])
	for bit := 1; bit < min(p.lanes, ir.HadamardBlock); bit *= 2 {
		for i := range x {
			if i&bit == 0 {
				x[i], x[i+bit] = x[i].Add(x[i+bit]), x[i].Sub(x[i+bit])
			}
		}
	}
	for bit := 1; bit*p.lanes < ir.HadamardBlock; bit *= 2 {
		sign := p.Lane().And(bit).Eq(0).Select(p.Const(ptx.F32, 1), -1)
		for i := range x {
			x[i] = x[i].MulAdd(sign, p.Do(ptx.ShuffleXor, x[i], bit))
		}
	}
	p.bind(e, 0, x...)
}
