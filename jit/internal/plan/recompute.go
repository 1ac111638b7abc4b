package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// layerDistance is a distance between nodes, in their order, that is more than within a layer, and
// less than from most layers to their gradients.
const layerDistance = 256

// inOneLayer reports whether two positions of nodes are closer than that.
func inOneLayer(a, b int) bool { return max(a-b, b-a) < layerDistance }

// recomputeOperands lets a skinny matmul compute its operand again, where that frees the stored
// operand much earlier and keeps nothing else alive. LoRA's weight gradients are the case: they
// would hold each layer's input from the forward pass on, while the inputs of the activation that
// computed it are held anyway. Computing it takes longer than reading it, so only one matmul may.
func (p *planner) recomputeOperands() {
	const mostCost = 32
	if p.Tiled || p.Unfused {
		return
	}
	lastRead := map[*node]int{} // by a stored node, perhaps through inlined ones
	for _, n := range slices.Backward(p.nodes) {
		if n.stored {
			for _, r := range storedInputs(n) {
				lastRead[r] = max(lastRead[r], n.id)
			}
		}
	}
	type choice struct {
		matmul *node
		input  int
	}
	var chosen []choice
	times := map[*node]int{}
	for _, n := range p.nodes {
		for i := 0; n.op == ir.OpMatMul && len(n.in) == 2 && i < 2; i++ {
			x := underViews(n.in[i])
			if reuse(n, i) > maxOperandReuse || !x.stored || x.root || !x.op.IsElementwise() || x.dtype.Bytes() != 2 || n.id-x.id < layerDistance {
				continue
			}
			cost, reads := inlinedCost(x), storedInputs(x)
			if cost <= mostCost && !slices.ContainsFunc(reads, func(r *node) bool { return r.op != ir.OpLeaf && lastRead[r] < n.id }) {
				chosen = append(chosen, choice{n, i})
				times[x]++
			}
		}
	}
	chosen = slices.DeleteFunc(chosen, func(c choice) bool { return times[underViews(c.matmul.in[c.input])] > 1 })
	p.rewrite(func(n *node) {
		for ; len(chosen) > 0 && chosen[0].matmul == n; chosen = chosen[1:] {
			x := &n.in[chosen[0].input]
			inlined := *underViews(*x)
			inlined.stored, inlined.unfusable = false, false
			*x = p.viewsOf(*x, p.push(inlined))
		}
	})
}
