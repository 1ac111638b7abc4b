package engine_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/engine"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/tensor"
)

// mixed returns a request with the same prompt for each adapter.
func mixed(adapters ...*models.Adapter) (requests []engine.Request) {
	for _, a := range adapters {
		requests = append(requests, greedy(a, fixture.Rows[0].IDs, 8))
	}
	return requests
}

var oneBatch = engine.Options{MaxSequences: 64, PageSize: 4, StepTokens: 1024, Share: true}

func TestAdaptersOfAllKindsShareSteps(t *testing.T) {
	dev, cases, dir := fixture.OpenCPU(t), fixture.Cases(t), fixture.ModelFolder(t, nil)
	m, adapters := fixture.Load(t, dir), []*models.Adapter{nil}
	for _, config := range []string{
		string(cases["lora"].Adapter), string(cases["lora-patterns"].Adapter), string(cases["lora-ends"].Adapter), string(cases["lora-dora"].Adapter),
		`{"r": 9, "target_modules": ["q_proj"], "modules_to_save": ["lm_head", "embed_tokens"]}`,
	} {
		adapters = append(adapters, fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, config)))
	}
	grown, err := fixture.Load(t, dir, func(o *models.Options) { o.AddTokens = []string{"<a>", "<b>"} }).NewAdapter(models.DefaultAdapterOptions())
	require.NoError(t, err)
	requests := mixed(append(adapters, grown)...)
	added := int32(grown.Tokenizer().Len() - 1)
	require.GreaterOrEqual(t, int(added), m.Config().Vocabulary)
	requests[len(adapters)].Prompt = []int32{1, added, 2}

	e := newEngine(t, dev, m, oneBatch)
	got := together(t, e, requests...)
	require.NoError(t, e.Release(t.Context()))
	assert.Equal(t, 8, e.Stats().Steps, "a prefill, and a step for each later token")
	requireAsAlone(t, dev, m, requests, got)
	assert.InDeltaSlice(t, uncachedLogProbs(t, dev, m, adapters[4], slices.Concat(requests[4].Prompt, got[4].ids))[8:], got[4].logProbs, 1e-4, "DoRA")
	assert.Equal(t, got, together(t, e, requests...), "after Release")
	assert.Equal(t, 2, e.Stats().Programs)

	// With two at a time, a prompt is prefilled under one vocabulary and goes on under another.
	requests = []engine.Request{requests[0], requests[1], requests[len(adapters)]}
	requests[0].MaxTokens, requests[1].MaxTokens, requests[0].RepetitionPenalty = 20, 2, 100
	requireAsAlone(t, dev, m, requests, together(t, newEngine(t, dev, m, engine.Options{MaxSequences: 2, PageSize: 16, StepTokens: 16}), requests...))

	norms := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"target_modules": ["q_proj"], "modules_to_save": ["input_layernorm"]}`))
	adapters[5].Free() // which the stack reads
	requests = mixed(adapters[1], norms, nil)
	requireAsAlone(t, dev, m, requests, together(t, e, requests...))
	assert.ErrorContains(t, e.Generate(t.Context(), mixed(adapters[5]), func(engine.Token) bool { return true }), "freed")
}

func TestAdaptersOfExpertsShareSteps(t *testing.T) {
	dev := fixture.OpenCPU(t)
	m, a := fixture.Cases(t)["lora-experts"].Open(t)
	other := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"r": 3, "target_modules": ["v_proj"], "target_parameters": ["experts.down_proj"]}`))
	requests := mixed(a, other, nil)
	requireAsAlone(t, dev, m, requests, together(t, newEngine(t, dev, m, oneBatch), requests...))
}

