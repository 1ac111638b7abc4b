package engine

import (
	"context"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/tensor"
)

// fitWeights streams a model that is too large, before the first step. A step then takes as long
// for many sequences as for one, so a good share of the device is left to the cache.
func (l *loop) fitWeights(ctx context.Context) {
	const cacheShare = 0.25
	readsBase := func(s *sequence) bool { return !s.Adapter.IsFull() }
	if l.fit.Release == nil && slices.ContainsFunc(l.scheduler.candidates(), readsBase) {
		l.fit, _ = l.model.Fit(ctx, l.dev, cacheShare, l.compilePrefill) // an error would come from the first step too
	}
}

// weightBytes returns what the model takes on the device. An error would come from the first step too.
func (l *loop) weightBytes(ctx context.Context) int {
	var values []*tensor.Tensor
	for _, v := range l.model.Architecture().Vars() {
		values = append(values, v.Value())
	}
	p, err := l.dev.Compile(nil, values...)
	if err != nil {
		return 0
	}
	defer p.Close()
	bytes, _ := l.dev.Need(ctx, jit.Workload{Programs: []*jit.Program{p}})
	return bytes + l.fit.Workspace
}

// compilePrefill returns a program that needs as much memory as a short step, but no cache.
func (l *loop) compilePrefill() (*jit.Program, error) {
	d, tokens := &l.model.Architecture().Decoder, min(l.options.StepTokens, shortStep)
	ids, positions := tensor.Placeholder(tensor.I32, tokens), tensor.Arange(tokens)
	p := d.NewPass(layers.Pass{
		DType: l.model.Base().DType, Positions: positions, Lengths: tensor.Full(tensor.I32, float64(tokens), 1),
		Start: tensor.Zeros(tensor.I32, 1), End: positions.AddConst(1),
	})
	first := func(t *tensor.Tensor) *tensor.Tensor { return t.Slice(0, 0, 1) }
	return l.dev.Compile([]*tensor.Tensor{ids}, d.Logits(p.ForTokens(first), first(d.Forward(p, d.Embed(p, ids)))))
}
