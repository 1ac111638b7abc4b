package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// An OpHadamard mixes the points of a block, which a device does in registers. So it fuses like an
// elementwise op, but only into a kernel that visits its elements in their own order.

// anchorHadamards stores each value that has an OpHadamard inlined, where it is read in another order.
func (p *planner) anchorHadamards() {
	for _, n := range p.nodes {
		n.hadamard = n.op == ir.OpHadamard
		for _, x := range n.in {
			if !x.hadamard || x.stored {
				continue
			}
			if n.keepsBlocks() {
				n.hadamard = true
			} else {
				x.flat().stored = true
			}
		}
	}
}

// keepsBlocks reports whether n reads its inputs in order, with whole blocks in each row.
func (n *node) keepsBlocks() bool {
	if n.isReduction() || n.byTranspose {
		shape := n.in[0].shape
		return (n.byTranspose || len(shape) == 2) && shape[len(shape)-1]%ir.HadamardBlock == 0
	}
	return n.op.IsElementwise() || n.op == ir.OpReshape || n.op == ir.OpHadamard
}

// suitsHadamards reports whether g's points are in the order that its members with an OpHadamard need.
func (g *group) suitsHadamards() bool {
	inOrder := g.kind == Map && (g.rows == 0 || g.inner == 1 && g.size/g.rows%ir.HadamardBlock == 0)
	return !slices.ContainsFunc(g.members, func(n *node) bool {
		return n.hadamard && (!inOrder || g.perRow(n) && !n.isReduction())
	})
}
