package optim

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// A BF16 number is the upper half of an F32. So a master weight is its BF16 weight plus a
// signed 16-bit remainder on the bits. Tensors have no 16-bit integers, so that takes two Vars.
type remainder struct {
	high *tensor.Var // I8
	low  *tensor.Var // U8
}

func i32(n int) *tensor.Tensor { return tensor.Full(tensor.I32, float64(n)) }

// join returns the master of the part p of the weight w.
func (r remainder) join(p part, w *tensor.Tensor) *tensor.Tensor {
	bits := p.get(r.high).Cast(tensor.I32).MulConst(256).Add(p.get(r.low).Cast(tensor.I32))
	return w.Cast(tensor.F32).Bitcast(tensor.I32).Add(bits).Bitcast(tensor.F32)
}

// split stores the remainder of the F32 x, and returns x rounded to BF16's precision. Ties go
// away from zero, which keeps the remainder within 16 bits.
func (r remainder) split(p part, x *tensor.Tensor) *tensor.Tensor {
	bits := x.Bitcast(tensor.I32)
	p.set(r.high, bits.ShiftRight(i32(8)).Cast(tensor.I8))
	p.set(r.low, bits.Cast(tensor.U8))
	rounded := bits.AddConst(1 << 15).And(i32(-1 << 16)).Bitcast(tensor.F32)
	return tensor.Where(x.LessEqual(tensor.Full(tensor.F32, math.Inf(1))), rounded, x) // the carry out of a NaN's bits could give 0
}
