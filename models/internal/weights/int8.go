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

func reciprocal(x *tensor.Tensor) *tensor.Tensor { return tensor.Full(x.DType(), 1).Div(x) }

// A divisor is an array of a weight, with its reciprocal to save a division in each thread.
type divisor struct{ scale, reciprocal *tensor.Var }

func (w *Weight) addDivisor(name string, value *tensor.Tensor) divisor {
	scale := tensor.NewVar(w.Name()+name, value)
	r := divisor{scale, tensor.NewVar(scale.Name()+".reciprocal", reciprocal(scale.Value()))}
	w.scales = append(w.scales, r.scale, r.reciprocal)
	return r
}

func (r divisor) round(matrix *tensor.Tensor) Int8 {
	return Int8{nearestInt8(matrix.Mul(r.reciprocal.Value())), r.scale.Value()}
}

// int8Scales are the scales of a weight W that is multiplied in 8 bits.
type int8Scales struct {
	// smoothing is S, which multiplies the columns of W and divides those of its input. If it is nil, S is 1.
	smoothing      *divisor
	rotated, plain divisor // the [RowScale] of W·S·H/32 and of W, for the Hadamard matrix H
	held           bool    // the weight's codes are those of W·S·H/32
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
		if factors := t.Module.smoothing(); factors != nil {
			w.int8.smoothing = new(w.addDivisor(".smoothing", factors))
		}
		if w.int8.held {
			matrix := w.rotate(w.Whole())
			w.int8.rotated = w.addDivisor(".rotated_scale", RowScale(matrix))
			w.Var = tensor.NewVar(t.Name, w.int8.rotated.round(matrix).Codes)
			w.unpack = func(a []*tensor.Tensor) *tensor.Tensor {
				return w.smooth(a[0].Cast(tensor.F32).Hadamard().Mul(w.int8.rotated.scale.Value()))
			}
		} else {
			w.int8.rotated = w.addDivisor(".rotated_scale", RowScale(w.rotate(w.Floats())))
		}
		w.int8.plain = w.addDivisor(".scale", RowScale(w.Floats().Cast(tensor.F32)))
	}
}

// smooth returns the F32 x divided by S.
func (w *Weight) smooth(x *tensor.Tensor) *tensor.Tensor {
	if s := w.int8.smoothing; s != nil {
		return x.Mul(s.reciprocal.Value().Cast(tensor.F32))
	}
	return x
}

// rotate returns W·S·H/32, given the floats of W.
func (w *Weight) rotate(floats *tensor.Tensor) *tensor.Tensor {
	floats = floats.Cast(tensor.F32)
	if s := w.int8.smoothing; s != nil {
		floats = floats.Mul(s.scale.Value().Cast(tensor.F32))
	}
	return floats.Hadamard().MulConst(1.0 / ir.HadamardBlock)
}

// InInt8 reports whether w is multiplied in 8 bits, and if so whether the device holds it in that form.
func (w *Weight) InInt8() (multiplied, held bool) { return w.int8 != nil, w.int8 != nil && w.int8.held }

// RotateInput returns x/S·H, in F32. x·Wᵀ is that times the transpose of [Weight.Rotated].
func (w *Weight) RotateInput(x *tensor.Tensor) *tensor.Tensor {
	return w.smooth(x.Cast(tensor.F32)).Hadamard()
}

// Rotated returns W·S·H/32.
func (w *Weight) Rotated() Int8 {
	if w.int8.held {
		return Int8{w.Value(), w.int8.rotated.scale.Value()}
	}
	return w.int8.rotated.round(w.rotate(w.Floats()))
}

// Rounded returns W itself. The backward pass needs a transposed copy of the codes anyway, and
// undoing the rotation on the way keeps gradients, dropout and adapters in the model's own basis.
func (w *Weight) Rounded() Int8 { return w.int8.plain.round(w.Floats().Cast(tensor.F32)) }
