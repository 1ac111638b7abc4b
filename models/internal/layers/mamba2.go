package layers

import (
	"math"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// Mamba2 describes Mamba-2's mixer: a short convolution, linear attention with a decay,
// and a gated norm. Consecutive heads form Groups, each with its own B, C and norm.
type Mamba2 struct {
	Hidden, Heads, HeadSize       int
	Groups, StateSize, ConvKernel int
	Activation                    Activation // after the convolution
	NormEpsilon                   float64
	MinDT, MaxDT                  float64 // the limits of the time step
	Bias, ConvBias                bool
	OutBypassed                   bool // PEFT refuses a LoRA pair on out_proj
}

// New declares such a layer at s. Its state is that of the convolution, and a matrix for each head.
func (m Mamba2) New(s Scope) Layer {
	inner, keys := m.Heads*m.HeadSize, m.Groups*m.StateSize
	inProj := NewLinear(s.In("in_proj"), m.Hidden, 2*inner+2*keys+m.Heads, m.Bias)
	conv := newCausalConv(s.In("conv1d"), inner+2*keys, m.ConvKernel, m.ConvBias)
	dtBias := s.In("dt_bias").module(weights.Parameter, false, m.Heads)
	aLog := s.In("A_log").module(weights.Parameter, false, m.Heads)
	d := s.In("D").module(weights.Parameter, false, m.Heads)
	norm := s.In("norm").module(weights.Norm, false, inner)
	outProj := NewLinear(s.In("out_proj"), inner, m.Hidden, m.Bias)
	state := s.state(State{Shape: []int{m.Heads, m.StateSize, m.HeadSize}, FP32: true})

	outProj.Bypassed = m.OutBypassed
	dtBias.Init, aLog.Init, d.Init, norm.Init = initDTBias, initALog, ones, ones

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		tokens, in := x.Dim(0), inProj.Forward(p, x).Split(1, inner, inner+2*keys, m.Heads)
		gate, uBC := in[0].Cast(tensor.F32), m.Activation(conv(p, in[1])).Split(1, inner, keys, keys)
		u := uBC[0].Reshape(tokens, m.Heads, m.HeadSize).Cast(tensor.F32)
		b, c := uBC[1].Reshape(tokens, m.Groups, m.StateSize), uBC[2].Reshape(tokens, m.Groups, m.StateSize)
		dt := in[2].Cast(tensor.F32).Add(p.weight(dtBias, tensor.F32)).Softplus()
		if m.MinDT > 0 || !math.IsInf(m.MaxDT, 1) {
			dt = dt.Clamp(m.MinDT, m.MaxDT)
		}
		dt = p.zeroPadding(dt)
		logDecay := dt.Mul(p.weight(aLog, tensor.F32).Exp().Neg())
		y := p.linearAttention(state, c, b, u.Mul(dt.Unsqueeze(2)).Cast(p.DType), logDecay, tensor.LinearAttentionOptions{Scale: 1})
		y = y.Cast(tensor.F32).Add(u.Mul(p.weight(d, tensor.F32).Unsqueeze(1)))
		y = y.Reshape(tokens, m.Groups, -1).Mul(gate.SiLU().Reshape(tokens, m.Groups, -1)).RMSNorm(m.NormEpsilon)
		return outProj.Forward(p, y.Cast(p.DType).Reshape(tokens, inner).Mul(p.weight(norm, p.DType)))
	}
}
