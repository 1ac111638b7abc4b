package layers

import "github.com/heddle-ml/heddle/tensor"

// SharedKV describes Gemma 4's attention. Its keys and values are computed apart from
// the rest, so that later blocks can use them too. Its values are normalised, without a
// scale. Of [Attention]'s options it has Scale, Window, RoPE, QKNorm and the biases.
type SharedKV struct {
	Attention
	KeysAreValues bool // there is no v_proj, and k_proj's result serves as both
}

// NewKV declares the keys and values at s, and a state for each. The function
// returns them as [Pass.remember] does.
func (a SharedKV) NewKV(s Scope) func(p *Pass, x *tensor.Tensor) (k, v *tensor.Tensor) {
	names, size := []string{"k_proj", "v_proj"}, a.KVHeads*a.HeadSize
	if a.KeysAreValues {
		names = names[:1]
	}
	kvProj, kNorm := newProjections(s, a.Hidden, a.QKVBias, "", names, size, size), a.newHeadNorm(s.In("k_norm"))
	kCache, vCache := a.newCaches(s)

	return func(p *Pass, x *tensor.Tensor) (k, v *tensor.Tensor) {
		kv := kvProj(p, x)
		k = p.rotations[a.RoPE].apply(kNorm(p, a.heads(kv[0])))
		v = a.heads(kv[len(kv)-1]).RMSNorm(a.QKNorm.Epsilon)
		return p.remember(kCache, k), p.remember(vCache, v)
	}
}

// NewAttend declares the queries and the output at s.
func (a SharedKV) NewAttend(s Scope) func(p *Pass, x, k, v *tensor.Tensor) *tensor.Tensor {
	qProj, qNorm := NewLinear(s.In("q_proj"), a.Hidden, a.Heads*a.HeadSize, a.QKVBias), a.newHeadNorm(s.In("q_norm"))
	oProj := NewLinear(s.In("o_proj"), a.Heads*a.HeadSize, a.Hidden, a.OutBias)
	s.decoder.attention = append(s.decoder.attention, a.Attention)

	return func(p *Pass, x, k, v *tensor.Tensor) *tensor.Tensor {
		q := p.rotations[a.RoPE].apply(qNorm(p, a.heads(qProj.Forward(p, x))))
		o := p.attend(q, k, v, a.Window, tensor.AttentionOptions{Scale: a.Scale})
		return oProj.Forward(p, o.Reshape(x.Dim(0), -1))
	}
}
