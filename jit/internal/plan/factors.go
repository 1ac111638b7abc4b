package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A quantised layer scales its integer sums by row and by column, and then adds LoRA's matmul.
// So a matmul node may have factors after its operands, and is then a matmul of floats like any
// other: its I8 pairs are summed and scaled, and its other pairs are added to the result. A factor is
// broadcast by the matmul itself, since an Expand might be stored, and then vary along both axes.

// maxFactors bounds the registers that factors take.
const maxFactors = 4

// operands returns a matmul's inputs without its factors.
func (n *node) operands() []*node { return n.in[:len(n.in)-n.factors] }

// ScaledMatMuls returns how many of k.MatMuls come before its Factors.
func (k *Kernel) ScaledMatMuls() int { return max(k.IntegerMatMuls(), 1) }

// takeFactor turns n into a matmul with factors, if it multiplies integer sums by a value for
// each row or for each column, or if it rounds such a product.
func (p *planner) takeFactor(n *node) {
	x := n.in[0]
	unscaled := x.op == ir.OpCast && x.in[0].op == ir.OpMatMul && x.in[0].dtype == ir.I32 && x.in[0].uses == 1
	scaled := x.factors > 0 && x.in[len(x.operands())-1].dtype == ir.I8
	if p.ContinuesInt8 == nil || x.dtype != ir.F32 || x.uses != 1 || n.dtype.Class() != ir.F32 {
		return
	}
	switch {
	case n.op == ir.OpCast && scaled:
		n.op, n.in, n.factors = ir.OpMatMul, x.in, x.factors
	case n.op == ir.OpMul && (scaled || unscaled) && x.factors < maxFactors:
		if unscaled {
			x = x.in[0]
		}
		if factor := asFactor(n.in[1]); factor != nil {
			n.op, n.in, n.factors = ir.OpMatMul, append(slices.Clone(x.in), factor), x.factors+1
		}
	}
}

// asFactor returns what a batch of matrices repeats along its rows or its columns, or nil.
func asFactor(x *node) *node {
	if x.op == ir.OpExpand {
		x = x.in[0]
	}
	if x.op != ir.OpConst && !slices.Contains(x.shape[len(x.shape)-2:], 1) {
		return nil
	}
	return x
}

func (l *lowering) factors(matmul *node) (factors []*Expr) {
	for _, x := range matmul.in[len(matmul.operands()):] {
		coords := l.split(l.matrixPosition(matmul, Row, Col), matmul.shape...)
		factors = append(factors, l.value(x, l.join(coords, x.shape...)))
	}
	return factors
}
