package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// An OpHadamard mixes the points of a block, which a GPU does in registers. So it fuses like an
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
	if n.isReduction() || n.pushed {
		shape := n.in[0].shape
		return (n.pushed || len(shape) == 2) && shape[len(shape)-1]%ir.HadamardBlock == 0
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

// hadamardAsMatMul is OpHadamard for a device that does one op at a time, and so takes longer for
// five levels of butterflies. Entry (i, j) of the matrix is -1 if i & j has an odd number of bits.
func (s simplifier) hadamardAsMatMul(x *node) *node {
	const n = ir.HadamardBlock
	shape := []int{n, n}
	ints := func(op ir.Op, a *node, b int) *node {
		return s.apply(op, ir.I32, a, s.constant(ir.I32, shape, float64(b)))
	}
	at := s.make(node{op: ir.OpIota, dtype: ir.I32, shape: shape})
	bits := s.apply(ir.OpAnd, ir.I32, at, ints(ir.OpShr, at, 5))
	for shift := 4; shift > 0; shift /= 2 {
		bits = s.apply(ir.OpXor, ir.I32, bits, ints(ir.OpShr, bits, shift))
	}
	signs := s.cast(ints(ir.OpAdd, ints(ir.OpMul, ints(ir.OpAnd, bits, 1), -2), 1), ir.F32)
	signs.stored = true
	return s.reshape(s.matmul(s.reshape(x, x.size()/n, n), signs), x.shape...)
}
