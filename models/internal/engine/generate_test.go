package engine_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/engine"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/tensor"
)

// uncachedLogProbs returns the log-probability of each token but the first, from one forward pass without a cache.
func uncachedLogProbs(t *testing.T, dev *jit.Device, m *models.Model, a *models.Adapter, ids []int32) []float32 {
	t.Helper()
	d, n := fixture.Arch(m), len(ids)-1
	p := d.NewPass(layers.Pass{
		DType: tensor.F32, Adapter: (*lora.Adapter)(a), Positions: tensor.Arange(n), Lengths: tensor.Full(tensor.I32, float64(n), 1),
		Start: tensor.Zeros(tensor.I32, 1), End: tensor.Arange(n).AddConst(1),
	})
	logits := d.Logits(p, d.Forward(p, d.Embed(p, tensor.FromSlice(ids[:n]))))
	return fixture.Values(t, dev, logits.LogSoftmax(1).Gather(1, tensor.FromSlice(ids[1:], n, 1)))
}

// The cache after a prompt of any length, and after steps, must give the logits of a forward pass without one.
func TestMambaStateFollowsTheTokens(t *testing.T) {
	for _, taps := range []int{1, 4} {
		dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"model_type": "mamba", "conv_kernel": taps}))
		o := m.DefaultGenerateOptions()
		o.MaxTokens, o.Stop, o.LogProbs = 3, nil, true
		for _, n := range []int{1, 2, 64, engine.ShortStep + 1} {
			ids := fixture.Row(n).IDs
			var got []float32
			for token, err := range m.Generate(t.Context(), dev, ids, o) {
				require.NoError(t, err)
				ids, got = append(ids, token.ID), append(got, token.LogProb)
			}
			require.InDeltaSlice(t, uncachedLogProbs(t, dev, m, nil, ids)[n-1:], got, 1e-5, "%d taps, %d tokens", taps, n)
		}
	}
}

// Sampling on Pascal is where other compilers abort.
func TestMambaSamplesAlikeOnPascal(t *testing.T) {
	sim, err := jit.Open("sim", jit.Options{Target: "sm_61"})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sim.Close()) })
	sample := func(dev *jit.Device) []int32 {
		m := fixture.Load(t, fixture.ModelFolder(t, fixture.MambaConfig))
		o := m.DefaultGenerateOptions()
		o.MaxTokens, o.Temperature, o.TopP, o.RepetitionPenalty = 6, 0.7, 0.9, 1.2
		ids, _ := fixture.Generated(t, dev, m, fixture.Rows[0].IDs, o)
		return ids
	}
	require.Equal(t, sample(fixture.OpenCPU(t)), sample(sim))
}

// Decoding, and a prompt of several chunks, must agree with a prompt of one.
func TestCacheAgreesWithAFreshPrompt(t *testing.T) {
	for _, name := range []string{"qwen2", "mamba"} {
		t.Run(name, func(t *testing.T) {
			checkCache(t, fixture.Load(t, fixture.ModelFolder(t, withLongContext(fixture.Cases(t)[name].Config))))
		})
	}
}

func withLongContext(config fixture.Object) fixture.Object {
	config["max_position_embeddings"] = 4096
	return config
}

func checkCache(t *testing.T, m *models.Model) {
	dev, o := fixture.OpenCPU(t), m.DefaultGenerateOptions()
	o.MaxTokens, o.Temperature = 24, 1
	prompt := fixture.Row(engine.ShortStep - 10).IDs
	want, _ := fixture.Generated(t, dev, m, prompt, o)
	o.MaxTokens = 8
	got, _ := fixture.Generated(t, dev, m, slices.Concat(prompt, want[:16]), o)
	require.Equal(t, want[16:], got)

	o.Seed++
	other, _ := fixture.Generated(t, dev, m, prompt, o)
	require.NotEqual(t, want[:8], other)
}

func TestDecodingKeepsOneProgram(t *testing.T) {
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, nil))
	o := m.DefaultGenerateOptions()
	o.MaxTokens, o.Temperature, o.TopP = 100, 0.7, 0.9
	var compiled []int
	for _, err := range m.Generate(t.Context(), dev, fixture.Rows[0].IDs, o) {
		require.NoError(t, err)
		compiled = append(compiled, dev.Stats().Compiled)
	}
	require.Len(t, compiled, 100)
	require.Equal(t, compiled[1], compiled[99])
}

func TestAStopTokenEndsTheText(t *testing.T) {
	want := fixture.Cases(t)["llama"].IDs[:4]
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"eos_token_id": []int32{2000, want[3]}}))
	o := m.DefaultGenerateOptions()
	o.RepetitionPenalty = 1.3
	ids, text := fixture.Generated(t, fixture.OpenCPU(t), m, fixture.Rows[0].IDs, o)
	require.Equal(t, want, ids)
	require.Equal(t, m.Tokenizer().Decode(want[:3]), text)
}

func TestGenerateReportsFaults(t *testing.T) {
	dev := fixture.OpenCPU(t)
	m := fixture.Load(t, fixture.ModelFolder(t, nil, func(w fixture.Tensors) { w["lm_head.weight"].Values[70] = float32(math.NaN()) }))
	failure := func(ctx context.Context, prompt []int32, topP float64) (last error) {
		o := m.DefaultGenerateOptions()
		o.TopP = topP
		for _, last = range m.Generate(ctx, dev, prompt, o) {
			require.Error(t, last)
		}
		return last
	}
	require.ErrorContains(t, failure(t.Context(), nil, 1), "no tokens")
	require.ErrorContains(t, failure(t.Context(), []int32{97}, 1), "vocabulary of 97")
	require.ErrorContains(t, failure(t.Context(), []int32{1}, 2), "top-p")
	require.ErrorContains(t, failure(t.Context(), []int32{1}, 1), "not finite")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, failure(ctx, []int32{1}, 1), context.Canceled)
}

func TestOneBaseServesManyAdapters(t *testing.T) {
	dev, m, cases := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, nil)), fixture.Cases(t)
	var wg sync.WaitGroup
	for _, name := range []string{"llama", "lora", "lora-ends", "lora-patterns"} {
		o, c := m.DefaultGenerateOptions(), cases[name]
		o.MaxTokens, o.RepetitionPenalty = len(c.IDs), 1.3
		if c.Adapter != nil {
			o.Adapter = fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, string(c.Adapter)))
		}
		wg.Go(func() {
			var ids []int32
			for token, err := range m.Generate(t.Context(), dev, fixture.Rows[0].IDs, o) {
				assert.NoError(t, err)
				ids = append(ids, token.ID)
			}
			assert.Equal(t, c.IDs, ids, name)
		})
	}
	wg.Wait()
}