// With a cache, latent attention applies kv_b_proj and its pair to the queries and the outputs.
func TestLatentAttentionAbsorbsEachAdapter(t *testing.T) {
	dev := fixture.OpenCPU(t)
	m, a := fixture.Cases(t)["lora-glm4-moe-lite"].Open(t)
	dora := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"r": 3, "use_dora": true, "target_modules": ["kv_b_proj"]}`))
	adapters := []*models.Adapter{a, dora, nil}
	requests := mixed(adapters...)
	for i, got := range together(t, newEngine(t, dev, m, oneBatch), requests...) {
		assert.InDeltaSlice(t, uncachedLogProbs(t, dev, m, adapters[i], slices.Concat(requests[i].Prompt, got.ids))[8:], got.logProbs, 1e-4, i)
	}
}

func TestMoreAdaptersThanSlots(t *testing.T) {
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"num_hidden_layers": 1}))
	var kinds [3]*models.Adapter
	var folders [3]string
	for i := range folders {
		folders[i] = fixture.AdapterFolder(t, m, `{"target_modules": ["v_proj"]}`, func(w fixture.Tensors) {
			for _, matrix := range w {
				matrix.Values[i] += 3
			}
		})
		kinds[i] = fixture.LoadAdapter(t, m, folders[i])
	}
	want, adapters := together(t, newEngine(t, dev, m, oneBatch), mixed(kinds[:]...)...), make([]*models.Adapter, 40)
	require.NotEqual(t, want[0].logProbs, want[1].logProbs)
	for i := range adapters {
		adapters[i] = fixture.LoadAdapter(t, m, folders[i%3])
	}
	for i, got := range together(t, newEngine(t, dev, m, oneBatch), mixed(adapters...)...) {
		require.InDeltaSlice(t, want[i%3].logProbs, got.logProbs, 1e-4, i)
	}
}

func TestABusyEngineForgetsAdapters(t *testing.T) {
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"num_hidden_layers": 1}))
	o := models.DefaultAdapterOptions()
	o.Rank, o.Modules = 1, []string{"v_proj"}
	requests := make([]engine.Request, 300)
	for i := range requests {
		a, err := m.NewAdapter(o)
		require.NoError(t, err)
		requests[i] = greedy(a, []int32{1}, 1)
	}
	e := newEngine(t, fixture.OpenCPU(t), m, oneBatch)
	require.NoError(t, e.Generate(t.Context(), requests, func(engine.Token) bool {
		assert.LessOrEqual(t, engine.RememberedAdapters(t, e), 256)
		return false
	}))
}

// An update must reach the stack, and no later prompt may find the pages of the old weights.
func TestAnUpdatedAdapterIsSeen(t *testing.T) {
	dev := fixture.OpenCPU(t)
	m, a := fixture.Cases(t)["lora"].Open(t)
	e, requests := newEngine(t, dev, m, oneBatch), mixed(a, nil)
	before := together(t, e, requests...)
	assert.Equal(t, 8, together(t, e, requests...)[0].shared)
	for _, v := range a.Vars() {
		require.NoError(t, dev.Run(t.Context(), v.Set(v.Value().MulConst(1.5))))
	}
	after := together(t, e, requests...)
	assert.Equal(t, []int{0, 8}, []int{after[0].shared, after[1].shared})
	assert.NotEqual(t, before[0].logProbs, after[0].logProbs)
	requireAsAlone(t, dev, m, requests, after)
}

func TestABrokenAdapterHarmsNoOther(t *testing.T) {
	for message, breakIt := range map[string]func(v *tensor.Var){
		"not finite": func(v *tensor.Var) {
			if strings.Contains(v.Name(), "lora_B") {
				v.Reset(tensor.Full(tensor.F32, math.NaN(), v.Value().Shape()...))
			}
		},
		"another device": func(v *tensor.Var) { require.NoError(t, fixture.OpenCPU(t).Run(t.Context(), v.Value())) },
	} {
		dev := fixture.OpenCPU(t)
		m, a := fixture.Cases(t)["lora"].Open(t)
		broken := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"target_modules": ["v_proj"]}`))
		for _, v := range broken.Vars() {
			breakIt(v)
		}
		e, requests := newEngine(t, dev, m, oneBatch), mixed(a, nil)
		requests[0].MaxTokens, requests[1].MaxTokens = 20, 20
		var failure error
		got := make([]answer, 2)
		require.NoError(t, e.Generate(t.Context(), requests, func(token engine.Token) bool {
			if failure == nil {
				failure = e.Generate(t.Context(), mixed(broken), func(engine.Token) bool { return true })
			}
			return got[token.Request].add(token)
		}))
		require.ErrorContains(t, failure, message)
		requireAsAlone(t, dev, m, requests, got)
	}
}
