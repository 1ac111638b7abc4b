package family

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func parseSmall(t *testing.T, modelType, keys string) *Architecture {
	a, err := Parse([]byte(`{"model_type": "` + modelType + `", "vocab_size": 97, "hidden_size": 64, "intermediate_size": 96,
		"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, ` + keys + `}`))
	require.NoError(t, err)
	return a
}

func TestOnlySomeFamiliesReadUseSlidingWindow(t *testing.T) {
	slides := func(modelType, keys string) bool {
		a := parseSmall(t, modelType, `"sliding_window": 5, "max_window_layers": 0, "no_rope_layers": [0, 1], `+keys)
		return slices.ContainsFunc(a.States, func(s *layers.State) bool { return s.Window == 5 })
	}
	for modelType, reads := range map[string]bool{
		"qwen2": true, "qwen3": true, "qwen3_moe": true, "smollm3": true,
		"mistral": false, "ministral3": false, "phi3": false, "gemma2": false, "gemma3_text": false, "gemma4_text": false, "gpt_oss": false,
	} {
		require.True(t, slides(modelType, `"use_sliding_window": true`), modelType)
		require.Equal(t, !reads, slides(modelType, `"use_sliding_window": false`), modelType)
		require.Equal(t, !reads, slides(modelType, `"use_sliding_window": null`), modelType)
	}
	require.True(t, slides("smollm3", `"use_sliding_window": false, "layer_types": ["sliding_attention", "full_attention"]`))
}

func TestAliasesOfTheNumberOfExperts(t *testing.T) {
	for modelType, keys := range map[string]string{
		"gpt_oss":       `"num_experts": 6, "num_local_experts": 10`,
		"glm4_moe_lite": `"num_local_experts": 6, "n_routed_experts": 10`,
		"nemotron_h":    `"num_local_experts": 6, "hybrid_override_pattern": "*E"`,
	} {
		a := parseSmall(t, modelType, keys)
		i := slices.IndexFunc(a.All, func(m *weights.Module) bool { return m.Kind == weights.Experts })
		require.Equal(t, 6, a.All[i].Shape[0], modelType)
	}
}
