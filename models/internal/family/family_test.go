package family_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

func TestConfigIsRefusedByName(t *testing.T) {
	for want, changes := range map[string]fixture.Object{
		`"gpt2" is not supported`:        {"model_type": "gpt2", "hidden_size": "wide"},
		"model_type is missing":          {"model_type": nil},
		"text_config is missing":         {"model_type": "gemma3"},
		`"spiral"`:                       {"rope_parameters": fixture.Object{"rope_type": "spiral"}},
		`"mish"`:                         {"hidden_act": "mish"},
		`"aqlm"`:                         {"quantization_config": fixture.Object{"quant_method": "aqlm"}},
		`"chunked_attention"`:            {"layer_types": []string{"chunked_attention", "full_attention"}},
		"layer_types has 1":              {"layer_types": []string{"full_attention"}},
		"partial_rotary_factor":          {"partial_rotary_factor": 0.5},
		"use_bidirectional_attention":    {"model_type": "gemma3_text", "use_bidirectional_attention": true},
		"needs a positive factor":        {"rope_scaling": fixture.Object{"type": "linear"}},
		"long_factor must have 8":        {"rope_scaling": fixture.Object{"type": "longrope", "factor": 2}},
		"RoPE parameters give":           {"rope_theta": -1},
		"num_hidden_layers is 1000000":   {"num_hidden_layers": 1000000},
		"num_attention_heads is 0":       {"num_attention_heads": 0},
		"does not divide":                {"num_key_value_heads": 3},
		"hidden_size cannot be":          {"hidden_size": "wide"},
		"sliding_window is 0":            {"model_type": "mistral", "sliding_window": 0},
		"logits_scaling must be":         {"model_type": "granite", "logits_scaling": 0},
		"mamba_d_head is 15":             {"model_type": "granitemoehybrid", "mamba_n_heads": 3, "mamba_d_head": 5},
		"time_step_limit must":           {"model_type": "granitemoehybrid", "time_step_limit": []float64{2, 1}},
		"time_step_limit has":            {"model_type": "nemotron_h", "time_step_limit": []any{0, "x"}},
		"only M, E, * and -":             {"model_type": "nemotron_h", "hybrid_override_pattern": "MXM"},
		"Mamba-2 groups (3)":             {"model_type": "nemotron_h", "n_groups": 3},
		"conv_L_cache is 0":              {"model_type": "lfm2", "conv_L_cache": 0},
		"no_rope_layers has 1":           {"model_type": "smollm3", "no_rope_layers": []int{1}},
		"no_rope_layer_interval is 0":    {"model_type": "smollm3", "no_rope_layer_interval": 0},
		"llama_4_scaling_beta must":      {"model_type": "ministral3", "rope_parameters": fixture.Object{"llama_4_scaling_beta": "x"}},
		"swiglu_limit must":              {"model_type": "gpt_oss", "swiglu_limit": 0},
		"mlp_layer_types must":           {"model_type": "glm4_moe_lite", "mlp_layer_types": []string{"dense"}},
		"does not divide indexer_budget": {"model_type": "qwen4_text", "indexer_budget": 7},
		"indexer_head_dim is only":       {"model_type": "qwen4_text", "indexer_head_dim": 16},
		"needs an eos_token_id":          {"model_type": "qwen4_moe_text", "ple_layer_ids": []int{1}},
		`"llama" is not supported in`:    {"model_type": "mistral3", "text_config": fixture.Object{"model_type": "llama"}},
	} {
		_, err := models.Load(t.Context(), fixture.Folder(t, weights.JSONFile(weights.ConfigName, fixture.Config(changes))), fixture.Options())
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, weights.ConfigName)
	}
	deep := strings.Repeat("[", pyjson.MaxDepth+1) + strings.Repeat("]", pyjson.MaxDepth+1)
	_, err := models.Load(t.Context(), fixture.Folder(t, weights.TextFile(weights.ConfigName, deep)), fixture.Options())
	require.ErrorContains(t, err, "200 levels")
}

func TestClass(t *testing.T) {
	text := fixture.Config(fixture.Object{"model_type": "qwen3_5_text"})
	for want, changes := range map[string]fixture.Object{
		"LlamaForCausalLM":            {"architectures": []string{"LlamaForCausalLM"}},
		"AutoModelForCausalLM":        {"architectures": []string{"os; evil()"}},
		"AutoModelForImageTextToText": {"model_type": "qwen3_5", "text_config": text},
	} {
		config, err := json.Marshal(fixture.Config(changes))
		require.NoError(t, err)
		a, err := family.Parse(config)
		require.NoError(t, err)
		require.Equal(t, want, a.Class())
	}
}

