package plan

import (
	"math/bits"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// matrixPosition returns the index of the element (Batch, row, col) of x, a batch of matrices.
func (l *lowering) matrixPosition(x *node, row, col Var) *Index {
	last := len(x.shape) - 1
	batches, rows, cols := ir.Size(x.shape[:last-1]), x.shape[last-1], x.shape[last]
	return l.join([]*Index{l.variable(Batch, batches), l.variable(row, rows), l.variable(col, cols)}, batches, rows, cols)
}

// operand lowers input i of a matmul.
func (l *lowering) operand(matmul *node, i int) Operand {
	x := matmul.in[i]
	rows, cols := x.shape[len(x.shape)-2], x.shape[len(x.shape)-1]
	var o Operand
	if i%2 == 0 {
		o = Operand{Outer: Row, Extent: rows, K: cols, Value: l.value(x, l.matrixPosition(x, Row, K))}
	} else {
		o = Operand{Outer: Col, Extent: cols, K: rows, Value: l.value(x, l.matrixPosition(x, K, Col))}
	}
	o.DType = x.dtype
	o.Matrix = l.matrix(o)
	return o
}

// matrix returns the strided matrix that o loads, if it does.
func (l *lowering) matrix(o Operand) *Matrix {
	e := o.Value
	if e.Op != OpLoad || e.DType != o.DType {
		return nil
	}
	m := Matrix{Slot: e.Slot}
	var start []Term
	for _, t := range e.Index.Terms {
		whole := t.Plain() && t.Div == 1 && t.Mod == 0
		switch {
		case whole && t.Var == o.Outer:
			m.Stride = t.Coef
		case whole && t.Var == K:
			m.KStride = t.Coef
		case t.Uses()&^(1<<Batch) == 0:
			start = append(start, t)
		default:
			return nil
		}
	}
	if o.K == 1 {
		m.KStride = 1
		if m.Stride == 1 {
			m.KStride = o.Extent
		}
	}
	if o.Extent == 1 {
		m.Stride = 1
		if m.KStride == 1 {
			m.Stride = o.K
		}
	}
	if min(m.Stride, m.KStride) != 1 {
		return nil
	}
	m.Start = l.sum(e.Index.Const, start)
	return &m
}

// Gathered reports whether o is a plain load of aligned vectors, and no term of its index depends on
// both axes. A GPU can copy such an operand to shared memory without going through registers.
func (o Operand) Gathered() bool {
	mixed := func(t Term) bool { return t.Uses().Has(K) && t.Uses().Has(o.Outer) }
	return (o.InVectors(K) || o.InVectors(o.Outer)) && !slices.ContainsFunc(o.Value.Index.Terms, mixed)
}

// Separable reports whether o is a plain load at an index whose every term depends on one
// variable, and on no data.
func (o Operand) Separable() bool {
	mixed := func(t Term) bool { return bits.OnesCount8(uint8(t.Uses())) != 1 || len(t.checks(nil)) > 0 }
	return o.Value.Op == OpLoad && o.Value.DType == o.DType && !slices.ContainsFunc(o.Value.Index.Terms, mixed)
}

// Permuted reports whether o is a matrix with contiguous lines, but for the order of K's digits.
func (o Operand) Permuted() bool {
	if o.Matrix != nil || !o.Separable() || o.Value.Index.Along(o.Outer).Run != 0 {
		return false
	}
	digits := slices.DeleteFunc(slices.Clone(o.Value.Index.Terms), func(t Term) bool { return !t.Uses().Has(K) })
	tiles := func(weight func(Term) int) bool { // whether the digits make up each number below K once
		slices.SortFunc(digits, func(a, b Term) int { return weight(a) - weight(b) })
		covered := 1
		for _, t := range digits {
			if !t.Plain() || weight(t) != covered {
				return false
			}
			covered *= t.Max() + 1
		}
		return covered == o.K
	}
	return tiles(func(t Term) int { return t.Div }) && tiles(func(t Term) int { return t.Coef })
}

// InVectors reports whether o is a plain load of aligned vectors along K, or along o.Outer.
func (o Operand) InVectors(v Var) bool {
	extent := o.Extent
	if v == K {
		extent = o.K
	}
	return o.Value.Op == OpLoad && o.Value.DType == o.DType && inVectors(o.Value.Index, v, extent, vectorBytes/o.DType.Bytes())
}

func inVectors(at *Index, v Var, extent, lanes int) bool {
	return extent%lanes == 0 && at.Along(v).Vector(lanes)
}
