package models

import (
	"cmp"
	"fmt"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/tensor"
)

// A Pass holds the choices of a forward pass. The zero value evaluates the base model.
type Pass struct {
	_ [0]func() // not comparable, so that it can gain any field

	// Adapter, if not nil, must have come from this model or one with the same modules.
	Adapter *Adapter
	// DropoutKey is an I32 scalar such as seed.Mix(step), or nil for no dropout.
	// A token's masks depend on it, the module, the row's number and the token's
	// position, and not on where in which batch the row lies.
	DropoutKey *tensor.Tensor
	// Recompute is how many blocks, from the first, keep nothing but their input
	// for the backward pass, which computes them again.
	Recompute int
	// Offload is how many of those, from the first, keep even that input in the
	// host's memory; see [autograd.Offload].
	Offload int
	// MLPTokens, if not 0, is the most tokens that go through an MLP at a time. The
	// backward pass computes each such chunk again. Mamba has no MLP.
	MLPTokens int
	// LossRows is [tensor.LossOptions.ChunkRows].
	LossRows int
	// MaxLength, if not 0, promises that no row has more tokens. Sparse attention can then
	// be plain attention, which is much faster, if that many are within its budget.
	MaxLength int
	// RouterLoad asks for [Outputs.RouterLoad].
	RouterLoad bool
}

// Outputs are a model's results for the targets of a [Batch], as tensors of a graph. They
// have as many elements as the bucket has targets. None holds the logits of all at once.
type Outputs struct {
	decoder     *layers.Decoder
	pass        *layers.Pass // for the tokens that predict the targets
	batch       *Batch
	hidden      *tensor.Tensor
	chunkRows   int
	temperature float64 // or 0 for 1
}

// Losses returns the cross-entropy of each of b's targets: F32, as many as the
// bucket has targets, with 0 for padding. It panics as [Model.Forward] does.
func (m *Model) Losses(b *Batch, p Pass) *tensor.Tensor { return m.Forward(b, p).losses() }

// Forward builds the graph of m on b, in which each row attends to itself alone. It
// panics, as a tensor op does, if p's adapter does not fit m.
func (m *Model) Forward(b *Batch, p Pass) *Outputs {
	if err := m.inner().CheckFit(p.Adapter.inner()); err != nil {
		panic(&tensor.ShapeError{Op: "Forward", Reason: err.Error()})
	}
	if p.MaxLength > 0 && b.longest > p.MaxLength {
		panic(&tensor.ShapeError{Op: "Forward", Reason: fmt.Sprintf("a row has %d tokens, and MaxLength is %d", b.longest, p.MaxLength)})
	}
	if b.backwards != nil && !m.SharesPrompts(cmp.Or(p.MaxLength, b.longest, b.bucket.Tokens)) {
		panic(&tensor.ShapeError{Op: "Forward", Reason: "the model cannot share the prompts of pairs"})
	}
	decoder := &m.inner().Architecture().Decoder
	start, end := b.visible()
	pass := decoder.NewPass(layers.Pass{
		DType: m.DType(), Adapter: p.Adapter.inner(), Recompute: p.Recompute, Offload: p.Offload, MLPTokens: p.MLPTokens,
		Positions: b.positions, Lengths: b.lengths, Start: start, End: end, MaxLength: p.MaxLength,
	})
	if p.DropoutKey != nil {
		pass.DropoutKeys = p.DropoutKey.Mix(b.numbers).Mix(b.positions)
	}
	if p.RouterLoad {
		pass.CountRouting(b.lengths.Greater(tensor.Full(tensor.I32, 1))) // a token of padding is a row of its own
	}
	x := decoder.Forward(pass, decoder.Embed(pass, b.ids))
	if !b.bucket.dense() {
		x, pass = x.Take(0, b.predictors), pass.ForTokens(func(t *tensor.Tensor) *tensor.Tensor { return t.Take(0, b.predictors) })
	}
	return &Outputs{decoder: decoder, pass: pass, batch: b, hidden: decoder.FinalNorm(pass, x), chunkRows: p.LossRows}
}

// Hidden returns the states from which the head predicts the targets, after the last norm.
// They are [targets, hidden] in the model's dtype. Those of padding mean nothing.
func (o *Outputs) Hidden() *tensor.Tensor { return o.hidden }

// RouterLoad returns how often each expert was chosen, and the sum of the probabilities that
// the routers gave it, over all blocks and all tokens of the batch's rows. Both are F32
// [experts]. They are nil without [Pass.RouterLoad], or if the model has no softmax router.
func (o *Outputs) RouterLoad() (choices, probabilities *tensor.Tensor) { return o.pass.RouterLoad() }

// LogProbs returns the log-probability of each target: F32, with 0 for padding. Its gradient
// costs the same whether or not a target's weight in the loss depends on the results.
func (o *Outputs) LogProbs() *tensor.Tensor { return o.losses().Neg() }

// WithTemperature returns the outputs that o would be if its logits were divided by t.
func (o *Outputs) WithTemperature(t float64) *Outputs {
	scaled := *o
	scaled.temperature = t * cmp.Or(o.temperature, 1)
	return &scaled
}

func (o *Outputs) losses() *tensor.Tensor {
	x, head := o.decoder.HeadOperands(o.pass, o.hidden)
	return x.LinearCrossEntropy(head, o.batch.labels, o.lossOptions()).Mul(o.batch.weights)
}

func (o *Outputs) lossOptions() tensor.LossOptions {
	return tensor.LossOptions{SoftCap: o.decoder.LogitCap, Temperature: o.temperature, ChunkRows: o.chunkRows}
}
