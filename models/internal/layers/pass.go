package layers

import (
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/tensor"
)

// A Pass is what all layers share in one forward pass. [Decoder.NewPass] completes it.
type Pass struct {
	DType   tensor.DType  // of activations, and of weights as matmuls see them
	Adapter *lora.Adapter // or nil
	// A Stack takes the place of Adapter where tokens have different adapters. Slots is then
	// each token's I32 slot in it, or 0 for no adapter.
	Stack *lora.Stack
	Slots *tensor.Tensor

	// These are I32, with an element for each token or one for all: the token's position
	// in its row, the row's length, and the interval of keys that causal attention sees.
	Positions, Lengths, Start, End *tensor.Tensor

	DropoutKeys *tensor.Tensor // of each token, or nil for no dropout
	Cache       *Cache         // holds the tokens before these, or is nil

	// The first Recompute blocks keep only their input for the backward pass, and the
	// first Offload of those keep it on the host. MLPTokens is the size of the chunks of
	// [Chunked], or 0 for no limit.
	Recompute, Offload, MLPTokens int

	MaxLength int // no row has more tokens, if this is not 0

	ids          *tensor.Tensor // that [Decoder.Embed] was given
	routers      *routerLoad    // or nil unless [Pass.CountRouting] was called
	residualType tensor.DType
	rotations    map[*RoPE]rotation
	starts       map[int]*tensor.Tensor // Start, under each size of sliding window
	perLayer     []*tensor.Tensor       // each block's input from a [PerLayerEmbedding]
}

// ForTokens returns the pass for some of p's tokens, which pick selects along the first
// axis. It suits only layers that treat each token by itself.
func (p Pass) ForTokens(pick func(*tensor.Tensor) *tensor.Tensor) *Pass {
	if p.DropoutKeys != nil {
		p.DropoutKeys = pick(p.DropoutKeys)
	}
	if p.Stack != nil {
		p.Slots = pick(p.Slots)
	}
	if p.routers != nil {
		p.routers = &routerLoad{counted: pick(p.routers.counted), sums: p.routers.sums}
	}
	return &p
}
