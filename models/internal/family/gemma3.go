package family

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

func init() {
	// The larger checkpoints leave out even some of their sizes.
	const defaults = `{"pad_token_id": 0, "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
		"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true,
		"hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072, "query_pre_attn_scalar": 256,
		"sliding_window": 4096, "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4}`
	register("gemma3_text", defaults, gemma3Text)
	register("gemma3", defaults, gemma3)
}

// gemma3 builds the text model of the multimodal checkpoint.
func gemma3(a *Architecture) {
	a.useLLaVALayout("Gemma3ForCausalLM")
	outer := a.readTextConfig("gemma3_text")
	gemma3Text(a)
	a.EOS = append(a.EOS, outer.EOS...)
}

func gemma3Text(a *Architecture) {
	t := newTransformer(a)
	var shared gemma2Config
	var c struct {
		Pattern    int     `json:"sliding_window_pattern"`
		LocalTheta float64 `json:"rope_local_base_freq"`
		RoPE       struct {
			Full    pyjson.Fields `json:"full_attention"`
			Sliding pyjson.Fields `json:"sliding_attention"`
		} `json:"rope_parameters"`
	}
	a.read(&shared)
	a.read(&c)
	t.attention.QKNorm = &t.norm
	t.attention.RoPE = t.newRoPE(t.ropeConfig(c.RoPE.Full, t.RoPEScaling, t.RoPETheta))
	t.slidingRoPE = t.newRoPE(t.ropeConfig(c.RoPE.Sliding, nil, cmp.Or(c.LocalTheta, t.RoPETheta)))
	t.useWindows(func(block int) bool { return (block+1)%max(c.Pattern, 1) != 0 })
	g := shared.build(t, gemma3Blocks27B)
	a.MaxLength = t.Context // which includes the scaling already

	g.Architecture = "gemma3"
	if a.LogitCap != 0 {
		g.Keys = []Key{{"final_logit_softcapping", a.LogitCap}}
	}
	g.Keys = append(g.Keys, t.windowKeys(0)...)
	// Sliding blocks have a RoPE of their own, so their pattern matters from the second token on.
	if period := t.windowPeriod(); !t.slidesBy(period) && slices.Contains(t.windows, 0) {
		g.differs("llama.cpp's gemma3 needs a full-attention layer at the end of every %d, and this model's layer_types are irregular", period)
	}
	// Before 0.30, Ollama ran Gemma 3 on an engine of its own. That has a fixed pattern
	// of blocks, and sets the RoPE factor by their number.
	r := t.attention.RoPE
	if !t.slidesBy(6) || slices.Contains([]int{34, 48, 62}, a.Layers) && r.Factor != 8 || r.Type != "default" && r.Type != "linear" {
		g.NeedsNewOllama = "this Gemma-3's layer pattern or RoPE scaling"
	}
	t.describe(g)
}
