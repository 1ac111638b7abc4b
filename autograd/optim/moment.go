package optim

import (
	"strconv"

	"github.com/heddle-ml/heddle/internal/codebook"
	"github.com/heddle-ml/heddle/tensor"
)

// A moment is a running average with an element for each of a weight's: in fp32,
// or as 8-bit codes with a scale for each block.
type moment struct {
	elements *tensor.Var
	scales   *tensor.Var // or nil
}

// varNames has the names that an optimiser's weights and state have taken. For each, it has the
// highest number that was added to it, or 1, so that the next search starts there.
type varNames map[string]int

// zeros returns a Var of zeros. It adds a number to name if that is taken.
func (taken varNames) zeros(name string, dtype tensor.DType, shape ...int) *tensor.Var {
	unique := name
	for taken[unique] > 0 {
		taken[name]++
		unique = name + "#" + strconv.Itoa(taken[name])
	}
	taken[unique] = 1
	return tensor.NewVar(unique, tensor.Zeros(dtype, shape...))
}

func newMoment(names varNames, name string, w *tensor.Var, coded bool) moment {
	shape, size := w.Value().Shape(), w.Value().Size()
	if !coded || size < codebook.MinCodedSize {
		return moment{elements: names.zeros(name, tensor.F32, shape...)}
	}
	blocks := (size + codebook.MomentBlock - 1) / codebook.MomentBlock
	return moment{names.zeros(name, tensor.U8, blocks, codebook.MomentBlock), names.zeros(name+".scales", tensor.F32, blocks)}
}

// load returns the part p of m, as F32.
func (m moment) load(b codebook.Book, p part) *tensor.Tensor {
	if m.scales == nil {
		return p.get(m.elements)
	}
	if p.rows != nil {
		panic(misuse(p.op, "%s is in Sparse, but has 8-bit moments, whose blocks span rows; use NewAdamW", p.weight.Name()))
	}
	x := b.Values.Take(0, m.elements.Value()).Mul(m.scales.Value().Unsqueeze(1))
	return x.Reshape(-1).Slice(0, 0, p.grad.Size()).Reshape(p.grad.Shape()...)
}

// store passes set the values of m's Vars that stand for x.
func (m moment) store(b codebook.Book, x *tensor.Tensor, set func(*tensor.Var, *tensor.Tensor)) {
	if m.scales == nil {
		set(m.elements, x)
		return
	}
	x = x.Reshape(-1).Pad(0, 0, m.elements.Value().Size()-x.Size()).Reshape(-1, codebook.MomentBlock)
	codes, scales := b.Encode(x)
	if b.Zero > 0 { // bitsandbytes keeps the sign bit, so no negative number becomes 0
		negative := x.Less(tensor.Zeros(tensor.F32))
		codes = tensor.Where(negative, codes.Minimum(tensor.Full(tensor.I32, float64(b.Zero-1))), codes)
	}
	set(m.elements, codes.Cast(tensor.U8))
	set(m.scales, scales)
}
