package layers

import (
	"math"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// PerLayerEmbedding describes Gemma 4's second embedding, which gives each block an
// input of Size elements for each token.
type PerLayerEmbedding struct {
	Vocabulary, Hidden, Size int
	Norm                     RMSNorm // whatever its Size
	Activation               Activation
}

// Wrap declares the table and its projection under root, once d is built. From then on
// d.Embed also leaves the blocks' inputs in the pass, where recomputed blocks find them
// without keeping or offloading a copy each.
func (e PerLayerEmbedding) Wrap(d *Decoder, root string) {
	s, width, embed := Scope{Block: -1, decoder: d}.In(root), len(d.Blocks)*e.Size, d.Embed
	table := Linear{s.In("embed_tokens_per_layer").module(weights.Embedding, false, e.Vocabulary, width)}
	table.Padding = d.Embedding.Padding
	projection := NewLinear(s.In("per_layer_model_projection"), e.Hidden, width, false)
	e.Norm.Size = e.Size
	norm := e.Norm.New(s.In("per_layer_projection_norm"))

	d.Embed = func(p *Pass, ids *tensor.Tensor) *tensor.Tensor {
		x := embed(p, ids)
		projected := projection.Forward(p, x).MulConst(1 / math.Sqrt(float64(e.Hidden)))
		normed := norm(p, projected.Reshape(x.Dim(0), -1, e.Size)).Reshape(x.Dim(0), width)
		embedded := table.Forward(p, ids).Mul(tensor.Full(p.DType, math.Sqrt(float64(e.Size))))
		p.perLayer = normed.Add(embedded).MulConst(1/math.Sqrt2).Split(1, e.Size)
		return x
	}
}

// New declares the branch of the block s that gates the block's input by the residual
// stream. It cannot be [Chunked].
func (e PerLayerEmbedding) New(s Scope) Layer {
	gate := NewLinear(s.In("per_layer_input_gate"), e.Hidden, e.Size, false)
	projection := NewLinear(s.In("per_layer_projection"), e.Size, e.Hidden, false)
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		return projection.Forward(p, e.Activation(gate.Forward(p, x)).Mul(p.perLayer[s.Block]))
	}
}

// NewScalar declares at s a stored factor on activations. It is a buffer in
// transformers, so it has no gradient.
func NewScalar(s Scope) Layer {
	m := s.module(weights.Parameter, false, 1)
	m.Init, m.Frozen = ones, true
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		return x.Mul(autograd.StopGradient(p.weight(m, x.DType())))
	}
}
