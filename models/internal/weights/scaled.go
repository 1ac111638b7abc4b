package weights

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// A scaledFormat is what FP8, MXFP4, NVFP4, GPTQ, AWQ and compressed-tensors' integers
// have in common. An element is the value of its code times the scale of its block of
// a matrix. The weight is one or more such matrices, end to end.
type scaledFormat struct {
	shape   []int // of the weight
	out, in int   // of a matrix
	pitch   int   // codes in a row, with any that fill its last word
	block   [2]int
	code    codeType
	scale   scaleType
}

// scaledArrays are what the device holds of a scaledFormat. Only the first two are always there.
type scaledArrays struct {
	codes   *tensor.Tensor // I32 words, in a vector
	scales  *tensor.Tensor // [matrices, blocks down, blocks across]
	zeros   *tensor.Tensor // U8, like scales: the zero points, if they are not the midpoint
	groups  *tensor.Tensor // I32 [matrices, 1, in]: each input's block, if the blocks are not contiguous
	factors *tensor.Tensor // F32 [matrices, 1, 1], on the scales
	table   *tensor.Tensor // the value of each code
}

func (a *scaledArrays) fields() []**tensor.Tensor {
	return []**tensor.Tensor{&a.codes, &a.scales, &a.zeros, &a.groups, &a.factors, &a.table}
}

// newScaledFormat returns a format with rows of whole words. A size of 0 in block stands for the whole axis.
func newScaledFormat(shape, matrix []int, block [2]int, code codeType) scaledFormat {
	f := scaledFormat{shape: shape, out: matrix[0], in: matrix[1], code: code}
	f.pitch = f.words(f.in) * 32 / code.bits
	for axis, size := range matrix {
		f.block[axis] = min(cmp.Or(block[axis], size), size)
	}
	return f
}

func (f scaledFormat) matrices() int { return ir.Size(f.shape) / (f.out * f.in) }

// words returns the number of 32-bit words that hold n codes.
func (f scaledFormat) words(n int) int { return ceilDiv(n*f.code.bits, 32) }

// grid returns the shape of one matrix's scales.
func (f scaledFormat) grid() (down, across int) {
	return ceilDiv(f.out, f.block[0]), ceilDiv(f.in, f.block[1])
}

func (f scaledFormat) unpack(a scaledArrays) *tensor.Tensor {
	n := f.matrices()
	perElement := func(t *tensor.Tensor) *tensor.Tensor {
		if a.groups != nil {
			t = t.Gather(2, a.groups.Expand(n, t.Dim(1), f.in))
		} else {
			t = repeatInterleave(t, f.block[1], f.in)
		}
		return repeatInterleave(t.T(), f.block[0], f.out).T()
	}
	x := a.codes.Unpack(f.code.bits).Slice(0, 0, n*f.out*f.pitch).Reshape(n, f.out, f.pitch).Slice(2, 0, f.in)
	switch {
	case f.code == e4m3:
		x = decodeE4M3(x)
	case a.table != nil:
		x = a.table.Take(0, x)
	case a.zeros != nil:
		x = x.Sub(perElement(a.zeros).Cast(tensor.I32)).Cast(tensor.F32)
	default:
		x = x.Sub(i32(f.code.midpoint())).Cast(tensor.F32)
	}
	scales := f.scale.decode(perElement(a.scales))
	if a.factors != nil {
		scales = scales.Mul(a.factors)
	}
	return x.Mul(scales).Reshape(f.shape...)
}

// weight returns the weight whose arrays read builds, for a range of its matrices.
func (f scaledFormat) weight(name string, dtype tensor.DType, read func(start, end int) scaledArrays) *Weight {
	complete := func(start, end int) scaledArrays {
		a := read(start, end)
		if f.code == e2m1 {
			a.table = tensor.FromSlice(e2m1Values)
		}
		return a
	}
	w := packedWeight(name, packingOf(func() scaledArrays { return complete(0, f.matrices()) }, f.unpack), dtype, f.shape)
	if len(f.shape) == 3 { // so that an export need not dequantise all experts at once
		parts := f.matrices() / f.shape[0]
		w.Rows = func(start, end int) *tensor.Tensor {
			some := f
			some.shape = slices.Concat([]int{end - start}, f.shape[1:])
			return some.unpack(complete(start*parts, end*parts))
		}
	}
	return w
}

// packingOf returns the packing of a format whose arrays are the fields of a struct that are not nil.
func packingOf[A any, P interface {
	*A
	fields() []**tensor.Tensor
}](read func() A, unpack func(A) *tensor.Tensor) packing {
	present := func(a *A) []**tensor.Tensor {
		return slices.DeleteFunc(P(a).fields(), func(field **tensor.Tensor) bool { return *field == nil })
	}
	template := read() // which is never run
	return packing{
		arrays: func() (arrays []*tensor.Tensor) {
			a := read()
			for _, field := range present(&a) {
				arrays = append(arrays, *field)
			}
			return arrays
		},
		unpack: func(arrays []*tensor.Tensor) *tensor.Tensor {
			a := template
			for i, field := range present(&a) {
				*field = arrays[i]
			}
			return unpack(a)
		},
	}
}

// draw returns a weight that is about normally distributed.
func (f scaledFormat) draw(name string, asymmetric bool, key func() *tensor.Tensor, std float64) *Weight {
	step, spread := std/f.code.spread(), f.code.spread()
	exponent := min(max(math.Round(math.Log2(step)), 1-e8m0Bias), e8m0Bias)
	if f.scale == e8m0Scales {
		spread = std / math.Exp2(exponent)
	}
	return f.weight(name, tensor.BF16, func(start, end int) scaledArrays {
		down, across := f.grid()
		perBlock := func(dtype tensor.DType, v float64) *tensor.Tensor {
			return tensor.Full(dtype, v, end-start, down, across)
		}
		x := tensor.Normal(key(), f.matrices(), f.out*f.pitch).Slice(0, start, end).MulConst(spread)
		a := scaledArrays{codes: f.code.encode(x).Pack(f.code.bits).Reshape(-1), scales: perBlock(tensor.BF16, step)}
		switch f.scale {
		case e4m3Scales:
			a.scales, a.factors = perBlock(tensor.U8, e4m3One), tensor.Full(tensor.F32, step, end-start, 1, 1)
		case e8m0Scales:
			a.scales = perBlock(tensor.U8, exponent+e8m0Bias)
		case floatScales:
		}
		if asymmetric {
			a.zeros = perBlock(tensor.U8, float64(f.code.midpoint()))
		}
		return a
	})
}
