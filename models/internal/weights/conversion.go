package weights

import (
	"slices"

	"github.com/heddle-ml/heddle/tensor"
)

// A Conversion says how llama.cpp's form of a module's tensors differs from that of
// transformers. An export applies it, and loading a GGUF undoes it. The zero value changes nothing.
type Conversion struct {
	Outputs, Inputs Swap
	// A value x becomes -exp(x) if NegExp is set. Then Offset is added, and the sum is multiplied by Factor unless that is 0.
	NegExp         bool
	Offset, Factor float64
}

// Apply converts the F32 w, whose first axis has the module's outputs. It leaves the inputs as they are.
func (c Conversion) Apply(w *tensor.Tensor) *tensor.Tensor {
	w = c.Outputs.Apply(w, 0)
	if c.NegExp {
		w = w.Exp().Neg()
	}
	if c.Offset != 0 {
		w = w.AddConst(c.Offset)
	}
	if c.Factor != 0 {
		w = w.MulConst(c.Factor)
	}
	return w
}

func (c Conversion) changesValues() bool { return c.NegExp || c.Offset != 0 || c.Factor != 0 }

func (c Conversion) restoreValues(w *tensor.Tensor) *tensor.Tensor {
	if c.Factor != 0 {
		w = w.MulConst(1 / c.Factor)
	}
	if c.Offset != 0 {
		w = w.AddConst(-c.Offset)
	}
	if c.NegExp {
		w = w.Neg().Log()
	}
	return w
}

// A Swap reorders an axis. It views the elements from Start on as [any, A, B, Run], and
// transposes A and B. The zero value changes nothing.
type Swap struct{ Start, A, B, Run int }

func (s Swap) moves() bool { return s.A > 1 && s.B > 1 }

func (s Swap) inverse() Swap { return Swap{s.Start, s.B, s.A, s.Run} }

// Apply reorders an axis of t.
func (s Swap) Apply(t *tensor.Tensor, axis int) *tensor.Tensor {
	if !s.moves() {
		return t
	}
	rest := t.Slice(axis, s.Start, t.Dim(axis))
	shape := rest.Shape()
	rest = rest.Reshape(slices.Concat(shape[:axis], []int{-1, s.A, s.B, s.Run}, shape[axis+1:])...).Transpose(axis+1, axis+2).Reshape(shape...)
	if s.Start == 0 {
		return rest
	}
	return tensor.Concat(axis, t.Slice(axis, 0, s.Start), rest)
}
