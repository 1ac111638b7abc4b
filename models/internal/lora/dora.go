package lora

import (
	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file holds DoRA (Liu et al., 2024). It scales each output's row of W + Scale·B·A
// to a trained length, its magnitude. An embedding's outputs are its columns.

// magnitudeSuffix follows a module's path in PEFT's name for its magnitudes.
const magnitudeSuffix = ".lora_magnitude_vector"

// IsDoRA reports whether a's pairs have magnitudes.
func (a *Adapter) IsDoRA() bool { return a.config.DoRA }

// Gain returns the F32 factor on each output of m, given its weight: the magnitude over the
// norm of the adapted row. As in PEFT, no gradient passes through the norm.
func (p *Pair) Gain(m *weights.Module, weight *tensor.Tensor) *tensor.Tensor {
	return p.Magnitude.Value().Div(autograd.StopGradient(adaptedNorms(m, weight, p.A.Value(), p.B.Value(), p.Scale)))
}

// adaptedNorms returns the norm of each row of w + scale·b·a, and does not form that matrix.
// For rows w and b, its square is w·w + b·(2·scale·a·w + scale²·a·aᵀ·b).
func adaptedNorms(m *weights.Module, w, a, b *tensor.Tensor, scale float64) *tensor.Tensor {
	if m.Kind == weights.Embedding {
		w = w.T()
	}
	cross := w.MatMul(a.Cast(w.DType()).T()).Cast(tensor.F32).MulConst(2 * scale)
	own := b.MatMul(a.MatMul(a.T())).MulConst(scale * scale)
	w = w.Cast(tensor.F32)
	return positiveSqrt(w.Mul(w).Sum(1).Add(b.Mul(cross.Add(own)).Sum(1)))
}

// positiveSqrt returns the norms for some sums of squares. It keeps them above 0, so that a row of
// zeros, which pruned and padded models have, stays zero and does not become NaN.
func positiveSqrt(squares *tensor.Tensor) *tensor.Tensor {
	return squares.Maximum(tensor.Full(tensor.F32, 1e-24)).Sqrt()
}

// magnitudeParam returns the magnitudes of a pair, which start where the gain is 1.
func (b *Base) magnitudeParam(m *weights.Module, pa, pb param, scale float64, seed uint64) param {
	return fixed(peftPrefix+m.Path+magnitudeSuffix, pb.shape[:1], func() *tensor.Tensor {
		return adaptedNorms(m, m.Weight.Whole().Cast(b.DType), pa.initial(seed), pb.initial(seed), scale)
	})
}
