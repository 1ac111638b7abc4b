package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// maxMatMuls bounds the matmuls that share an accumulator, since each is a
// loop of its own in the kernel.
const maxMatMuls = 8

// mergeMatMuls turns a sum of matmuls into one kernel with a shared accumulator. Such sums occur in a
// LoRA layer, and in the gradient of a value that several layers read. It also moves a transpose from
// a matmul's result to its operands, so that later ops can fuse into the epilogue.
func (p *planner) mergeMatMuls() {
	if p.Unfused {
		return
	}
	barrier := 0 // the position of the latest barrier
	p.rewrite(func(n *node) {
		switch n.op {
		case ir.OpBarrier:
			barrier = len(p.nodes)
		case ir.OpMul, ir.OpCast:
			p.takeFactor(n)
		case ir.OpWhere:
			fuseGuard(n)
		case ir.OpAdd:
			p.takeMask(n, barrier)
			p.sumMatMuls(n, barrier)
		case ir.OpPermute:
			p.transposeMatMul(n)
		}
	})
}

// sumMatMuls merges the matmuls in the sum n, unless one comes from before the barrier. That one is an
// earlier chunk's part of a weight gradient, and merging would keep all chunks live at once.
func (p *planner) sumMatMuls(n *node, barrier int) {
	a, restA := splitSum(n.in[0])
	b, restB := splitSum(n.in[1])
	if a == nil || b == nil || min(a.id, b.id) < barrier || !slices.Equal(a.shape, b.shape) || len(a.operands())+len(b.operands()) > 2*maxMatMuls {
		return
	}
	if b.factors > 0 {
		a, b = b, a
	}
	if b.factors > 0 || a.factors > 0 && !p.ContinuesInt8(n.dtype) {
		return
	}
	push := func(op ir.Op, shape []int, in ...*node) *node {
		return p.push(node{op: op, dtype: n.dtype, shape: shape, in: in, uses: 1})
	}
	sum := push(ir.OpMatMul, a.shape, slices.Concat(a.operands(), b.in, a.in[len(a.operands()):])...)
	sum.factors = a.factors
	if !slices.Equal(n.shape, sum.shape) {
		sum = push(ir.OpReshape, n.shape, sum)
	}
	switch rest := slices.Concat(restA, restB); len(rest) {
	case 0:
		n.op, n.in, n.factors = sum.op, sum.in, sum.factors
	case 1:
		n.in = []*node{sum, rest[0]}
	default:
		n.in = []*node{sum, push(ir.OpAdd, n.shape, rest...)}
	}
}

// splitSum writes n as a matmul that nothing else uses, plus at most one other term.
func splitSum(n *node) (matmul *node, rest []*node) {
	matmul = soleMatMul(n)
	if matmul != nil || n.op != ir.OpAdd || n.uses != 1 {
		return matmul, nil
	}
	for i, term := range n.in {
		if matmul := soleMatMul(term); matmul != nil {
			return matmul, []*node{n.in[1-i]}
		}
	}
	return nil, nil
}

func soleMatMul(n *node) *node {
	if matmul := n.flat(); matmul.op == ir.OpMatMul && matmul.uses == 1 && n.uses == 1 {
		return matmul
	}
	return nil
}

func (p *planner) transposeMatMul(n *node) {
	matmul, perm, last := n.in[0], n.perm(), len(n.shape)-1
	if soleMatMul(matmul) != matmul || matmul.factors > 0 || perm[last-1] != last || perm[last] != last-1 || !slices.IsSorted(perm[:last]) {
		return
	}
	transposed := func(x *node) *node { return p.push(permuted(x, perm)) }
	var in []*node
	for pair := range slices.Chunk(matmul.in, 2) {
		in = append(in, transposed(pair[1]), transposed(pair[0]))
	}
	n.op, n.in, n.attr = ir.OpMatMul, in, nil
}
