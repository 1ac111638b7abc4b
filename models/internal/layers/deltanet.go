package layers

import (
	"math"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// DeltaNet describes a gated DeltaNet: a short convolution, linear attention with a
// decay and the delta rule, and a gated norm. Each key head serves Heads/KeyHeads
// consecutive value heads.
type DeltaNet struct {
	Hidden, Heads, KeyHeads int
	KeySize, ValueSize      int
	ConvKernel              int
	Activation              Activation // after the convolution
	OutputGate              Activation // of the norm's gate
	NormEpsilon             float64
}

// New declares such a layer at s. Its state is that of the convolution, and a matrix for each head.
func (d DeltaNet) New(s Scope) Layer {
	keys, values := d.KeyHeads*d.KeySize, d.Heads*d.ValueSize
	inProj := newProjections(s, d.Hidden, false, "", []string{"in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"}, 2*keys+values, values, d.Heads, d.Heads)
	conv := newCausalConv(s.In("conv1d"), 2*keys+values, d.ConvKernel, false)
	aLog := s.In("A_log").module(weights.Parameter, false, d.Heads)
	dtBias := s.In("dt_bias").module(weights.Parameter, false, d.Heads)
	norm := RMSNorm{Size: d.ValueSize, Epsilon: d.NormEpsilon}.New(s.In("norm"))
	outProj := NewLinear(s.In("out_proj"), values, d.Hidden, false)
	state := s.state(State{Shape: []int{d.Heads, d.KeySize, d.ValueSize}, FP32: true})

	aLog.Init, dtBias.Init = initLogDecayRate, ones

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		tokens, in := x.Dim(0), inProj(p, x)
		qkv := d.Activation(conv(p, in[0])).Split(1, keys, keys, values)
		q, k := l2Norm(qkv[0].Reshape(tokens, -1, d.KeySize)), l2Norm(qkv[1].Reshape(tokens, -1, d.KeySize))
		v, gate := qkv[2].Reshape(tokens, -1, d.ValueSize), in[1].Reshape(tokens, -1, d.ValueSize)
		dt := in[3].Cast(tensor.F32).Add(p.weight(dtBias, tensor.F32)).Softplus()
		logDecay := dt.Mul(p.weight(aLog, tensor.F32).Exp().Neg())
		beta := p.zeroPadding(in[2].Cast(tensor.F32).Sigmoid())
		y := p.linearAttention(state, q, k, v, p.zeroPadding(logDecay), tensor.LinearAttentionOptions{Beta: beta})
		y = norm(p, y).Cast(tensor.F32).Mul(d.OutputGate(gate.Cast(tensor.F32)))
		return outProj.Forward(p, y.Cast(p.DType).Reshape(tokens, values))
	}
}

// l2Norm returns x / √(Σx² + 10⁻⁶) along the last axis, computed in fp32.
func l2Norm(x *tensor.Tensor) *tensor.Tensor {
	n := float64(x.Dim(-1))
	return x.Cast(tensor.F32).RMSNorm(1e-6 / n).MulConst(1 / math.Sqrt(n)).Cast(x.DType())
}

// initLogDecayRate draws rates from 0.01 to 16, and returns their logarithms.
func initLogDecayRate(key *tensor.Tensor, shape ...int) *tensor.Tensor {
	return weights.Uniform(0.01, 16)(key, shape...).Log()
}
