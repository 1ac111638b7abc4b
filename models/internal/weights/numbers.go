package weights

import (
	"math"
	"math/bits"

	"github.com/heddle-ml/heddle/tensor"
)

// This file decodes the small numbers of quantised formats, in ops that every card has.

// A codeType says what number a code stands for: a small float, or an integer from
// which a zero point is subtracted.
type codeType struct {
	bits  int
	float bool
}

var (
	e4m3 = codeType{8, true}
	e2m1 = codeType{4, true}
)

// midpoint is the zero point of symmetric integer codes.
func (t codeType) midpoint() int32 { return 1 << (t.bits - 1) }

// planes splits a code's bits into two powers of two, so that either kind fills words. high may be 0.
func (t codeType) planes() (low, high int) {
	low = 1 << (bits.Len(uint(t.bits)) - 1)
	return low, t.bits - low
}

// packBits is [tensor.Tensor.Pack] for a vector of codes that need no mask. Single bits take fewer ops here.
func packBits(codes *tensor.Tensor, width int) *tensor.Tensor {
	if width == 1 {
		return codes.Reshape(-1, 32).ShiftLeft(tensor.Arange(32)).Sum(1)
	}
	return codes.Pack(width)
}

// unpackBits is the inverse of [packBits].
func unpackBits(words *tensor.Tensor, width int) *tensor.Tensor {
	if width == 1 {
		return words.Unsqueeze(1).ShiftRight(tensor.Arange(32)).And(i32(1)).Reshape(-1)
	}
	return words.Unpack(width)
}

// E4M3 has a sign, 4 bits of exponent with a bias of 7, and 3 of mantissa. It has no infinity.
const (
	e4m3Shift     = 23 - 3          // from its mantissa to F32's
	e4m3Rebias    = (127 - 7) << 23 // from its exponent to F32's
	e4m3NaN       = 0x7f
	e4m3Sign      = 0x80
	e4m3One       = 7 << 3
	e4m3MinNormal = 0x1p-6
	e4m3Max       = 448
)

// decodeE4M3 returns the F32 values of I32 codes.
func decodeE4M3(codes *tensor.Tensor) *tensor.Tensor {
	magnitude := codes.And(i32(e4m3Sign - 1))
	normal := magnitude.ShiftLeft(i32(e4m3Shift)).Add(i32(e4m3Rebias)).Bitcast(tensor.F32)
	// A subnormal has twice that exponent and no leading 1. For any other code this is the larger.
	x := normal.Minimum(normal.MulConst(2).AddConst(-e4m3MinNormal))
	x = tensor.Where(magnitude.Equal(i32(e4m3NaN)), tensor.Full(tensor.F32, math.NaN()), x)
	return tensor.Where(codes.Less(i32(e4m3Sign)), x, x.Neg())
}

// e2m1Values holds the value of each FP4 code. Kernels keep so small a table in registers.
var e2m1Values = []float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}

const e8m0Bias = 127

// decodeE8M0 returns 2 to the power of each I32 code less the bias. The least is subnormal in F32.
func decodeE8M0(codes *tensor.Tensor) *tensor.Tensor {
	return codes.ShiftLeft(i32(23)).Maximum(i32(1 << 22)).Bitcast(tensor.F32)
}

// A scaleType says how scales are stored.
type scaleType int

const (
	floatScales scaleType = iota
	e4m3Scales            // in U8, as in NVFP4
	e8m0Scales            // in U8, as in MXFP4
)

func (t scaleType) decode(scales *tensor.Tensor) *tensor.Tensor {
	switch t {
	case e4m3Scales:
		return decodeE4M3(scales.Cast(tensor.I32))
	case e8m0Scales:
		return decodeE8M0(scales.Cast(tensor.I32))
	}
	return scales.Cast(tensor.F32)
}
