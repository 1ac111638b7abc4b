package weights

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// The values of Options.MatMul.
const (
	ExactMatMul = "exact"
	Int8MatMul  = "int8"
)

// Int8 is an array that is rounded to 8 bits, row by row.
type Int8 struct {
	Codes *tensor.Tensor // I8
	Scale *tensor.Tensor // F32, with 1 as the size of its last axis
}

// RowScale returns the Scale that suits the F32 x. It is never 0, and is not finite if a row is not.
func RowScale(x *tensor.Tensor) *tensor.Tensor {
	return x.Abs().Max(-1).Maximum(tensor.Full(tensor.F32, 0x1p-100)).MulConst(1.0 / 127).Unsqueeze(-1)
}

// RoundToInt8 returns the F32 x in units of scale, which must be at least x's [RowScale].
func RoundToInt8(x, scale *tensor.Tensor) Int8 {
	return Int8{nearestInt8(x.Mul(reciprocal(scale))), scale}
}

// nearestInt8 adds 1.5·2²³, which leaves the nearest integer in the low bits. A GPU does that
// faster than it converts.
func nearestInt8(x *tensor.Tensor) *tensor.Tensor {
	return x.AddConst(0x1.8p23).Bitcast(tensor.I32).Cast(tensor.I8)
}

func reciprocal(x *tensor.Tensor) *tensor.Tensor { return tensor.Full(tensor.F32, 1).Div(x) }

// rowScales hold the [RowScale] of a weight, and its reciprocal to save a division in each thread.
type rowScales struct{ scale, reciprocal *tensor.Var }

func (w *Weight) addRowScales(name string, matrix *tensor.Tensor) rowScales {
	scale := tensor.NewVar(w.Name()+name, RowScale(matrix))
	r := rowScales{scale, tensor.NewVar(scale.Name()+".reciprocal", reciprocal(scale.Value()))}
	w.scales = append(w.scales, r.scale, r.reciprocal)
	return r
}

func (r rowScales) round(matrix *tensor.Tensor) Int8 {
	return Int8{nearestInt8(matrix.Mul(r.reciprocal.Value())), r.scale.Value()}
}

// int8Scales are the scales of a weight W that is multiplied in 8 bits.
type int8Scales struct {
	rotated, plain rowScales // of W·H/32 and of W, for the Hadamard matrix H
	held           bool      // the weight's codes are those of W·H/32
}

// multiplyInInt8 prepares the blocks' matrices for int8 matmuls. Floats are replaced by their 8-bit
// codes. A packed matrix stays as it is, and its codes are computed for each matmul.
func (ms *Modules) multiplyInInt8() {
	for _, t := range ms.Tensors() {
		w := *t.Weight
		if !t.isQuantizable() || t.Shape[len(t.Shape)-1]%ir.HadamardBlock != 0 {
			continue
		}
		w.int8 = &int8Scales{held: !w.Packed()}
		if w.int8.held {
			matrix := rotate(w.Whole())
			w.int8.rotated = w.addRowScales(".rotated_scale", matrix)
			w.Var = tensor.NewVar(t.Name, w.int8.rotated.round(matrix).Codes)
			w.unpack = func(a []*tensor.Tensor) *tensor.Tensor { return a[0].Cast(tensor.F32).Hadamard().Mul(a[1]) }
		} else {
			w.int8.rotated = w.addRowScales(".rotated_scale", rotate(w.Floats()))
		}
		w.int8.plain = w.addRowScales(".scale", w.Floats().Cast(tensor.F32))
	}
}

func rotate(w *tensor.Tensor) *tensor.Tensor {
	return w.Cast(tensor.F32).Hadamard().MulConst(1.0 / ir.HadamardBlock)
}

// InInt8 reports whether w is multiplied in 8 bits, and if so whether the device holds it in that form.
func (w *Weight) InInt8() (multiplied, held bool) { return w.int8 != nil, w.int8 != nil && w.int8.held }

// Rotated returns W·H/32, so that x·Wᵀ is x.Hadamard() times its transpose.
func (w *Weight) Rotated() Int8 {
	if w.int8.held {
		return Int8{w.Value(), w.int8.rotated.scale.Value()}
	}
	return w.int8.rotated.round(rotate(w.Floats()))
}

// Rounded returns W itself. The backward pass needs a transposed copy of the codes anyway, and
// undoing the rotation on the way keeps gradients, dropout and adapters in the model's own basis.
func (w *Weight) Rounded() Int8 { return w.int8.plain.round(w.Floats().Cast(tensor.F32)) }
