package weights

import (
	"fmt"
	"io"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// Stored is a tensor that can be read in parts, wherever its values come from.
type Stored struct {
	DType tensor.DType
	Shape []int
	// Rows returns a slice along the first axis, and needs memory only for that slice.
	// Each call builds a new graph, whose result the caller may free.
	Rows func(start, end int) *tensor.Tensor
}

// Whole returns all the rows.
func (s Stored) Whole() *tensor.Tensor { return s.Rows(0, s.Shape[0]) }

// FromBytes returns the tensor whose row-major elements are in data.
func FromBytes(data io.ReaderAt, dtype tensor.DType, shape []int) Stored {
	rowBytes := int64(ir.Size(shape[1:]) * dtype.Bytes())
	return Stored{dtype, shape, func(start, end int) *tensor.Tensor {
		part := io.NewSectionReader(data, int64(start)*rowBytes, int64(end-start)*rowBytes)
		return tensor.FromReader(dtype, part, append([]int{end - start}, shape[1:]...)...)
	}}
}

// Current returns the present values of a Var, to be exported as dtype.
func Current(v *tensor.Var, dtype tensor.DType) Stored {
	return Stored{dtype, v.Value().Shape(), func(start, end int) *tensor.Tensor { return v.Value().Slice(0, start, end) }}
}

// A Weight is one tensor of a model.
type Weight struct {
	*tensor.Var // its elements or, if it is packed, their codes
	Stored      // its initial values, as floats
	// Unquantized returns the F32 matrix that was quantised on load. It is nil for other weights.
	Unquantized func() *tensor.Tensor

	scales []*tensor.Var // the other arrays of a packed weight
	unpack func(arrays []*tensor.Tensor) *tensor.Tensor
	int8   *int8Scales // or nil, if it is multiplied exactly
}

// A packing is a quantised matrix.
type packing struct {
	// arrays builds new graphs of what the device holds: the codes, and then whatever
	// else unpack needs. The codes are in I32 words along the input axis with the
	// lowest bits first, which is the order that kernels read fastest.
	arrays func() []*tensor.Tensor
	// unpack dequantises in plain ops, which the compiler fuses into the matmul. It
	// must repeat each scale before it computes with it. Otherwise the compiler stores
	// the computed scales from the forward pass to the backward pass.
	unpack func(arrays []*tensor.Tensor) *tensor.Tensor
}

// Plain returns a weight that the device holds as floats of the given dtype.
func Plain(name string, s Stored, dtype tensor.DType) *Weight {
	return &Weight{Var: tensor.NewVar(name, s.Whole().Cast(dtype)), Stored: s}
}

// Derived returns a weight whose floats each pass computes from v, as it would unpack codes.
func Derived(v *tensor.Var, dtype tensor.DType, shape []int, floats func(*tensor.Tensor) *tensor.Tensor) *Weight {
	return &Weight{
		Var:    v,
		Stored: Stored{dtype, shape, func(start, end int) *tensor.Tensor { return floats(v.Value()).Slice(0, start, end) }},
		unpack: func(arrays []*tensor.Tensor) *tensor.Tensor { return floats(arrays[0]) },
	}
}

// packedWeight returns a quantised weight that stands for a matrix of the given dtype and shape.
func packedWeight(name string, p packing, dtype tensor.DType, shape []int) *Weight {
	rows := func(start, end int) *tensor.Tensor { return p.unpack(p.arrays()).Slice(0, start, end) }
	arrays := p.arrays()
	w := &Weight{Var: tensor.NewVar(name, arrays[0]), Stored: Stored{dtype, shape, rows}, unpack: p.unpack}
	for i, array := range arrays[1:] {
		w.scales = append(w.scales, tensor.NewVar(fmt.Sprintf("%s.scales.%d", name, i), array))
	}
	return w
}

// Packed reports whether w is quantised.
func (w *Weight) Packed() bool { return w.unpack != nil }

func (w *Weight) vars() []*tensor.Var { return append([]*tensor.Var{w.Var}, w.scales...) }

// Floats returns w's present values, dequantised if it is packed.
func (w *Weight) Floats() *tensor.Tensor {
	if !w.Packed() {
		return w.Value()
	}
	var arrays []*tensor.Tensor
	for _, v := range w.vars() {
		arrays = append(arrays, v.Value())
	}
	return w.unpack(arrays)
}

// repeatInterleave repeats each element along the last axis of t the given number of
// times, and returns the first n of the result.
func repeatInterleave(t *tensor.Tensor, times, n int) *tensor.Tensor {
	shape := t.Shape()
	t = t.Unsqueeze(-1).Expand(append(t.Shape(), times)...)
	shape[len(shape)-1] *= times
	return t.Reshape(shape...).Slice(-1, 0, n)
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func i32(v int32) *tensor.Tensor { return tensor.Full(tensor.I32, float64(v)) }
