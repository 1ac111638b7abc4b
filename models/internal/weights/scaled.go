package weights

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// A scaledFormat is what FP8, MXFP4, NVFP4, GPTQ, AWQ, compressed-tensors' integers and
// GGUF's types have in common. An element is the value of its code times the scale of
// its block of a matrix. The weight is one or more such matrices, end to end.
type scaledFormat struct {
	shape   []int // of the weight
	out, in int   // of a matrix
	pitch   int   // codes in a row, with any that fill its last word
	block   [2]int
	code    codeType
	scale   scaleType
	// superblock is the number of inputs that share a factor, or 0 if the whole matrix does.
	superblock int
}

// scaledArrays are what the device holds of a scaledFormat. Only the first two are always there.
type scaledArrays struct {
	codes  *tensor.Tensor // I32 words, in a vector
	scales *tensor.Tensor // [matrices, blocks down, blocks across]
	high   *tensor.Tensor // like codes: their upper bits, if their number of bits is no power of two
	zeros  *tensor.Tensor // U8, like scales: the zero points, if they are not the midpoint
	mins   *tensor.Tensor // like scales: what is subtracted at the end, in place of a zero point
	groups *tensor.Tensor // I32 [matrices, 1, in]: each input's block, if the blocks are not contiguous
	table  *tensor.Tensor // the value of each code
	// These multiply the scales and the mins. They are [matrices, 1, superblocks].
	factors, minFactors *tensor.Tensor
}

// present returns the fields that are not nil.
func (a *scaledArrays) present() []**tensor.Tensor {
	all := []**tensor.Tensor{&a.codes, &a.scales, &a.high, &a.zeros, &a.mins, &a.groups, &a.table, &a.factors, &a.minFactors}
	return slices.DeleteFunc(all, func(field **tensor.Tensor) bool { return *field == nil })
}

// newScaledFormat returns a format with rows of whole words. A size of 0 in block stands for the whole axis.
func newScaledFormat(shape, matrix []int, block [2]int, code codeType) scaledFormat {
	f := scaledFormat{shape: shape, out: matrix[0], in: matrix[1], code: code}
	low, _ := code.planes()
	f.pitch = ceilDiv(f.in*low, 32) * 32 / low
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
	scaled := func(t, factors *tensor.Tensor) *tensor.Tensor {
		if factors == nil {
			return t
		}
		return t.Mul(repeatInterleave(factors, cmp.Or(f.superblock, f.in), f.in).Cast(tensor.F32))
	}
	low, high := f.code.planes()
	x := a.codes.Unpack(low)
	if high > 0 {
		x = x.Or(unpackBits(a.high, high).ShiftLeft(tensor.Full(tensor.I32, float64(low))))
	}
	x = x.Slice(0, 0, n*f.out*f.pitch).Reshape(n, f.out, f.pitch).Slice(2, 0, f.in)
	switch {
	case f.code == e4m3:
		x = decodeE4M3(x)
	case a.table != nil:
		x = a.table.Take(0, x)
	case a.zeros != nil:
		x = x.Sub(perElement(a.zeros).Cast(tensor.I32))
	case a.mins == nil:
		x = x.Sub(i32(f.code.midpoint()))
	}
	x = x.Cast(tensor.F32).Mul(scaled(f.scale.decode(perElement(a.scales)), a.factors))
	if a.mins != nil {
		x = x.Sub(scaled(perElement(a.mins).Cast(tensor.F32), a.minFactors))
	}
	return x.Reshape(f.shape...)
}

// complete adds the array that follows from the format alone.
func (f scaledFormat) complete(a scaledArrays) scaledArrays {
	if f.code == e2m1 {
		a.table = tensor.FromSlice(e2m1Values)
	}
	return a
}

// weight returns the weight whose arrays read builds, for a range of its matrices.
func (f scaledFormat) weight(name string, dtype tensor.DType, read func(start, end int) scaledArrays) *Weight {
	template := f.complete(read(0, f.matrices())) // which is never run
	w := packedWeight(name, packing{
		arrays: func() (arrays []*tensor.Tensor) {
			a := f.complete(read(0, f.matrices()))
			for _, field := range a.present() {
				arrays = append(arrays, *field)
			}
			return arrays
		},
		unpack: func(arrays []*tensor.Tensor) *tensor.Tensor {
			a := template
			for i, field := range a.present() {
				*field = arrays[i]
			}
			return f.unpack(a)
		},
	}, dtype, f.shape)
	if parts := f.matrices() / f.shape[0]; parts > 0 { // so that an export reads only what it writes
		w.Rows = func(start, end int) *tensor.Tensor {
			some := f
			some.shape = slices.Concat([]int{end - start}, f.shape[1:])
			return some.unpack(f.complete(read(start*parts, end*parts)))
		}
	}
	return w
}
