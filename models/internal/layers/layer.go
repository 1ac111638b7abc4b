// Package layers holds the layers from which package family builds decoders.
//
// A layer is made in a [Scope], where it declares its modules and the state that it
// keeps while decoding. What remains is a function, so layers compose as functions do.
package layers

import (
	"strings"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A Layer maps activations, [tokens, width], to others. It only builds a graph, and
// must build the same one if it is called again, as recomputation does.
type Layer func(p *Pass, x *tensor.Tensor) *tensor.Tensor

// A Block is the unit of recomputation. It takes and returns all the tensors that flow
// through the decoder. The first is the residual stream, and starts as the embeddings.
type Block func(p *Pass, xs []*tensor.Tensor) []*tensor.Tensor

// Sequential applies layers in order.
func Sequential(layers ...Layer) Layer {
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		for _, layer := range layers {
			x = layer(p, x)
		}
		return x
	}
}

// NewBlock returns a block that applies layers to the residual stream, which is all it takes.
func NewBlock(layers ...Layer) Block {
	return func(p *Pass, xs []*tensor.Tensor) []*tensor.Tensor {
		return []*tensor.Tensor{Sequential(layers...)(p, xs[0])}
	}
}

// Residual adds the result of a sequence of layers to their input.
func Residual(branch ...Layer) Layer {
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		x = x.Cast(p.residualType)
		return x.Add(Sequential(branch...)(p, x).Cast(p.residualType))
	}
}

// Chunked applies a layer to at most [Pass.MLPTokens] tokens at a time, and recomputes
// each chunk in the backward pass. The layer must treat each token by itself, as an MLP does.
func Chunked(layer Layer) Layer {
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		tokens, size := x.Dim(0), p.MLPTokens
		if size <= 0 || tokens <= size {
			return layer(p, x)
		}
		var results []*tensor.Tensor
		for start := 0; start < tokens; start += size {
			slice := func(t *tensor.Tensor) *tensor.Tensor { return t.Slice(0, start, min(start+size, tokens)) }
			results = append(results, p.recompute(autograd.RecomputeAll, p.ForTokens(slice), NewBlock(layer), []*tensor.Tensor{slice(x)})...)
		}
		return tensor.Concat(0, results...)
	}
}

// A Scope is a place in a decoder's tree of modules, such as model.layers.3.self_attn.
type Scope struct {
	Block   int // the index of the block that contains it, or -1
	decoder *Decoder
	path    string
}

// In returns the scope of a child.
func (s Scope) In(name string) Scope {
	s.path = strings.TrimPrefix(s.path+"."+name, ".")
	return s
}

// module declares the module at s, with the shape of its weight. The order of
// declarations is that of the model's Vars, and numbers the dropout masks.
func (s Scope) module(kind weights.Kind, biased bool, shape ...int) *weights.Module {
	m := &weights.Module{Path: s.path, Kind: kind, Block: s.Block, Index: len(s.decoder.All), Shape: shape, Biased: biased}
	s.decoder.All = append(s.decoder.All, m)
	return m
}

// state declares a tensor that the layer at s keeps while decoding.
func (s Scope) state(state State) *State {
	s.decoder.States = append(s.decoder.States, &state)
	return &state
}

func i32(v int) *tensor.Tensor { return tensor.Full(tensor.I32, float64(v)) }

// withAdjoint returns y, a linear function of x, with that function's transpose as its gradient rule.
func withAdjoint(y, x *tensor.Tensor, adjoint func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	return autograd.WithGradient(y, []*tensor.Tensor{x}, func(g *tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{adjoint(g)} })
}
