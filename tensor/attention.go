package tensor

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// AttentionOptions holds the choices of [Attention]. With the zero value every
// query sees every key.
type AttentionOptions struct {
	// Scale multiplies the scores; 0 means 1/sqrt(head size).
	Scale float64
	// SoftCap, if not 0, turns a scaled score s into SoftCap·tanh(s/SoftCap).
	SoftCap float64
	// Causal masks the keys after each query. The last query is aligned with the last key.
	Causal bool
	// Start and End, if not nil, are I32 tensors that broadcast to [..., queries]: a query sees
	// the keys from Start up to but not including End. That describes packed sequences, sliding
	// windows and a cache that is partly filled. A query that sees no key gives zeros.
	Start, End *Tensor
	// Mask, if not nil, is a Bool that broadcasts to [..., heads, queries, keys]: a query sees
	// only the keys for which it is true. Prefer Causal, Start and End where they will do.
	Mask *Tensor
	// Bias, if not nil, is added to the scores after Scale and SoftCap, and has a gradient. It is
	// of any floats, and broadcasts as Mask does. A bias of -Inf masks a key.
	Bias *Tensor
	// Sinks, if not nil, is one more score for each head, which takes part in the softmax and has no
	// value, as in gpt-oss. It is of any floats, [heads], and has a gradient. Scale and SoftCap do
	// not apply to it.
	Sinks *Tensor

	_ [0]func() // not comparable, so that it can gain any field
}

// Attention returns softmax(q·kᵀ)·v for each head, without storing the scores. The queries q
// are [..., queries, heads, size], k is [..., keys, kvHeads, size], v is [..., keys, kvHeads,
// valueSize], and the result is [..., queries, heads, valueSize]. kvHeads divides heads, and each
// serves a run of consecutive query heads. Masked keys and values must still be finite.
//
// With a Mask or a Bias, or heads of more than 1,024 elements, it is computed in plain ops, which
// do store the scores. Otherwise it has a gradient, but no second derivative.
//
// For a paged cache, give pool.Take(0, table) reshaped to [sequences, keys, kvHeads, size] as k and
// as v, with a pool of [pages, pageSize, kvHeads, size] for each and one table. The pages are read
// in place, and only between Start and End, unless a GPU is given a pageSize that 32 does not divide.
func Attention(q, k, v *Tensor, o AttentionOptions) *Tensor {
	floats.require("Attention", q, k, v)
	lead := q.Rank() - 3
	switch {
	case lead < 0 || k.Rank() != q.Rank() || v.Rank() != q.Rank() || !slices.Equal(k.shape()[:lead+2], v.shape()[:lead+2]):
		panic(misuse("Attention", "they must be [..., positions, heads, size], with k and v alike but for their size", q, k, v))
	case !slices.Equal(q.shape()[:lead], k.shape()[:lead]) || q.Dim(-1) != k.Dim(-1):
		panic(misuse("Attention", "the leading axes or the head sizes differ", q, k))
	case k.Dim(-2) == 0 || q.Dim(-2)%k.Dim(-2) != 0:
		panic(misuse("Attention", "the key heads must divide the query heads", q, k))
	case o.Sinks != nil && (!o.Sinks.DType().IsFloat() || !slices.Equal(o.Sinks.shape(), []int{q.Dim(-2)})):
		panic(misuse("Attention", "Sinks must be floats [heads]", q, o.Sinks))
	}
	if o.Scale == 0 {
		o.Scale = 1 / math.Sqrt(float64(q.Dim(-1)))
	}
	o.SoftCap = math.Abs(o.SoftCap) // the cap is an even function of its limit
	switch {
	case o.Mask != nil || o.Bias != nil:
		return plainAttention(q, k, v, o)
	case min(q.Dim(-1), v.Dim(-1)) == 0 || max(q.Dim(-1), v.Dim(-1)) > ir.MaxHead: // the kernels do not round the scores to 16 bits, so neither does this
		return plainAttention(q.Cast(F32), k.Cast(F32), v.Cast(F32), o).Cast(q.DType())
	}
	batch := ir.Size(q.shape()[:lead])
	flat := func(t *Tensor) *Tensor { return t.reshape(append([]int{batch}, t.shape()[lead:]...)) }
	lo, hi := o.visible(q, k.Dim(-3))
	return o.fused(flat(q), flat(k), flat(v), flat(lo), flat(hi)).reshape(withDim(q.shape(), lead+2, v.Dim(-1)))
}

// fused is attention by its kernels, for operands with one leading axis. Its gradient recomputes
// the weights from the log-sum-exp of the scores, as FlashAttention does.
//
// The kernels know nothing of sinks. A sink only enlarges the softmax's denominator, so it scales
// the result, and the backward kernel needs just the larger log-sum-exp.
func (o AttentionOptions) fused(q, k, v, lo, hi *Tensor) *Tensor {
	attr := ir.Attention{Scale: o.Scale, SoftCap: o.SoftCap}
	forward := apply(ir.OpAttention, q.DType(), withDim(q.shape(), 3, v.Dim(3)), attr, q, k, v, lo, hi)
	out, lse := forward.alias(), forward.part(1, F32, q.shape()[:3])
	var sinkWeight *Tensor
	if o.Sinks != nil {
		keys, sinks := lse.Maximum(Full(F32, -math.MaxFloat32/2)), o.Sinks.Cast(F32) // ∞ - ∞ would be NaN
		peak := keys.Maximum(sinks)
		lse = keys.Sub(peak).Exp().Add(sinks.Sub(peak).Exp()).Log().Add(peak)
		sinkWeight = sinks.Sub(keys).Sigmoid()
		out = out.Cast(F32).Mul(keys.Sub(sinks).Sigmoid().Unsqueeze(3)).Cast(q.DType())
	}
	return out.withRule(func(dOut *Tensor, add addGradient) {
		delta := dOut.Cast(F32).Mul(out.Cast(F32)).Sum(3)
		backward := apply(ir.OpAttentionGrad, q.DType(), q.shape(), attr, q, k, v, lo, hi, dOut, lse, delta)
		add(q, backward.alias())
		add(k, backward.part(1, k.DType(), k.shape()))
		add(v, backward.part(2, v.DType(), v.shape()))
		if o.Sinks != nil {
			add(o.Sinks, sinkWeight.Mul(delta).Sum(0, 1).Neg().Cast(o.Sinks.DType()))
		}
	})
}

// visible returns the interval of keys that each query sees.
func (o AttentionOptions) visible(q *Tensor, keys int) (lo, hi *Tensor) {
	shape := q.shape()[:q.Rank()-2]
	bound := func(given *Tensor, otherwise int) *Tensor {
		if given == nil {
			return Full(I32, float64(otherwise), shape...)
		}
		if !given.broadcastsTo(shape) || given.DType() != I32 {
			panic(misuse("Attention", "Start and End must be i32 and broadcast to [..., queries]", q, given))
		}
		return given.expand(shape)
	}
	lo, hi = bound(o.Start, 0), bound(o.End, keys)
	if queries := q.Dim(-3); o.Causal {
		hi = hi.Minimum(Arange(queries).AddConst(float64(keys - queries + 1)))
	}
	return lo, hi
}
