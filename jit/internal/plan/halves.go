package plan

import (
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

func joinsHalves(n, half *node) bool {
	for n.op == ir.OpCast || n.op == ir.OpReshape {
		n = n.in[0]
	}
	return n.op == ir.OpConcat && len(n.in) == 2 && n.size() == 2*half.size()
}
