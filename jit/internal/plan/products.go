package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// maxProducts bounds the products that share an accumulator, since each is a
// loop of its own in the kernel.
const maxProducts = 8

// mergeProducts makes one product of a sum of them, as in a LoRA layer and in
// the gradient of anything that several layers read. It also moves a transpose
// from a product's result to its operands, so that what follows can fuse.
func (p *planner) mergeProducts() {
	if p.Unfused {
		return
	}
	barrier := 0 // where the latest is
	p.rewrite(func(n *node) {
		switch n.op {
		case ir.OpBarrier, ir.OpFromHost:
			barrier = len(p.nodes)
		case ir.OpAdd:
			p.sumProducts(n, barrier)
		case ir.OpPermute:
			p.transposeProduct(n)
		}
	})
}

// sumProducts leaves a product from before the barrier alone. It is a chunk's
// share of a weight's gradient, and merging would keep all chunks alive at once.
func (p *planner) sumProducts(n *node, barrier int) {
	a, restA := splitSum(n.in[0])
	b, restB := splitSum(n.in[1])
	if a == nil || b == nil || min(a.id, b.id) < barrier || !slices.Equal(a.shape, b.shape) || len(a.in)+len(b.in) > 2*maxProducts {
		return
	}
	push := func(op ir.Op, shape []int, in ...*node) *node {
		return p.push(node{op: op, dtype: n.dtype, shape: shape, in: in, uses: 1})
	}
	sum := push(ir.OpMatMul, a.shape, slices.Concat(a.in, b.in)...)
	if !slices.Equal(n.shape, sum.shape) {
		sum = push(ir.OpReshape, n.shape, sum)
	}
	switch rest := slices.Concat(restA, restB); len(rest) {
	case 0:
		n.op, n.in = sum.op, sum.in
	case 1:
		n.in = []*node{sum, rest[0]}
	default:
		n.in = []*node{sum, push(ir.OpAdd, n.shape, rest...)}
	}
}

// splitSum finds a product that nothing else uses, and at most one other term,
// whose sum is n.
func splitSum(n *node) (product *node, rest []*node) {
	if product = soleProduct(n); product != nil || n.op != ir.OpAdd || n.uses != 1 {
		return product, nil
	}
	for i, term := range n.in {
		if product = soleProduct(term); product != nil {
			return product, []*node{n.in[1-i]}
		}
	}
	return nil, nil
}

func soleProduct(n *node) *node {
	if product := n.flat(); product.op == ir.OpMatMul && product.uses == 1 && n.uses == 1 {
		return product
	}
	return nil
}

func (p *planner) transposeProduct(n *node) {
	product, last := n.in[0], len(n.Perm)-1
	if soleProduct(product) != product || n.Perm[last-1] != last || n.Perm[last] != last-1 || !slices.IsSorted(n.Perm[:last]) {
		return
	}
	transposed := func(x *node) *node { return p.push(permuted(x, n.Perm)) }
	var in []*node
	for pair := range slices.Chunk(product.in, 2) {
		in = append(in, transposed(pair[1]), transposed(pair[0]))
	}
	n.op, n.in, n.Perm = ir.OpMatMul, in, nil
}
