package family_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/tensor"
)

// parse returns the architecture of the small config with some changes, and without the absent keys.
func parse(t *testing.T, changes fixture.Object, absent ...string) *family.Architecture {
	config := fixture.Config(changes)
	for _, key := range absent {
		delete(config, key)
	}
	text, err := json.Marshal(config)
	require.NoError(t, err)
	a, err := family.Parse(text)
	require.NoError(t, err)
	return a
}

func TestPaddingRowsAreThoseOfTransformers(t *testing.T) {
	for modelType, want := range map[string]*int{
		"llama": nil, "qwen3": nil, "gemma": new(0), "gemma2": new(0), "gemma3_text": new(0), "gemma4_text": new(0), "lfm2": new(0),
		"ministral3": new(11), "phi3": new(32000), "smollm3": new(128004),
	} {
		a := parse(t, fixture.Object{"model_type": modelType, "vocab_size": 130000}, "pad_token_id")
		require.Equal(t, want, a.Embedding.Padding, modelType)
		for _, m := range a.All {
			if m.Leaf() == "embed_tokens_per_layer" {
				require.Equal(t, want, m.Padding)
			}
		}
	}
	for given, want := range map[string]*int{"7": new(7), "-1": new(99), "100": nil, "null": nil} {
		a := parse(t, fixture.Object{"model_type": "gemma", "vocab_size": 100, "pad_token_id": json.RawMessage(given)})
		require.Equal(t, want, a.Embedding.Padding, given)
	}
	for _, modelType := range []string{"mamba", "nemotron_h"} {
		require.Nil(t, parse(t, fixture.Object{"model_type": modelType, "pad_token_id": 7}).Embedding.Padding, modelType)
	}
}

func TestLookupsGiveThePaddingRowNoGradient(t *testing.T) {
	dev := fixture.OpenCPU(t)
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"pad_token_id": 7}))
	arch := fixture.Arch(m)
	for config, trained := range map[string]func(*lora.Adapter) *tensor.Var{
		`{"r": 2, "target_modules": ["embed_tokens"]}`: func(a *lora.Adapter) *tensor.Var { return a.Pair(arch.Embedding).A },
		`{"r": 2, "target_modules": ["v_proj"], "trainable_token_indices": [7, 8]}`: func(a *lora.Adapter) *tensor.Var {
			return a.TokenRows(arch.Embedding).Values
		},
		`{"r": 2, "target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"]}`: func(a *lora.Adapter) *tensor.Var {
			return a.Weight(arch.Embedding).Var
		},
	} {
		a := (*lora.Adapter)(fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, config)))
		gradient := func(ids ...int32) []float32 {
			rows := arch.Embed(&layers.Pass{DType: tensor.F32, Adapter: a}, tensor.FromSlice(ids))
			return fixture.Gradient(t, dev, rows, []*tensor.Var{trained(a)})
		}
		require.Zero(t, fixture.Norm(gradient(7, 7)), config)
		one, two := fixture.Norm(gradient(7, 8)), fixture.Norm(gradient(8, 8))
		require.Positive(t, one, config)
		require.InEpsilon(t, 2*one, two, 1e-6, config)
	}
}
