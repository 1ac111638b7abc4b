package models

import (
	"fmt"

	"github.com/heddle-ml/heddle/tensor"
)

// A weight is one tensor of the base model.
type weight struct {
	*tensor.Var // its elements or, if it is packed, their codes
	stored

	// A packed weight has more arrays, and a function of them all.
	scales []*tensor.Var
	unpack func(arrays []*tensor.Tensor) *tensor.Tensor
	// unquantized returns the F32 matrix that was quantised on load, or is nil.
	unquantized func() *tensor.Tensor
}

// A packing is a matrix in the form of small codes.
type packing struct {
	// arrays returns new graphs of what the device holds: first the codes, in I32
	// words along the input axis with the lowest bits first, which is the order
	// that kernels read fastest, and then whatever else unpack needs.
	arrays func() []*tensor.Tensor
	// unpack returns the matrix, in plain ops. The compiler keeps it out of
	// memory, but would store costly arithmetic on a scale that is then repeated,
	// from the forward pass to the backward; so repeat first and compute after.
	unpack func(arrays []*tensor.Tensor) *tensor.Tensor
}

// plainWeight returns a weight that the device holds as dtype.
func plainWeight(name string, s stored, dtype tensor.DType) *weight {
	return &weight{Var: tensor.NewVar(name, s.whole().Cast(dtype)), stored: s}
}

// packedWeight returns a weight that stands for a matrix of the given dtype and shape.
func packedWeight(name string, p packing, dtype tensor.DType, shape []int) *weight {
	rows := func(start, end int) *tensor.Tensor { return p.unpack(p.arrays()).Slice(0, start, end) }
	arrays := p.arrays()
	w := &weight{Var: tensor.NewVar(name, arrays[0]), stored: stored{dtype, shape, rows}, unpack: p.unpack}
	for i, array := range arrays[1:] {
		w.scales = append(w.scales, tensor.NewVar(fmt.Sprintf("%s.scales.%d", name, i), array))
	}
	return w
}

func (w *weight) packed() bool { return w.unpack != nil }

// vars returns all that w holds on the device.
func (w *weight) vars() []*tensor.Var { return append([]*tensor.Var{w.Var}, w.scales...) }

// elements returns w as floats.
func (w *weight) elements() *tensor.Tensor {
	if !w.packed() {
		return w.Value()
	}
	var arrays []*tensor.Tensor
	for _, v := range w.vars() {
		arrays = append(arrays, v.Value())
	}
	return w.unpack(arrays)
}

// spread returns the first n elements along the last axis of t, once each
// element has been repeated the given number of times.
func spread(t *tensor.Tensor, times, n int) *tensor.Tensor {
	shape := t.Shape()
	t = t.Unsqueeze(-1).Expand(append(t.Shape(), times)...)
	shape[len(shape)-1] *= times
	return t.Reshape(shape...).Slice(-1, 0, n)
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func i32(v int32) *tensor.Tensor { return tensor.Full(tensor.I32, float64(v)) }
