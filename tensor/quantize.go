package tensor

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// perWord returns how many codes of a width an I32 holds.
func (t *Tensor) perWord(op string, bits int) int {
	t.axis(op, -1)
	if bits != 1 && bits != 2 && bits != 4 && bits != 8 {
		panic(misuse(op, fmt.Sprintf("codes have 1, 2, 4 or 8 bits, not %d", bits), t))
	}
	return 32 / bits
}

// inGroups splits the last axis into runs of n elements.
func (t *Tensor) inGroups(op string, n int) *Tensor {
	if n <= 0 || t.Dim(-1)%n != 0 {
		panic(misuse(op, fmt.Sprintf("the last axis does not divide into groups of %d", n), t))
	}
	return t.reshape(append(withDim(t.shape(), t.Rank()-1, t.Dim(-1)/n), n))
}

// joinGroups is the inverse of inGroups.
func (t *Tensor) joinGroups() *Tensor {
	last := t.Rank() - 1
	return t.reshape(withDim(t.shape()[:last], last-1, t.Dim(-2)*t.Dim(-1)))
}

// Pack packs the low 1, 2, 4 or 8 bits of integers along the last axis into I32
// words, the first in the lowest bits. The axis must fill whole words.
func (t *Tensor) Pack(bits int) *Tensor {
	integers.require("Pack", t)
	n := t.perWord("Pack", bits)
	codes := t.Cast(I32).And(Full(I32, float64(int(1)<<bits-1))).inGroups("Pack", n)
	return codes.ShiftLeft(Arange(n).MulConst(float64(bits))).Sum(-1)
}

// Unpack is the inverse of [Tensor.Pack], and gives I32 codes from 0 up.
func (t *Tensor) Unpack(bits int) *Tensor {
	dtypeSet(1<<I32).require("Unpack", t)
	shifts := Arange(t.perWord("Unpack", bits)).MulConst(float64(bits))
	return t.Unsqueeze(-1).ShiftRight(shifts).And(Full(I32, float64(int(1)<<bits-1))).joinGroups()
}

// Quantized holds an array [..., n] as small codes. An element is code·scale + zero, or
// Table[code]·scale + zero, with the scale and zero of its group: consecutive elements along
// the last axis, up to a whole row.
type Quantized struct {
	Bits        int     // of a code: 1, 2, 4 or 8
	Codes       *Tensor // I32 [..., n·Bits/32], as from [Tensor.Pack]
	Scale, Zero *Tensor // floats [..., groups]; Zero may be nil
	Table       *Tensor // floats [2^Bits], or nil
}

// Quantize rounds each group of the floats t to the nearest of 2^bits evenly spaced values
// from its smallest element to its largest. Scale and Zero have t's dtype.
func (t *Tensor) Quantize(bits, group int) Quantized {
	floats.require("Quantize", t)
	t.perWord("Quantize", bits)
	x, top := t.Cast(F32).inGroups("Quantize", group), float64(int(1)<<bits-1)
	zero := x.Min(-1)
	scale := x.Max(-1).Sub(zero).MulConst(1 / top).Cast(t.DType())
	// In a group of equal elements this is 0/0, and NaN is cast to 0.
	codes := x.Sub(zero.Unsqueeze(-1)).Div(scale.Cast(F32).Unsqueeze(-1)).Round().Cast(I32).Minimum(Full(I32, top))
	return Quantized{Bits: bits, Codes: codes.joinGroups().Pack(bits), Scale: scale, Zero: zero.Cast(t.DType())}
}

// Dequantize returns the elements, computed in fp32 and rounded to dtype. It is made of
// plain ops, which the compiler keeps out of memory: a matmul with few rows unpacks them in
// registers, and one with many unpacks them just before it runs, into memory that is free
// again afterwards.
func (q Quantized) Dequantize(dtype DType) *Tensor {
	x := q.Codes.Unpack(q.Bits)
	if q.Table != nil {
		if !slices.Equal(q.Table.shape(), []int{1 << q.Bits}) {
			panic(misuse("Dequantize", fmt.Sprintf("the table must have an entry for each code of %d bits", q.Bits), q.Table))
		}
		x = q.Table.Take(0, x)
	}
	last := x.Rank() - 1
	if q.Scale.Rank() != x.Rank() || !slices.Equal(q.Scale.shape()[:last], x.shape()[:last]) || q.Scale.Dim(last) == 0 || x.Dim(last)%q.Scale.Dim(last) != 0 {
		panic(misuse("Dequantize", "the scales must divide each row of codes into equal groups", q.Codes, q.Scale))
	}
	if q.Zero != nil && !q.Zero.broadcastsTo(q.Scale.shape()) {
		panic(misuse("Dequantize", "the zeros must broadcast to the scales", q.Zero, q.Scale))
	}
	x = x.Cast(F32).inGroups("Dequantize", x.Dim(last)/q.Scale.Dim(last)).Mul(q.Scale.Cast(F32).Unsqueeze(-1))
	if q.Zero != nil {
		x = x.Add(q.Zero.Cast(F32).Unsqueeze(-1))
	}
	return x.joinGroups().Cast(dtype)
}

// Hadamard multiplies each group of 32 floats along the last axis by Sylvester's Hadamard matrix,
// whose entries are ±1. That spreads an outlier over its group, so that fewer bits quantise it
// well. Doing it twice gives 32·t. It is computed in fp32, and fuses with the ops around it.
func (t *Tensor) Hadamard() *Tensor {
	floats.require("Hadamard", t)
	t.axis("Hadamard", -1)
	t.inGroups("Hadamard", ir.HadamardBlock)
	return apply(ir.OpHadamard, F32, t.shape(), nil, t.Cast(F32)).Cast(t.DType())
}
