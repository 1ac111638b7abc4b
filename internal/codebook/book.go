package codebook

import (
	"bytes"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/tensor"
)

// As in bitsandbytes' 8-bit optimisers.
const (
	MomentBlock  = 256  // the elements of a moment that share a scale
	MinCodedSize = 4096 // below which a moment stays in fp32
)

// A Book is a [Table] as tensors, which several graphs may share.
type Book struct {
	Values         *tensor.Tensor
	Zero           int // the code of 0
	limits, lowest *tensor.Tensor
}

// Book returns new tensors of t.
func (t *Table) Book() Book {
	lowest := tensor.FromReader(tensor.U8, bytes.NewReader(t.Lowest), len(t.Lowest))
	return Book{tensor.FromSlice(t.Values), slices.Index(t.Values, 0), tensor.FromSlice(t.Limits), lowest}
}

// Encode returns the I32 codes of the F32 blocks, [blocks, size], and the scale of each block.
func (b Book) Encode(blocks *tensor.Tensor) (codes, scales *tensor.Tensor) {
	scales = blocks.Abs().Max(1)
	// A block of zeros gives NaN here, and so the code of 0.
	return b.nearest(blocks.Mul(tensor.Full(tensor.F32, 1).Div(scales).Unsqueeze(1))), scales
}

// nearest returns the I32 code nearest to each element of the F32 x, by the rule of [Table].
func (b Book) nearest(x *tensor.Tensor) *tensor.Tensor {
	upper := x.Bitcast(tensor.I32).ShiftRight(tensor.Full(tensor.I32, 16)).And(tensor.Full(tensor.I32, math.MaxUint16))
	code := b.lowest.Take(0, upper)
	return code.Cast(tensor.I32).Add(x.Greater(b.limits.Take(0, code)).Cast(tensor.I32))
}
