package layers

import "github.com/heddle-ml/heddle/tensor"

// LatentAttention describes DeepSeek's multi-head latent attention (MLA). Keys and values,
// and perhaps queries, are projected through a narrow, normalised latent. Only the end of a
// query or key is rotated, and all heads share that end of the key.
type LatentAttention struct {
	Hidden, Heads     int
	QueryRank, KVRank int // the widths of the latents; a QueryRank of 0 means that queries have none
	// A head's query and key have PlainSize + RotatedSize elements.
	PlainSize, RotatedSize, ValueSize int

	Scale       float64 // on the scores
	RoPE        *RoPE
	Interleaved bool // RoPE rotates neighbouring elements
	Bias        bool // on the projections from and to the residual stream, except q_proj
}

// latentEpsilon is that of the latents' norms, whatever the config says.
const latentEpsilon = 1e-6

// New declares such a layer at s. Its state is the latent of each token. With a cache, kv_b_proj is
// absorbed into the queries and the outputs, so that all heads attend to the latents themselves.
func (a LatentAttention) New(s Scope) Layer {
	keySize := a.PlainSize + a.RotatedSize
	queries := a.newQueries(s)
	kvAProj := NewLinear(s.In("kv_a_proj_with_mqa"), a.Hidden, a.KVRank+a.RotatedSize, a.Bias)
	kvNorm := RMSNorm{Size: a.KVRank, Epsilon: latentEpsilon}.New(s.In("kv_a_layernorm"))
	kvBProj := NewLinear(s.In("kv_b_proj"), a.KVRank, a.Heads*(a.PlainSize+a.ValueSize), false)
	oProj := NewLinear(s.In("o_proj"), a.Heads*a.ValueSize, a.Hidden, a.Bias)
	// The attention kernels read keys and values from arrays of their own, so the latent is kept twice.
	kCache := s.state(State{Shape: []int{1, a.KVRank + a.RotatedSize}, PerToken: true})
	vCache := s.state(State{Shape: []int{1, a.KVRank}, PerToken: true})
	s.decoder.attention = append(s.decoder.attention, Attention{RoPE: a.RoPE})

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		tokens := x.Dim(0)
		qParts := queries(p, x).Reshape(tokens, a.Heads, keySize).Split(2, a.PlainSize, a.RotatedSize)
		parts := kvAProj.Forward(p, x).Split(1, a.KVRank, a.RotatedSize)
		latent, qEnd, kEnd := kvNorm(p, parts[0]), a.rotate(p, qParts[1]), a.rotate(p, parts[1].Unsqueeze(1))
		attend := func(q, k, v *tensor.Tensor) *tensor.Tensor {
			q, k = tensor.Concat(2, q, qEnd), tensor.Concat(2, k, kEnd.Expand(tokens, k.Dim(1), a.RotatedSize))
			return p.attend(q, p.remember(kCache, k), p.remember(vCache, v), 0, tensor.AttentionOptions{Scale: a.Scale})
		}
		var o *tensor.Tensor
		if p.Cache == nil {
			kv := kvBProj.Forward(p, latent).Reshape(tokens, a.Heads, -1).Split(2, a.PlainSize, a.ValueSize)
			o = attend(qParts[0], kv[0], kv[1])
		} else {
			up, shared := kvBProj.byHeads(p, a.Heads), latent.Unsqueeze(1)
			toKeys, toValues := up.outputs(0, a.PlainSize), up.outputs(a.PlainSize, a.PlainSize+a.ValueSize)
			o = toValues.apply(attend(toKeys.applyTransposed(qParts[0]), shared, shared))
		}
		return oProj.Forward(p, o.Reshape(tokens, -1))
	}
}

func (a LatentAttention) newQueries(s Scope) Layer {
	size := a.Heads * (a.PlainSize + a.RotatedSize)
	if a.QueryRank == 0 {
		return NewLinear(s.In("q_proj"), a.Hidden, size, false).Forward
	}
	return Sequential(
		NewLinear(s.In("q_a_proj"), a.Hidden, a.QueryRank, a.Bias).Forward,
		RMSNorm{Size: a.QueryRank, Epsilon: latentEpsilon}.New(s.In("q_a_layernorm")),
		NewLinear(s.In("q_b_proj"), a.QueryRank, size, false).Forward)
}

// rotate applies RoPE to [tokens, heads, RotatedSize]. Interleaved elements come out
// reordered, which changes no score, since queries and keys are reordered alike.
func (a LatentAttention) rotate(p *Pass, x *tensor.Tensor) *tensor.Tensor {
	if a.Interleaved {
		x = x.Reshape(x.Dim(0), x.Dim(1), -1, 2).T().Reshape(x.Shape()...)
	}
	return p.rotations[a.RoPE].apply(x)
}
