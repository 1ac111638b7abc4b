package layers

import (
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// HyperConnections describes Qwen4's residual stream, which is several Streams of Hidden
// elements side by side. Learned gates mix them into a branch's input, and weigh how much of
// its result each gets.
type HyperConnections struct {
	Hidden, Streams int
	Rank            int // of the gates on the input
	Epsilon         float64
}

// Widen is the layer that starts every stream as a copy of the embeddings.
func (h HyperConnections) Widen(_ *Pass, x *tensor.Tensor) *tensor.Tensor {
	return x.Unsqueeze(1).Expand(x.Dim(0), h.Streams, h.Hidden).Reshape(x.Dim(0), -1)
}

// Residual declares the gates at s, and returns the layer that adds branch to the streams.
func (h HyperConnections) Residual(s Scope, branch Layer) Layer {
	norm, mix := h.newNorm(s.In("hc_norm")), h.newMix(s)
	inject := NewLinear(s.In("block_inject_weight"), h.Streams*h.Hidden, h.Streams, false)
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		normed := norm(p, x)
		shares := inject.Forward(p, normed).MulConst(1 / float64(h.Streams)).Sigmoid().MulConst(2)
		return x.Add(branch(p, mix(p, normed)).Unsqueeze(1).Mul(shares.Unsqueeze(2)).Reshape(x.Shape()...))
	}
}

// NewFinal declares at s the layer that mixes the streams for the head.
func (h HyperConnections) NewFinal(s Scope) Layer {
	return Sequential(h.newNorm(s.In("hc_norm")), h.newMix(s))
}

// newMix declares the gates at s. The layer takes the normalised streams, and returns their gated mean.
func (h HyperConnections) newMix(s Scope) Layer {
	down := NewLinear(s.In("input_mix_weight_down"), h.Streams*h.Hidden, h.Rank, false)
	up := NewLinear(s.In("input_mix_weight_up"), h.Rank, h.Streams*h.Hidden, false)
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		gates := up.Forward(p, down.Forward(p, x).MulConst(1/float64(h.Streams)).SiLU()).Sigmoid()
		return h.split(x.Mul(gates)).Mean(1)
	}
}

// newNorm declares a zero-centred [RMSNorm] of each stream by itself.
func (h HyperConnections) newNorm(s Scope) Layer {
	m := s.module(weights.Norm, false, h.Streams*h.Hidden)
	m.ZeroCentered = true
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		scale := p.weight(m, p.DType).Cast(tensor.F32).AddConst(1).Reshape(h.Streams, h.Hidden)
		return h.split(x).Cast(tensor.F32).RMSNorm(h.Epsilon).Mul(scale).Cast(p.DType).Reshape(x.Shape()...)
	}
}

func (h HyperConnections) split(x *tensor.Tensor) *tensor.Tensor {
	return x.Reshape(x.Dim(0), h.Streams, h.Hidden)
}
