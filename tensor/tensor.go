// Package tensor builds computations on n-dimensional arrays.
//
// A [Tensor] is immutable and lazy: an op records what to compute and returns
// at once, and a device of package jit fuses and runs the recorded graph. Only
// a [Var] changes.
//
// Shapes are static and row-major. Binary ops broadcast as NumPy's do, but
// never promote a dtype: use [Tensor.Cast]. A negative axis counts from the
// end. A call with shapes or dtypes that do not fit panics with a
// [*ShapeError], since that is a bug in the program; running and reading
// return errors.
//
// Arithmetic on 16-bit floats, sums included, is done in fp32. Fused ops may
// skip the rounding between them, except that of an explicit Cast.
package tensor

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// DType is the type of a tensor's elements. Its numeric value has no meaning.
type DType ir.DType

// The element types.
const (
	F32  = DType(ir.F32)
	BF16 = DType(ir.BF16)
	F16  = DType(ir.F16)
	I32  = DType(ir.I32)
	I8   = DType(ir.I8)
	U8   = DType(ir.U8)
	Bool = DType(ir.Bool)
)

func (d DType) String() string { return ir.DType(d).String() }

// Bytes is the size of one element.
func (d DType) Bytes() int { return ir.DType(d).Bytes() }

// IsFloat reports whether d is a floating-point type, and so has gradients.
func (d DType) IsFloat() bool { return floats.has(d) }

// A Tensor is an array, or the computation that will give one. It is safe for
// concurrent use.
type Tensor ir.Node

func (t *Tensor) node() *ir.Node {
	if t == nil {
		panic(nilOperand("a tensor"))
	}
	return (*ir.Node)(t)
}

// shape must not be modified.
func (t *Tensor) shape() []int { return t.node().Shape() }

// DType is the type of t's elements.
func (t *Tensor) DType() DType { return DType(t.node().DType()) }

// Shape returns the size of each axis. A scalar has none.
func (t *Tensor) Shape() []int { return slices.Clone(t.shape()) }

// Rank is the number of axes.
func (t *Tensor) Rank() int { return len(t.shape()) }

// Dim is the size of one axis.
func (t *Tensor) Dim(axis int) int { return t.shape()[t.axis("Dim", axis)] }

// Size is the number of elements.
func (t *Tensor) Size() int { return ir.Size(t.shape()) }

// Group returns an empty tensor. Running it runs the updates among ts, and all that they depend on.
func Group(ts ...*Tensor) *Tensor {
	// An empty concatenation depends on its inputs and reads none of them.
	return apply(ir.OpConcat, Bool, []int{0}, nil, ts...)
}

// apply makes a node of operands that have been checked.
func apply(op ir.Op, dtype DType, shape []int, attr ir.Attr, operands ...*Tensor) *Tensor {
	return define(ir.Def{Op: op, Attr: attr}, dtype, shape, operands...)
}

// define is apply for a definition that has more than an op and its attributes.
func define(def ir.Def, dtype DType, shape []int, operands ...*Tensor) *Tensor {
	if !validShape(shape) {
		panic(misuse(def.Op.String(), fmt.Sprintf("the result, of shape %v, is too large", shape), operands...))
	}
	def.In = make([]*ir.Node, len(operands))
	for i, x := range operands {
		def.In[i] = x.node()
	}
	return (*Tensor)(ir.New(ir.DType(dtype), shape, def))
}

func (t *Tensor) mark(def ir.Def) *Tensor { return (*Tensor)(ir.Mark(t.node(), def)) }
func (t *Tensor) alias() *Tensor          { return (*Tensor)(ir.Alias(t.node())) }

// part returns another result of an op that has several, of which t is the first.
func (t *Tensor) part(number int, dtype DType, shape []int) *Tensor {
	return apply(ir.OpPart, dtype, shape, ir.Number(number), t)
}

// An addGradient adds grad to the gradient of x.
type addGradient func(x, grad *Tensor)

// withRule returns t with a gradient rule of its own, which is given g, the gradient of the result.
func (t *Tensor) withRule(rule func(g *Tensor, add addGradient)) *Tensor {
	return t.mark(ir.Def{Op: ir.OpCustom, Rule: func(g *ir.Node, add func(x, grad *ir.Node)) {
		rule((*Tensor)(g), func(x, grad *Tensor) { add(x.node(), grad.node()) })
	}})
}

// withGradient returns t, which was computed from x alone, with a gradient
// that is cheaper or more accurate than that of its ops.
func (t *Tensor) withGradient(x *Tensor, rule func(g, y *Tensor) *Tensor) *Tensor {
	var y *Tensor
	y = t.withRule(func(g *Tensor, add addGradient) { add(x, rule(g, y)) })
	return y
}

// withGradients is [Tensor.withGradient] for a t that was computed from a and b.
func (t *Tensor) withGradients(a, b *Tensor, rule func(g *Tensor) (da, db *Tensor)) *Tensor {
	return t.withRule(func(g *Tensor, add addGradient) {
		da, db := rule(g)
		add(a, da)
		add(b, db)
	})
}
