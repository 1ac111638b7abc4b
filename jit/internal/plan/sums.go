package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// joinTerms flattens each tree of additions, and merges the terms that are cheaper to compute
// together.
func (p *planner) joinTerms() {
	if p.Unfused { // it would round the partial sums in another order
		return
	}
	partial := map[*node]bool{} // the sums that are only part of a larger one
	for _, n := range p.nodes {
		for _, in := range n.in {
			if n.op == ir.OpAdd && in.op == ir.OpAdd && in.uses == 1 {
				partial[in] = true
			}
		}
	}
	s := newSimplifier(p)
	p.rewrite(func(n *node) {
		if n.op != ir.OpAdd || partial[n] {
			return
		}
		var terms []*node
		for stack := []*node{n}; len(stack) > 0; {
			x := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			if x == n || partial[x] {
				stack = append(stack, x.in[1], x.in[0])
			} else {
				terms = append(terms, x)
			}
		}
		if joined := s.stackTerms(s.joinAlongAxes(terms)); len(joined) < len(terms) {
			n.replaceWith(s.sum(joined))
		}
	})
}

// A piece is a part of a concatenation that is not padding.
type piece struct {
	*node
	start, end int
}

// joinAlongAxes merges the terms that are mostly zero padding into one concatenation. The gradients of
// many slices of an array are such terms, and each would otherwise cost as much as the whole array.
func (s simplifier) joinAlongAxes(terms []*node) []*node {
	like := terms[0]
	for axis, length := range like.shape {
		var others []*node
		var pieces []piece
		filled := 0
		for _, term := range terms {
			if term.op != ir.OpConcat || term.axis() != axis || !slices.ContainsFunc(term.in, (*node).isZero) {
				others = append(others, term)
				continue
			}
			start := 0
			for _, part := range term.in {
				end := start + part.shape[axis]
				if !part.isZero() {
					pieces, filled = append(pieces, piece{part, start, end}), filled+end-start
				}
				start = end
			}
		}
		if padded := len(terms) - len(others); padded > 1 && 2*filled <= padded*length {
			others = append(others, s.joinPieces(like, axis, pieces))
			terms = others
		}
	}
	return terms
}

// joinPieces cuts the axis wherever a piece starts or ends, and sums each interval.
func (s simplifier) joinPieces(like *node, axis int, pieces []piece) *node {
	cuts := []int{0, like.shape[axis]}
	for _, p := range pieces {
		cuts = append(cuts, p.start, p.end)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	covering := make([][]*node, len(cuts)-1)
	for _, p := range pieces {
		for i, _ := slices.BinarySearch(cuts, p.start); cuts[i] < p.end; i++ {
			covering[i] = append(covering[i], s.slice(p.node, axis, cuts[i]-p.start, cuts[i+1]-p.start))
		}
	}
	parts := make([]*node, len(covering))
	for i, terms := range covering {
		if len(terms) == 0 {
			parts[i] = s.constant(like.dtype, withSize(like.shape, axis, cuts[i+1]-cuts[i]), 0)
		} else {
			parts[i] = s.sum(s.joinAlongAxes(terms))
		}
	}
	if stacked := s.stackResults(axis, parts); stacked != nil {
		return stacked
	}
	return s.concat(axis, parts...)
}

// Matmuls of regularly spaced slices are equal to one larger matmul of a window. A convolution that is
// written as one matmul for each tap sums such matmuls, and its weight gradient concatenates them.

// soleMatMuls returns the left and right operands of nodes, if all are unbatched matmuls of one shape
// whose results nothing else uses.
func soleMatMuls(nodes []*node) (a, b []*node) {
	for _, n := range nodes {
		m := soleMatMul(n)
		if m == nil || len(m.shape) != 2 || !slices.Equal(m.shape, nodes[0].flat().shape) {
			return nil, nil
		}
		a, b = append(a, m.in[0]), append(b, m.in[1])
	}
	return a, b
}

// stackTerms turns a sum of matmuls into one, by concatenating their operands along K.
func (s simplifier) stackTerms(terms []*node) []*node {
	a, b := soleMatMuls(terms)
	left, right := s.asWindow(1, a), s.asWindow(0, b)
	if left == nil || right == nil {
		return terms
	}
	return []*node{s.reshape(s.matmul(left, right), terms[0].shape...)}
}

// stackResults turns a concatenation of matmuls that share their right operand into one matmul. It
// returns nil if it cannot.
func (s simplifier) stackResults(axis int, parts []*node) *node {
	a, b := soleMatMuls(parts)
	shape := parts[0].shape
	if len(slices.Compact(b)) != 1 || ir.Size(shape[:axis]) != 1 {
		return nil
	}
	left := s.asWindow(0, a)
	if left == nil {
		return nil
	}
	return s.reshape(s.matmul(left, b[0]), withSize(shape, axis, len(parts)*shape[axis])...)
}