func TestNullDiffersFromAbsent(t *testing.T) {
	context := func(config string) int {
		a, err := family.Parse([]byte(`{"model_type": "mistral", "vocab_size": 8, "hidden_size": 32, "intermediate_size": 8,
			"num_hidden_layers": 1, "num_attention_heads": 8, "head_dim": null` + config + `}`))
		require.NoError(t, err)
		require.Equal(t, 4, a.GGUF.HeadSize)
		return a.GGUF.ExactContext // which a sliding window limits
	}
	require.Equal(t, 4096, context(""))
	require.Equal(t, 131072, context(`, "sliding_window": null`))
}

func FuzzConfig(f *testing.F) {
	for _, c := range fixture.Cases(f) {
		var text strings.Builder
		require.NoError(f, weights.JSONFile("", fixture.Config(c.Config)).Write(&text))
		f.Add(text.String())
	}
	f.Add(`{"d_model": 768, "n_layer": 24, "vocab_size": 50277, "ssm_cfg": {"d_state": 16, "dt_rank": "auto"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		a, err := family.Parse([]byte(text))
		if err != nil {
			return
		}
		require.Positive(t, a.Parameters())
		require.Len(t, a.Blocks, a.Layers)
	})
}

func TestCheckpointVariants(t *testing.T) {
	cases, dev := fixture.Cases(t), fixture.OpenCPU(t)
	check := func(name, dir string) {
		t.Helper()
		require.InEpsilonSlice(t, cases[name].Losses, fixture.RowLosses(t, dev, fixture.Load(t, dir), models.Pass{}, fixture.Pack(fixture.Rows)), 1e-5)
	}
	const embedding, head = "model.embed_tokens.weight", "lm_head.weight"
	check("llama", fixture.ModelFolder(t, fixture.Object{"tie_word_embeddings": true}, func(w fixture.Tensors) {
		w[head] = fixture.NamedTensor(head, w[embedding].Shape, 1)
		w["model.layers.0.self_attn.rotary_emb.inv_freq"] = fixture.NamedTensor("", []int{8}, 1)
	}))
	check("qwen3", fixture.ModelFolder(t, cases["qwen3"].Config, func(w fixture.Tensors) {
		w[head] = w[embedding]
		delete(w, embedding)
	}))

	text := fixture.Config(cases["gemma3-old-spelling"].Config)
	nested := fixture.Tensors{"vision_tower.vision_model.post_layernorm.weight": fixture.NamedTensor("", []int{4}, 1)}
	for name, w := range fixture.WeightsFor(t, text) {
		nested["language_model."+name] = w
	}
	check("gemma3-old-spelling", fixture.Folder(t, weights.JSONFile(weights.ConfigName, fixture.Object{"model_type": "gemma3", "text_config": text}), nested.File(weights.SafetensorsName)))
}

// TestAgainstTransformers covers every family, kind of RoPE and option of PEFT.
func TestAgainstTransformers(t *testing.T) {
	for name, c := range fixture.Cases(t) {
		t.Run(name, func(t *testing.T) {
			dev := fixture.OpenCPU(t)
			m, a := c.Open(t)
			pass, batch := models.Pass{Adapter: a}, fixture.Pack(fixture.Rows)
			require.InEpsilonSlice(t, c.Losses, fixture.RowLosses(t, dev, m, pass, batch), 1e-5)

			trained := m.Vars()
			if a != nil {
				trained = a.Vars()
			}
			require.InEpsilon(t, c.GradNorm, fixture.Norm(fixture.Gradient(t, dev, m.Losses(batch, pass), trained)), 1e-4)

			o := m.DefaultGenerateOptions()
			o.Adapter, o.MaxTokens, o.RepetitionPenalty = a, len(c.IDs), 1.3
			ids, _ := fixture.Generated(t, dev, m, fixture.Rows[0].IDs, o)
			require.Equal(t, c.IDs, ids)
		})
	}
}

func TestHalfPrecision(t *testing.T) {
	cases := fixture.Cases(t)
	for _, dtype := range []tensor.DType{tensor.BF16, tensor.F16} {
		for _, name := range []string{"lora-ends", "gemma2"} {
			m, a := cases[name].Open(t, func(o *models.Options) { o.DType = dtype })
			got := fixture.RowLosses(t, fixture.OpenCPU(t), m, models.Pass{Adapter: a}, fixture.Pack(fixture.Rows))
			require.InEpsilonSlice(t, cases[name].Losses, got, 1e-2, "%s in %v", name, dtype)
		}
	}
}

func TestRoPEScalingExtendsTheContext(t *testing.T) {
	for want, scaling := range map[int]fixture.Object{
		128: {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 16},
		192: {"rope_type": "yarn", "factor": 3, "original_max_position_embeddings": 64},
		256: {"rope_type": "linear", "factor": 2},
		512: {"rope_type": "dynamic", "factor": 4},
	} {
		config, err := models.Inspect(t.Context(), fixture.Folder(t, weights.JSONFile(weights.ConfigName, fixture.Config(fixture.Object{"rope_scaling": scaling}))), models.DefaultOptions())
		require.NoError(t, err)
		require.Equal(t, want, config.Context)
	}
}
