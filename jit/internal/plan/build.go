package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// These methods build nodes for rewrites. Each result is simplified and deduplicated.

func (s simplifier) constant(dtype ir.DType, shape []int, v float64) *node {
	return s.make(node{op: ir.OpConst, dtype: dtype, shape: shape, attr: ir.Constant(v)})
}

func (s simplifier) reshape(x *node, shape ...int) *node {
	if slices.Equal(shape, x.shape) {
		return x
	}
	return s.make(node{op: ir.OpReshape, dtype: x.dtype, shape: shape, in: []*node{x}})
}

func (s simplifier) permute(x *node, perm ...int) *node {
	if slices.IsSorted(perm) {
		return x
	}
	return s.make(permuted(x, perm))
}

func permuted(x *node, perm []int) node {
	shape := make([]int, len(perm))
	for i, axis := range perm {
		shape[i] = x.shape[axis]
	}
	return node{op: ir.OpPermute, dtype: x.dtype, shape: shape, in: []*node{x}, attr: ir.Perm(perm)}
}

func (s simplifier) concat(axis int, parts ...*node) *node {
	shape := slices.Clone(parts[0].shape)
	for _, part := range parts[1:] {
		shape[axis] += part.shape[axis]
	}
	return s.make(node{op: ir.OpConcat, dtype: parts[0].dtype, shape: shape, in: slices.Clone(parts), attr: ir.Axis(axis)})
}

func (s simplifier) expand(x *node, shape []int) *node {
	if slices.Equal(shape, x.shape) {
		return x
	}
	return s.make(node{op: ir.OpExpand, dtype: x.dtype, shape: shape, in: []*node{x}})
}

func (s simplifier) gather(x *node, axis int, indices *node) *node {
	return s.make(node{op: ir.OpGather, dtype: x.dtype, shape: indices.shape, in: []*node{x, indices}, attr: ir.Axis(axis)})
}

// apply makes an elementwise node.
func (s simplifier) apply(op ir.Op, dtype ir.DType, in ...*node) *node {
	return s.make(node{op: op, dtype: dtype, shape: in[0].shape, in: in})
}

func (s simplifier) cast(x *node, dtype ir.DType) *node {
	if x.dtype == dtype {
		return x
	}
	return s.apply(ir.OpCast, dtype, x)
}

func (s simplifier) sum(terms []*node) *node {
	total := terms[0]
	for _, term := range terms[1:] {
		total = s.apply(ir.OpAdd, total.dtype, total, term)
	}
	return total
}

// reduce reduces the second axis of x.
func (s simplifier) reduce(op ir.Op, dtype ir.DType, x *node) *node {
	return s.make(node{op: op, dtype: dtype, shape: []int{x.size() / x.shape[1], 1}, in: []*node{x}})
}

func (s simplifier) matmul(a, b *node) *node {
	return s.make(node{op: ir.OpMatMul, dtype: a.dtype.Sum(), shape: []int{a.shape[0], b.shape[1]}, in: []*node{a, b}})
}

// transpose swaps the last two axes.
func (s simplifier) transpose(x *node) *node { return s.permute(x, swapLastTwo(len(x.shape))...) }

func swapLastTwo(rank int) []int {
	perm := make([]int, rank)
	for i := range perm {
		perm[i] = i
	}
	slices.Reverse(perm[len(perm)-2:])
	return perm
}

func (s simplifier) slice(x *node, axis, start, end int) *node {
	if end-start == x.shape[axis] {
		return x
	}
	shape := withSize(x.shape, axis, end-start)
	return s.make(node{op: ir.OpSlice, dtype: x.dtype, shape: shape, in: []*node{x}, attr: ir.Slice{Axis: axis, Start: start}})
}

// padTo pads the end of an axis with v, until its length is a multiple of multiple.
func (s simplifier) padTo(x *node, axis, multiple int, v float64) *node {
	missing := (multiple - x.shape[axis]%multiple) % multiple
	return s.concat(axis, x, s.constant(x.dtype, withSize(x.shape, axis, missing), v))
}

func withSize(shape []int, axis, size int) []int {
	shape = slices.Clone(shape)
	shape[axis] = size
	return shape
}
