package plan

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A gated MLP with one matmul for both projections splits its result in halves, and joins their
// gradients. Each direction should be one kernel, with nothing stored in between.

// readsMoreThan reports whether computing n reads clearly more than loading it would. A value of
// half an array reads half of that. It is not worth storing even if it is narrower, as a mask is.
func (in inlined) readsMoreThan(n *node) bool {
	read, own := 0, n.bytes()
	for _, r := range in.reads {
		if r.size() == 2*n.size() {
			read, own = read+r.bytes()/2, max(own, r.bytes()/2)
		} else {
			read += r.bytes()
		}
	}
	return 4*read > 5*own
}

// inlineHalves inlines the values that were stored because several nodes use them, if all of those
// end up in one concatenation of two halves. No kernel could fuse a value of half the size.
func (p *planner) inlineHalves() {
	const mostCost = 64
	if p.Tiled || p.Unfused {
		return
	}
	readers := map[*node][]*node{}
	for _, n := range slices.Backward(p.nodes) {
		reader := n
		if by := readers[n]; n.byChoice && len(by) == 1 && joinsHalves(by[0], n) && inlinedCost(by[0])+inlinedCost(n) <= mostCost {
			n.stored, reader = false, by[0]
		}
		if !reader.stored {
			continue
		}
		for _, x := range storedInputs(n) {
			if !slices.Contains(readers[x], reader) {
				readers[x] = append(readers[x], reader)
			}
		}
	}
}

func joinsHalves(n, half *node) bool { return halvesIn(n) != nil && n.size() == 2*half.size() }

// halvesIn returns the concatenation of two equal parts that n is, apart from its dtype and shape, or nil.
func halvesIn(n *node) *node {
	for n.op == ir.OpCast || n.op == ir.OpReshape {
		n = n.in[0]
	}
	if n.op != ir.OpConcat || len(n.in) != 2 || n.size() != 2*n.in[0].size() {
		return nil
	}
	return n
}

// widenSums finds each sum along rows that reads the same large arrays as a concatenation of two halves,
// and gives it a second half of zeros. One kernel can then compute both. The gradient of the weight that
// a router gives an expert's activation is such a sum.
func (p *planner) widenSums() {
	if p.Tiled || p.Unfused {
		return
	}
	joinOf := map[*node]*node{} // by the first large array that it reads
	for _, n := range p.nodes {
		if n.stored && halvesIn(n) != nil {
			if large := inputsOfAtLeast(n, n.size()/2); len(large) > 0 {
				joinOf[large[0]] = n
			}
		}
	}
	p.rewrite(func(n *node) {
		if n.op != ir.OpReduceSum || n.inner() > 1 {
			return
		}
		x := n.in[0]
		large := inputsOfAtLeast(n, x.size())
		if len(large) == 0 {
			return
		}
		join := joinOf[large[0]]
		if join == nil || join.sibling != nil || !joinsHalves(join, x) || !slices.Equal(large, inputsOfAtLeast(join, x.size())) {
			return
		}
		halves := halvesIn(join)
		half := halves.in[0].shape
		if x.shape[1]%ir.Size(half[halves.axis():]) != 0 {
			return // a row of the sum is not whole rows of a half
		}
		parts := []*node{
			p.push(node{op: ir.OpReshape, dtype: x.dtype, shape: half, in: []*node{x}}),
			p.push(node{op: ir.OpConst, dtype: x.dtype, shape: half, attr: ir.Constant(0)}),
		}
		wide := p.push(node{op: ir.OpConcat, dtype: x.dtype, shape: halves.shape, in: parts, attr: halves.attr})
		n.in = []*node{p.push(node{op: ir.OpReshape, dtype: x.dtype, shape: []int{x.shape[0], 2 * x.shape[1]}, in: []*node{wide}})}
		n.sibling, join.sibling = join, n
	})
}

// inputsOfAtLeast returns the stored inputs of n that have so many elements, in the graph's order.
func inputsOfAtLeast(n *node, size int) []*node {
	large := slices.DeleteFunc(storedInputs(n), func(x *node) bool { return x.size() < size })
	slices.SortFunc(large, func(a, b *node) int { return cmp.Compare(a.id, b.id) })
	return large
}
