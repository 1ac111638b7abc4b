package weights

import (
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/tensor"
)

// A block of one of llama.cpp's quantised types mixes codes and scales, in an order that
// suits its own kernels. This file takes blocks apart into the arrays of a scaledFormat,
// on the device and without changing a value.

// A ggmlType describes such a type.
type ggmlType struct {
	code  codeType
	group int // elements that share a scale
	scale scaleType
	// split returns arrays with a row for each block. The codes are not packed yet.
	split func(b ggmlBlocks) scaledArrays
}

// iq4Values are those of the codes of IQ4_NL and IQ4_XS.
var iq4Values = []float32{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

var ggmlTypes = map[gguf.Type]ggmlType{
	gguf.Q4: {code: codeType{bits: 4}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		return scaledArrays{scales: b.half(0), codes: b.fields(2, 16, 4, 16)}
	}},
	gguf.Q4Min: {code: codeType{bits: 4}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		return scaledArrays{scales: b.half(0), mins: b.half(2).Neg(), codes: b.fields(4, 16, 4, 16)}
	}},
	gguf.Q5: {code: codeType{bits: 5}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		return scaledArrays{scales: b.half(0), high: b.fields(2, 4, 1, 1), codes: b.fields(6, 16, 4, 16)}
	}},
	gguf.Q5Min: {code: codeType{bits: 5}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		return scaledArrays{scales: b.half(0), mins: b.half(2).Neg(), high: b.fields(4, 4, 1, 1), codes: b.fields(8, 16, 4, 16)}
	}},
	gguf.Q8: {code: codeType{bits: 8}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		return scaledArrays{scales: b.half(0), codes: b.bytes(2, 32).Xor(i32(128))}
	}},
	gguf.Q2K: {code: codeType{bits: 2}, group: 16, split: func(b ggmlBlocks) scaledArrays {
		both := b.fields(0, 16, 4, 16).Cast(tensor.U8).Split(1, 16)
		return scaledArrays{scales: both[0], mins: both[1], codes: b.fields(16, 64, 2, 32), factors: b.half(80), minFactors: b.half(82)}
	}},
	gguf.Q3K: {code: codeType{bits: 3}, group: 16, split: func(b ggmlBlocks) scaledArrays {
		scales := signedScales(b.fields(96, 8, 4, 8), b.fields(104, 4, 2, 4))
		return scaledArrays{high: b.fields(0, 32, 1, 32), codes: b.fields(32, 64, 2, 32), scales: scales, factors: b.half(108)}
	}},
	gguf.Q4K: {code: codeType{bits: 4}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		a := b.scalesAndMins()
		a.codes = b.fields(16, 128, 4, 32)
		return a
	}},
	gguf.Q5K: {code: codeType{bits: 5}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		a := b.scalesAndMins()
		a.high, a.codes = b.fields(16, 32, 1, 32), b.fields(48, 128, 4, 32)
		return a
	}},
	gguf.Q6K: {code: codeType{bits: 6}, group: 16, split: func(b ggmlBlocks) scaledArrays {
		scales := b.bytes(192, 16).Xor(i32(128)).Sub(i32(128)).Cast(tensor.I8)
		return scaledArrays{codes: b.fields(0, 128, 4, 64), high: b.fields(128, 64, 2, 32), scales: scales, factors: b.half(208)}
	}},
	gguf.IQ4NL: {code: codeType{bits: 4}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		return scaledArrays{scales: b.half(0), codes: b.fields(2, 16, 4, 16), table: tensor.FromSlice(iq4Values)}
	}},
	gguf.IQ4XS: {code: codeType{bits: 4}, group: 32, split: func(b ggmlBlocks) scaledArrays {
		scales := signedScales(b.fields(4, 4, 4, 1), b.fields(2, 2, 2, 1))
		return scaledArrays{factors: b.half(0), scales: scales, codes: b.fields(8, 128, 4, 16), table: tensor.FromSlice(iq4Values)}
	}},
	gguf.MXFP4: {code: e2m1, group: mxBlock, scale: e8m0Scales, split: func(b ggmlBlocks) scaledArrays {
		return scaledArrays{scales: b.bytes(0, 1).Cast(tensor.U8), codes: b.fields(1, 16, 4, 16)}
	}},
}

