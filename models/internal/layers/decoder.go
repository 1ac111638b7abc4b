package layers

import (
	"slices"
	"strconv"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A Decoder is a causal language model: an embedding, blocks, a norm and a head. Its
// methods start from embeddings, so the caller runs Embed first.
type Decoder struct {
	weights.Modules
	States []*State // of all its layers

	// A family may wrap Embed and FinalNorm, for instance to scale their results.
	Embed     Layer // takes ids
	Blocks    []Block
	FinalNorm Layer // comes before the head

	LogitCap      float64 // the soft cap on logits, or 0
	FP32Residual  bool    // the residual stream is fp32, whatever the dtype
	LargeResidual bool    // it can exceed fp16's range, so it is fp32 where the dtype is fp16

	attention []Attention // the settings of each attention layer
}

// A Layout gives the sizes of a decoder, and the paths of the modules around its blocks.
type Layout struct {
	Root, Embedding, Norm      string // the last two are relative to Root
	Vocabulary, Hidden, Blocks int
}

// Build declares d's modules. It calls block for each of Root.layers.0 and so on.
func (d *Decoder) Build(l Layout, newNorm func(Scope) Layer, block func(s Scope) Block) {
	top := Scope{Block: -1, decoder: d}
	root := top.In(l.Root)
	d.Embedding = root.In(l.Embedding).module(weights.Embedding, false, l.Vocabulary, l.Hidden)
	d.Embed = func(p *Pass, ids *tensor.Tensor) *tensor.Tensor {
		p.ids = ids
		return Linear{d.Embedding}.Forward(p, ids)
	}
	for i := range l.Blocks {
		s := root.In("layers").In(strconv.Itoa(i))
		s.Block = i
		d.Blocks = append(d.Blocks, block(s))
	}
	d.FinalNorm = newNorm(root.In(l.Norm))
	d.Head = NewLinear(top.In("lm_head"), l.Hidden, l.Vocabulary, false).Module
}

// ResidualType returns the dtype of the residual stream, given that of activations.
func (d *Decoder) ResidualType(dtype tensor.DType) tensor.DType {
	if d.FP32Residual || d.LargeResidual && dtype == tensor.F16 {
		return tensor.F32
	}
	return dtype
}

// NewPass adds to p the tensors that layers share. They are built here, once, so that
// no recomputed block owns them.
func (d *Decoder) NewPass(p Pass) *Pass {
	p.residualType, p.rotations, p.starts = d.ResidualType(p.DType), map[*RoPE]rotation{}, map[int]*tensor.Tensor{0: p.Start}
	for _, a := range d.attention {
		if _, ok := p.rotations[a.RoPE]; !ok && a.RoPE != nil {
			p.rotations[a.RoPE] = a.RoPE.at(p.Positions, p.Lengths, p.DType)
		}
		if p.starts[a.Window] == nil {
			p.starts[a.Window] = p.Start.Maximum(p.End.AddConst(float64(-a.Window)))
		}
	}
	return &p
}

// Forward returns the last block's output, given the embeddings of p's tokens.
func (d *Decoder) Forward(p *Pass, embeddings *tensor.Tensor) *tensor.Tensor {
	xs := []*tensor.Tensor{embeddings}
	for i, block := range d.Blocks {
		switch {
		case i >= p.Recompute:
			xs = block(p, xs)
		case i >= p.Offload:
			xs = p.recompute(autograd.RecomputeAll, p, block, xs)
		default:
			xs = p.recompute(autograd.OffloadAll, p, block, xs)
		}
	}
	return xs[0]
}

// Logits returns the F32 scores of the next token for rows of the last block's output.
func (d *Decoder) Logits(p *Pass, x *tensor.Tensor) *tensor.Tensor {
	return d.CapLogits(Linear{d.Head}.Forward(p, d.FinalNorm(p, x)).Cast(tensor.F32))
}

// CapLogits applies the soft cap, if there is one.
func (d *Decoder) CapLogits(logits *tensor.Tensor) *tensor.Tensor {
	if d.LogitCap == 0 {
		return logits
	}
	return logits.MulConst(1 / d.LogitCap).Tanh().MulConst(d.LogitCap)
}

// HeadOperands returns two matrices for which left·rightᵀ is the logits before their cap,
// given rows of FinalNorm's result. A fused loss multiplies them a chunk at a time.
func (d *Decoder) HeadOperands(p *Pass, hidden *tensor.Tensor) (left, right *tensor.Tensor) {
	return Linear{d.Head}.operands(p, hidden)
}

// InvalidatesCache reports whether a sequence that grows to the given length must be
// computed again from its start. That is where LongRoPE changes to its long factors.
func (d *Decoder) InvalidatesCache(length int) bool {
	return slices.ContainsFunc(d.attention, func(a Attention) bool {
		return a.RoPE != nil && a.RoPE.Type == "longrope" && length == a.RoPE.OriginalContext+1
	})
}

// RoPERegime returns a number that is equal for two lengths of a prompt if the tokens that
// they have in common get the same rotations. Only then can they share keys.
func (d *Decoder) RoPERegime(length int) (regime int) {
	for _, a := range d.attention {
		switch r := a.RoPE; {
		case r == nil:
		case r.Type == "dynamic" && length > r.Context:
			return length
		case r.Type == "longrope" && length > r.OriginalContext:
			regime = max(regime, r.OriginalContext)
		}
	}
	return regime
}

// Free releases the device memory of d's weights and tables.
func (d *Decoder) Free() {
	for _, v := range d.Vars() {
		v.Free()
	}
	for _, a := range d.attention {
		if a.RoPE != nil {
			a.RoPE.table.Free()
		}
	}
}

// IgnoresLayout reports whether, in rows of up to so many tokens, a token reaches the others only through
// its position and the interval of keys that it sees. Then tokens may lie in any order in a batch. That is
// not so with a recurrent state, a sliding window that leaves keys out, or RoPE that goes by a row's length.
func (d *Decoder) IgnoresLayout(longest int) bool {
	return !slices.ContainsFunc(d.States, func(s *State) bool { return !s.PerToken || s.Window != 0 && s.Window < longest }) &&
		!slices.ContainsFunc(d.attention, func(a Attention) bool {
			return a.Indexer != nil || a.Window != 0 && a.Window < longest || a.RoPE != nil && (a.RoPE.Type == "longrope" || a.RoPE.Type == "dynamic")
		})
}
