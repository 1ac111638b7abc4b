package engine_test

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/engine"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// smallPages has pages of four tokens, so that short texts cross pages, windows and steps.
var smallPages = engine.Options{MaxSequences: 4, PageSize: 4, StepTokens: 8, Share: true}

func newEngine(t *testing.T, dev *jit.Device, m *models.Model, o engine.Options) *engine.Engine {
	t.Helper()
	e, err := engine.New(t.Context(), dev, (*pretrained.Model)(m), o)
	require.NoError(t, err)
	t.Cleanup(e.Close)
	return e
}

func greedy(a *models.Adapter, prompt []int32, tokens int) engine.Request {
	config := pretrained.GenerationConfig{MaxTokens: tokens, RepetitionPenalty: 1.3, TopP: 1}
	return engine.Request{Prompt: prompt, Adapter: (*lora.Adapter)(a), LogProbs: true, GenerationConfig: config}
}

// An answer is the tokens of one request.
type answer struct {
	ids      []int32
	logProbs []float32
	shared   int
}

func (a *answer) add(token engine.Token) bool {
	a.ids, a.logProbs, a.shared = append(a.ids, token.ID), append(a.logProbs, token.LogProb), token.SharedTokens
	return true
}

func together(t *testing.T, e *engine.Engine, requests ...engine.Request) []answer {
	t.Helper()
	answers := make([]answer, len(requests))
	require.NoError(t, e.Generate(t.Context(), requests, func(token engine.Token) bool { return answers[token.Request].add(token) }))
	return answers
}

// requireAsAlone compares answers with those that the requests get one by one, with whole prompts and large pages.
func requireAsAlone(t *testing.T, dev *jit.Device, m *models.Model, requests []engine.Request, got []answer) {
	t.Helper()
	e := newEngine(t, dev, m, engine.Options{MaxSequences: 1, PageSize: 32, StepTokens: 32})
	for i, want := range together(t, e, requests...) {
		require.Equal(t, want.ids, got[i].ids, "request %d", i)
		require.InDeltaSlice(t, want.logProbs, got[i].logProbs, 1e-4, "request %d", i)
	}
}

// branching returns requests whose prompts are equal, or part within a page, at its end or at once.
func branching(adapters ...*models.Adapter) (requests []engine.Request) {
	stem := fixture.Row(14).IDs
	for i, prompt := range [][]int32{stem, stem, append(stem[:10:10], 5, 6, 7), stem[:8], {3}, fixture.Rows[0].IDs, stem} {
		requests = append(requests, greedy(adapters[i/2%len(adapters)], prompt, 18-i))
	}
	return requests
}

// Each of these has a kind of state or of RoPE that those before it lack. HEDDLE_SLOW adds all other cases.
var kindsOfCache = []string{"lora", "llama-dynamic", "phi3-longrope", "lora-gemma4", "lora-qwen3.5", "mamba"}

func TestABatchAnswersAsEachDoesAlone(t *testing.T) {
	cases, names := fixture.Cases(t), kindsOfCache
	if os.Getenv("HEDDLE_SLOW") != "" {
		names = slices.Sorted(maps.Keys(cases))
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			dev, o := fixture.OpenCPU(t), smallPages
			m, a := cases[name].Open(t)
			requests := branching(a, a, nil)
			// The budget holds the longest text alone, and four short ones, but not four that have grown.
			// Where all layers slide, a text is so small that it takes a floor to leave room for a shared prefix.
			o.MaxMemory = max(2*m.CacheBytes(36)+3*m.CacheBytes(1), 48*(m.CacheBytes(2)-m.CacheBytes(1)))
			e := newEngine(t, dev, m, o)
			got := together(t, e, requests...)
			requireAsAlone(t, dev, m, requests, got)
			assert.Equal(t, 12, got[1].shared)
			assert.LessOrEqual(t, e.Stats().Bytes, o.MaxMemory)
			if name == "lora" {
				assert.Positive(t, e.Stats().Preemptions)
			}
		})
	}
}

func TestQuantisedBatchesOnGPUs(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("simulates three cards; set HEDDLE_SLOW=1")
	}
	for target, quant := range map[string]string{"sm_61": "nf4", "sm_75": "int4", "sm_90": "int8"} {
		t.Run(target, func(t *testing.T) {
			sim, err := jit.Open("sim", jit.Options{Target: target})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, sim.Close()) })
			answers := func(dev *jit.Device) []answer {
				m, a := fixture.Cases(t)["lora-qwen3.5"].Open(t, fixture.Quant(quant))
				e := newEngine(t, dev, m, engine.Options{MaxSequences: 4, PageSize: 32, StepTokens: 64})
				return together(t, e, greedy(a, fixture.Row(31).IDs, 3), greedy(nil, fixture.Row(2).IDs, 3))
			}
			got := answers(sim)
			for i, want := range answers(fixture.OpenCPU(t)) {
				require.Equal(t, want.ids, got[i].ids)
				require.InDeltaSlice(t, want.logProbs, got[i].logProbs, 1e-4)
			}
		})
	}
}