// ggmlBlocks reads the same blocks as either U8 or F16, with a row for each block.
type ggmlBlocks func(dtype tensor.DType) *tensor.Tensor

// half returns the F16 at a byte of each block.
func (b ggmlBlocks) half(offset int) *tensor.Tensor {
	return b(tensor.F16).Slice(1, offset/2, offset/2+1)
}

// bytes returns n bytes of each block, as I32.
func (b ggmlBlocks) bytes(offset, n int) *tensor.Tensor {
	return b(tensor.U8).Slice(1, offset, offset+n).Cast(tensor.I32)
}

// fields returns the numbers of some bits that n bytes hold. Each run of width bytes
// gives first the lowest bits of all its bytes, then the next bits, and so on.
func (b ggmlBlocks) fields(offset, n, bits, width int) *tensor.Tensor {
	shifts := tensor.Arange(8/bits).MulConst(float64(bits)).Reshape(-1, 1)
	return b.bytes(offset, n).Reshape(-1, 1, width).ShiftRight(shifts).And(i32(1<<bits-1)).Reshape(-1, 8*n/bits)
}

// signedScales joins the low four and the high two bits of scales, which have a bias of 32.
func signedScales(low, high *tensor.Tensor) *tensor.Tensor {
	return low.Or(high.ShiftLeft(i32(4))).Sub(i32(32)).Cast(tensor.I8)
}

// scalesAndMins reads the start of a block of Q4_K or Q5_K, which has eight scales and eight
// mins of six bits. Four of each have their own bytes, which also hold the high bits of the others.
func (b ggmlBlocks) scalesAndMins() scaledArrays {
	own := b.bytes(4, 8)
	first, last := own.And(i32(63)), b.fields(12, 4, 4, 4).Or(own.ShiftRight(i32(6)).ShiftLeft(i32(4)))
	both := tensor.Concat(2, first.Reshape(-1, 2, 4), last.Reshape(-1, 2, 4)).Cast(tensor.U8).Reshape(-1, 16).Split(1, 8)
	return scaledArrays{factors: b.half(0), minFactors: b.half(2), scales: both[0], mins: both[1]}
}

// ggmlFormat returns the format of a weight of some type, in which each row is a matrix, and the
// function that builds its arrays from the blocks of some rows, with their inputs reordered.
func ggmlFormat(kind gguf.Type, shape []int, inputs Swap) (scaledFormat, func(ggmlBlocks) scaledArrays) {
	t, in := ggmlTypes[kind], shape[len(shape)-1]
	block, _ := kind.Block()
	// What is moved must bring its own scales.
	narrowed := func(span int) int {
		for inputs.moves() && inputs.Run%span != 0 {
			span /= 2
		}
		return span
	}
	f := newScaledFormat(shape, []int{1, in}, [2]int{1, narrowed(t.group)}, t.code)
	f.scale, f.superblock = t.scale, narrowed(block)
	return f, func(b ggmlBlocks) scaledArrays {
		a := t.split(b)
		arrange := func(span int, arrays ...**tensor.Tensor) {
			for _, array := range arrays {
				if *array != nil {
					x, swap := (*array).Reshape(-1, 1, in/span), inputs
					swap.Run /= narrowed(span)
					*array = swap.Apply(repeatInterleave(x, span/narrowed(span), in/narrowed(span)), 2)
				}
			}
		}
		arrange(1, &a.codes, &a.high)
		arrange(t.group, &a.scales, &a.mins)
		arrange(block, &a.factors, &a.minFactors)
		low, high := t.code.planes()
		a.codes = a.codes.Pack(low).Reshape(-1)
		if high > 0 {
			a.high = packBits(a.high.Reshape(-1), high)
		}
		return a
	}
}
