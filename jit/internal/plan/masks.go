package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// With dropout, the gradient of a LoRA layer's input is the base's matmul plus a short one under a
// mask. Storing the short one's result and reading it again takes a fifth as long as the base's
// matmul. So the mask becomes a factor, as int8's scales are: the short matmul comes first, its sums
// are masked in their registers, and the base's matmul goes on from them.

// takeMask makes such a term of the sum n a matmul with factors, if the other term has a large
// matmul for it to join.
func (p *planner) takeMask(n *node, barrier int) {
	if p.MasksSums == nil || !p.MasksSums(n.dtype) {
		return
	}
	for i, term := range n.in {
		large, _ := splitSum(n.in[1-i])
		short, factors := maskedMatMul(term)
		if large == nil || short == nil || large.factors > 0 || min(large.id, short.id) < barrier ||
			!slices.Equal(large.shape, short.shape) || len(large.in) == 2*maxMatMuls {
			continue
		}
		masked := *short
		masked.in, masked.factors = slices.Concat(short.in, factors), len(factors)
		n.in[i] = p.push(masked)
		return
	}
}

// maskedMatMul writes n as a short matmul with a large result, times a mask and perhaps a constant.
func maskedMatMul(n *node) (matmul *node, factors []*node) {
	const leastSide = 4 * maxPackedReuse
	if n.op == ir.OpMul && n.uses == 1 && n.in[1].op == ir.OpConst {
		n, factors = n.in[0], []*node{n.in[1]}
	}
	if n.op != ir.OpWhere || n.uses != 1 || n.in[2].op != ir.OpConst || n.in[2].constant() != 0 {
		return nil, nil
	}
	mask, matmul := n.in[0], n.in[1]
	if soleMatMul(matmul) != matmul || !matmul.hasShortK() || slices.Min(matmul.shape[len(matmul.shape)-2:]) < leastSide || !unpacksBits(mask) {
		return nil, nil
	}
	return matmul, append(factors, mask)
}

// unpacksBits reports whether a mask takes only a few cheap ops on arrays that are far smaller than it.
func unpacksBits(mask *node) bool {
	const mostNodes = 24
	bytes, pending := 0, []*node{mask}
	for i := 0; i < len(pending); i++ {
		switch n := pending[i]; {
		case n.op == ir.OpLeaf || n.isReduction():
			bytes += n.bytes()
		case i >= mostNodes, opCost(n.op) > 0 && (opCost(n.op) > 1 || !n.op.IsElementwise()):
			return false
		default:
			pending = append(pending, n.in...)
		}
	}
	return 4*bytes <= mask.size()
}
