package layers

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// An RMSNorm describes a normalisation along the last axis, with a learned scale.
type RMSNorm struct {
	Size    int
	Epsilon float64
	// ZeroCentered makes the scale 1 + weight, which is applied in fp32, as in Gemma.
	ZeroCentered bool
	// FP32Scale applies a plain scale in fp32 too, as in Gemma 4.
	FP32Scale bool
}

// New declares such a layer at s.
func (n RMSNorm) New(s Scope) Layer {
	m := s.module(weights.Norm, false, n.Size)
	if n.ZeroCentered {
		m.ZeroCentered = true
		return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
			return x.Cast(tensor.F32).RMSNorm(n.Epsilon).Mul(p.weight(m, p.DType).Cast(tensor.F32).AddConst(1)).Cast(p.DType)
		}
	}
	m.Init = ones
	if n.FP32Scale {
		return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
			return x.Cast(tensor.F32).RMSNorm(n.Epsilon).Mul(p.weight(m, p.DType).Cast(tensor.F32)).Cast(p.DType)
		}
	}
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		return x.RMSNorm(n.Epsilon).Cast(p.DType).Mul(p.weight(m, p.DType))
	}
}

func ones(_ *tensor.Tensor, shape ...int) *tensor.Tensor { return tensor.Full(tensor.F32, 1, shape...) }

// Attention describes causal self-attention with grouped queries.
type Attention struct {
	Hidden, Heads, KVHeads, HeadSize int

	Scale   float64  // on the scores
	SoftCap float64  // on the scores, or 0
	Window  int      // the most keys that a query sees, or 0 for no limit
	RoPE    *RoPE    // or nil for no position embedding
	QKNorm  *RMSNorm // normalises each head of q and k, whatever its Size, or is nil

	// If QueryGrowth is not 0, each query is multiplied by
	// 1 + QueryGrowth·log(1 + ⌊position / QueryPeriod⌋), as in Ministral 3.
	QueryGrowth float64
	QueryPeriod int

	// Gated makes q_proj give a gate after each head's query. Its sigmoid multiplies that head's output.
	Gated bool

	// Sinks gives each head one more learned score, which has no value, as in gpt-oss.
	Sinks bool
	// Indexer, if not nil, chooses the keys that each query sees. There must be no Window.
	Indexer *Indexer

	QKVBias, OutBias bool
	Fused            string // the name under which q, k and v are one matrix, or ""
}

// New declares such a layer at s. Its state is the keys and values of each token.
func (a Attention) New(s Scope) Layer {
	queries, keys := a.Heads*a.HeadSize, a.KVHeads*a.HeadSize
	qOutputs := queries
	if a.Gated {
		qOutputs *= 2
	}
	qkvProj := newProjections(s, a.Hidden, a.QKVBias, a.Fused, []string{"q_proj", "k_proj", "v_proj"}, qOutputs, keys, keys)
	qNorm, kNorm := a.newHeadNorm(s.In("q_norm")), a.newHeadNorm(s.In("k_norm"))
	oProj := NewLinear(s.In("o_proj"), queries, a.Hidden, a.OutBias)
	var sinks *weights.Module
	if a.Sinks {
		sinks = s.In("sinks").module(weights.Parameter, false, a.Heads)
	}
	attend := func(p *Pass, _, q, k, v *tensor.Tensor, o tensor.AttentionOptions) *tensor.Tensor {
		return p.attend(q, k, v, a.Window, o)
	}
	if a.Indexer != nil {
		attend = a.Indexer.declare(s.In("indexer"), a)
	}
	kCache, vCache := a.newCaches(s)
	s.decoder.attention = append(s.decoder.attention, a)

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		qkv, rotate := qkvProj(p, x), p.rotations[a.RoPE].apply
		var gate *tensor.Tensor
		if a.Gated {
			both := qkv[0].Reshape(x.Dim(0), a.Heads, 2*a.HeadSize)
			qkv[0], gate = both.Slice(2, 0, a.HeadSize), both.Slice(2, a.HeadSize, 2*a.HeadSize)
		}
		q, k, v := rotate(qNorm(p, a.heads(qkv[0]))), rotate(kNorm(p, a.heads(qkv[1]))), a.heads(qkv[2])
		if a.QueryGrowth != 0 {
			periods := p.Positions.Div(i32(a.QueryPeriod)).Cast(tensor.F32).Reshape(-1, 1, 1)
			q = q.Mul(periods.AddConst(1).Log().MulConst(a.QueryGrowth).AddConst(1).Cast(p.DType))
		}
		options := tensor.AttentionOptions{Scale: a.Scale, SoftCap: a.SoftCap}
		if a.Sinks {
			options.Sinks = p.weight(sinks, tensor.F32)
		}
		o := attend(p, x, q, p.remember(kCache, k), p.remember(vCache, v), options)
		if a.Gated {
			o = o.Mul(gate.Sigmoid())
		}
		return oProj.Forward(p, o.Reshape(x.Dim(0), -1))
	}
}

// newHeadNorm declares at s the norm of each query or key, which is the identity without a QKNorm.
func (a Attention) newHeadNorm(s Scope) Layer {
	if a.QKNorm == nil {
		return Sequential()
	}
	norm := *a.QKNorm
	norm.Size = a.HeadSize
	return norm.New(s)
}

// newCaches declares the states for the keys and the values.
func (a Attention) newCaches(s Scope) (keys, values *State) {
	perToken := State{Shape: []int{a.KVHeads, a.HeadSize}, PerToken: true, Window: a.Window}
	return s.state(perToken), s.state(perToken)
}

// heads reshapes [tokens, width] to [tokens, heads, HeadSize].
func (a Attention) heads(x *tensor.Tensor) *tensor.Tensor { return x.Reshape(x.Dim(0), -1, a.HeadSize) }

// An Activation is an elementwise function.
type Activation func(*tensor.Tensor) *tensor.Tensor

// An MLP describes a gated MLP: down(activation(gate(x)) ⊙ up(x)).
type MLP struct {
	Hidden, Intermediate int
	Activation           Activation
	Bias                 bool
	Fused                string // the name under which gate and up are one matrix, or ""
	Down                 string // the name of the last matrix, if that is not down_proj
}

// New declares such a layer at s.
func (m MLP) New(s Scope) Layer {
	first := len(s.decoder.All)
	gateUpProj := newProjections(s, m.Hidden, m.Bias, m.Fused, []string{"gate_proj", "up_proj"}, m.Intermediate, m.Intermediate)
	downProj := NewLinear(s.In(cmp.Or(m.Down, "down_proj")), m.Intermediate, m.Hidden, m.Bias)
	downProj.GateUp = slices.Clone(s.decoder.All[first:downProj.Index])
	if before := s.decoder.All[first-1]; before.Kind == weights.Norm && before.Shape[0] == m.Hidden {
		for _, proj := range downProj.GateUp {
			proj.Norm = before
		}
	}
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		gateUp := gateUpProj(p, x)
		return downProj.Forward(p, m.Activation(gateUp[0]).Mul(gateUp[1]))
	}
}
