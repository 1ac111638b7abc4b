package plan

import (
	"math/bits"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// simplerScatter returns a cheaper form of a scatter, or nil if there is none. A line is the elements
// along the scatter's axis.
func (s simplifier) simplerScatter(n *node) *node {
	const (
		fewIndices = 64      // a thread can afford to scan this many serially
		manyLines  = 1 << 18 // this many fill a GPU, even with one thread for each line
	)
	count := n.in[1].shape[n.axis()]
	lines := n.in[1].size() / count
	// Adding to 16 bits in memory would round after each term.
	roundsSums := n.op == ir.OpScatterAdd && n.dtype.Bytes() == 2
	switch {
	case n.sorted:
	case count == 1 && n.in[0].op == ir.OpConst:
		return s.oneHot(n)
	case n.op == ir.OpScatter && sharedAlongRows(n) && goesByIndex(ir.Size(n.shape[:n.axis()]), count, ir.Size(n.shape[n.axis()+1:])):
	case count > 1 && roundsSums, s.SortScatters && count > fewIndices && lines < manyLines:
		return s.sortedScatter(n)
	}
	return nil
}

// sharedAlongRows reports whether a scatter's indices are the same all along the axes after its own.
func sharedAlongRows(n *node) bool {
	indices := n.in[1]
	if indices.op == ir.OpExpand {
		indices = indices.in[0]
	}
	return ir.Size(indices.shape[n.axis()+1:]) == 1
}

// goesByIndex reports whether a GPU gives each index of a scatter its own warps. Each of those looks
// through all indices for a later one that is equal, which suits few indices, and long or few rows.
func goesByIndex(outer, count, cols int) bool {
	const mostIndices, longRow, fewRows = 1024, 128, 4096
	return count <= mostIndices && (cols >= longRow || outer*count <= fewRows)
}

// ByIndex reports whether that is so for the kernel of s, whose sizes are given.
func (s *ScatterSpec) ByIndex(rows, cols int) bool {
	return !s.Add && !s.Sorted && !s.Target.Uses.Has(Col) && goesByIndex(rows, s.K, cols)
}

// oneHot rewrites a scatter into a constant, with one index for each line, as elementwise ops. They
// fuse into their readers, so the gradient of a cross-entropy stores no one-hot array.
func (s simplifier) oneHot(n *node) *node {
	base, indices, values, axis := n.in[0], n.in[1], n.in[2], n.axis()
	line := slices.Repeat([]int{1}, len(n.shape))
	line[axis] = n.shape[axis]
	positions := s.expand(s.make(node{op: ir.OpIota, dtype: ir.I32, shape: line}), n.shape)
	checked := s.gather(positions, axis, indices) // an index out of range is still an error
	hit := s.apply(ir.OpEq, ir.Bool, positions, s.expand(checked, n.shape))
	values = s.expand(values, n.shape)
	if n.op == ir.OpScatterAdd {
		values = s.apply(ir.OpAdd, n.dtype, base, values)
	}
	return s.apply(ir.OpWhere, n.dtype, hit, values, base)
}

// sortedScatter sorts the indices, and gathers the values in that order. Broadcast indices, such as
// those of an embedding's gradient, are sorted before the broadcast.
func (s simplifier) sortedScatter(n *node) *node {
	indices, axis, shape := n.in[1], n.axis(), n.in[1].shape
	if indices.op == ir.OpExpand && indices.in[0].shape[axis] == shape[axis] {
		indices = indices.in[0]
	}
	size := around(indices.shape, axis)
	keys := s.reshape(s.permute(s.reshape(indices, size...), 0, 2, 1), size[0]*size[2], size[1])
	sort := ir.Sort{Bits: min(max(bits.Len(uint(n.shape[axis]-1)), 1), 32)}
	order := s.make(node{op: ir.OpSort, dtype: ir.I32, shape: keys.shape, in: []*node{keys}, attr: sort})
	restore := func(x *node) *node {
		x = s.permute(s.reshape(x, size[0], size[2], size[1]), 0, 2, 1)
		return s.expand(s.reshape(x, indices.shape...), shape)
	}
	sorted := *n
	sorted.in = []*node{n.in[0], restore(order.parts[0]), s.gather(n.in[2], axis, restore(order))}
	sorted.sorted = true
	return s.make(sorted)
}
