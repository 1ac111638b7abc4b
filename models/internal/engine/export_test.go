package engine

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/tensor"
)

// These are for the tests of package engine_test.

const ShortStep = shortStep

// sampling returns a step with a row for each config, which samples at a position after a
// prompt, and a sampler that is ready for it.
func sampling(t *testing.T, dev *jit.Device, configs []pretrained.GenerationConfig, prompt []int32, made, vocabulary int) (*sampler, *feed) {
	s, st := newSampler(len(configs)+1, vocabulary), &step{length: len(prompt) + 1}
	for i, o := range configs {
		r := &request{Request: Request{GenerationConfig: o}, key: int32(o.Seed)}
		seq := &sequence{request: r, tenant: &tenant{vocabulary: vocabulary}, ids: append(prompt, make([]int32, made)...), prompt: len(prompt), lane: int32(i + 1)}
		s.features.add(r)
		st.rows = append(st.rows, row{sequence: seq, start: len(prompt) + made, samples: true})
	}
	require.NoError(t, s.prepare(t.Context(), dev, st))
	st.length = 1
	return s, newFeed(st, nil)
}

// Sample returns the token that each config draws from the same logits, after a prompt and so many more tokens.
func Sample(t *testing.T, dev *jit.Device, logits []float32, prompt []int32, made int, configs ...pretrained.GenerationConfig) []int32 {
	s, f := sampling(t, dev, configs, prompt, made, len(logits))
	outputs, _ := s.sample(tensor.FromSlice(logits).Expand(f.rows, len(logits)), f.lanes, f.starts, f.settings)
	require.NoError(t, dev.Run(t.Context(), outputs[0]))
	ids, err := tensor.ToSlice[int32](outputs[0])
	require.NoError(t, err)
	return ids[:len(configs)]
}

// Probabilities returns the unnormalised probabilities under the first config, in a batch with the others.
func Probabilities(t *testing.T, dev *jit.Device, logits []float32, configs ...pretrained.GenerationConfig) *tensor.Tensor {
	s, f := sampling(t, dev, configs, []int32{0}, 0, len(logits))
	return probabilities(tensor.FromSlice(logits).Expand(f.rows, len(logits)), s.features.cutoff, f.settings).Slice(0, 0, 1)
}

// RememberedAdapters returns the number of an engine's tenants.
func RememberedAdapters(t *testing.T, e *Engine) (n int) {
	t.Helper()
	require.NoError(t, e.await(t.Context(), func() { n = len(e.loop.tenants.all) }))
	return n
}
