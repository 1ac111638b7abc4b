package tensor

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// plainAttention is [Attention] in plain ops, for operands that have been checked. Its
// matmuls are in the operands' dtype, and all between them is in fp32.
func plainAttention(q, k, v *Tensor, o AttentionOptions) *Tensor {
	lead, queries, heads, keys, kvHeads := q.shape()[:q.Rank()-3], q.Dim(-3), q.Dim(-2), k.Dim(-3), k.Dim(-2)
	batch := ir.Size(lead)
	byHead := func(t *Tensor) *Tensor { // [batch, kvHeads, group, positions, size]
		return t.Reshape(batch, t.Dim(-3), kvHeads, t.Dim(-2)/kvHeads, t.Dim(-1)).Permute(0, 2, 3, 1, 4)
	}
	shape := slices.Concat(lead, []int{heads, queries, keys})
	switch {
	case o.Mask != nil && (o.Mask.DType() != Bool || !o.Mask.broadcastsTo(shape)):
		panic(misuse("Attention", "Mask must be bool and broadcast to [..., heads, queries, keys]", q, k, o.Mask))
	case o.Bias != nil && (!o.Bias.DType().IsFloat() || !o.Bias.broadcastsTo(shape)):
		panic(misuse("Attention", "Bias must be of floats and broadcast to [..., heads, queries, keys]", q, k, o.Bias))
	}

	// An unscaled q·k can overflow fp16, so q takes the scale's power of two, which is exact.
	scaled, scale := q, o.Scale
	if fraction, exponent := math.Frexp(scale); q.DType() == F16 && exponent < 0 {
		scaled, scale = q.MulConst(math.Ldexp(1, exponent)), fraction
	}
	dots := byHead(scaled).MatMul(byHead(k).T())
	scores, masked := dots.reshape(shape).Cast(F32).MulConst(scale).softCap(o.SoftCap), Full(F32, math.Inf(-1))
	if o.Bias != nil {
		scores = scores.Add(o.Bias.Cast(F32))
	}
	if o.Mask != nil {
		scores = Where(o.Mask, scores, masked)
	}
	if o.Causal || o.Start != nil || o.End != nil {
		lo, hi := o.visible(q, keys)
		key, unitAxes := Arange(keys), []int{len(lead), len(lead) + 2}
		scores = Where(lo.withUnitAxes(unitAxes).LessEqual(key).And(key.Less(hi.withUnitAxes(unitAxes))), scores, masked)
	}
	if o.Sinks != nil {
		sinks := o.Sinks.Cast(F32).Reshape(heads, 1, 1).expand(withDim(shape, len(shape)-1, 1))
		scores = Concat(-1, scores, sinks)
	}
	weights := scores.attentionWeights(q.DType()).Slice(-1, 0, keys).reshape(dots.shape())
	return weights.MatMul(byHead(v)).Permute(0, 3, 1, 2, 4).reshape(withDim(q.shape(), q.Rank()-1, v.Dim(-1)))
}

// attentionWeights returns the softmax of F32 scores along the last axis, rounded to dtype,
// with zeros for a row that is all -Inf.
func (t *Tensor) attentionWeights(dtype DType) *Tensor {
	rest, _ := t.subtractMax(-1)
	e, one := rest.Exp(), Full(F32, 1)
	sum := e.Sum(-1).Unsqueeze(-1).Maximum(one) // any other row has the term exp(0)
	return e.Mul(one.Div(sum)).Cast(dtype).withSoftmaxGradient(t, -1)
}
