package lora

import (
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A Pair adds Scale·B·A to the weight of a linear layer, and its transpose to an embedding.
type Pair struct {
	A, B           *tensor.Var // [rank, in] and [out, rank]; for experts, see [Pair.PerExpert]
	Magnitude      *tensor.Var // [out] for DoRA, or nil; see [Pair.Gain]
	Scale, Dropout float64
}

// delta returns a slice along the first axis of what p adds to the weight of m, in F32.
func (p *Pair) delta(m *weights.Module, start, end int) *tensor.Tensor {
	left, right := p.B.Value(), p.A.Value()
	if m.Kind == weights.Embedding {
		left, right = right.T(), left.T()
	}
	if m.Kind == weights.Experts {
		right, left = p.PerExpert(m.Shape[0])
		right = right.Slice(0, start, end)
	}
	return left.Slice(0, start, end).MatMul(right).MulConst(p.Scale)
}

// MergesWhole reports whether [Pair.Merge] needs all rows of m's weight at once. p may be nil.
func (p *Pair) MergesWhole(m *weights.Module) bool {
	return p != nil && p.Magnitude != nil && m.Kind == weights.Embedding
}

// Merge returns a slice along the first axis of m's adapted weight, given that slice of the base's. Both are F32.
func (p *Pair) Merge(m *weights.Module, rows *tensor.Tensor, start, end int) *tensor.Tensor {
	rows = rows.Add(p.delta(m, start, end))
	switch {
	case p.Magnitude == nil:
		return rows
	case m.Kind == weights.Embedding:
		return rows.Mul(p.Magnitude.Value().Div(positiveSqrt(rows.Mul(rows).Sum(0))))
	}
	return rows.Mul(p.Magnitude.Value().Slice(0, start, end).Div(positiveSqrt(rows.Mul(rows).Sum(1))).Unsqueeze(1))
}
