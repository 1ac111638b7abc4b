package family

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

func init() {
	register("gpt_oss", `{"head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128, "max_position_embeddings": 131072,
		"rms_norm_eps": 1e-5, "rope_theta": 150000, "attention_bias": true,
		"num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7}`, gptOSS)
}

// gptOSSRoPE applies if config.json describes no RoPE.
const gptOSSRoPE = `{"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}`

func gptOSS(a *Architecture) {
	t := newTransformer(a)
	var c struct {
		Count    int     `json:"num_local_experts"`
		Alias    *int    `json:"num_experts"` // which wins, as in transformers' attribute_map
		PerToken int     `json:"num_experts_per_tok"`
		Alpha    float64 `json:"swiglu_alpha"`
		Limit    float64 `json:"swiglu_limit"`
	}
	a.read(&c)
	c.Count = pyjson.ValueOr(c.Alias, c.Count)
	a.checkSize("num_local_experts", c.Count, maxExperts)
	a.checkSize("num_experts_per_tok", c.PerToken, c.Count)
	a.checkSize("intermediate_size", a.Intermediate, 1<<20)
	if c.Limit <= 0 {
		a.refuse("swiglu_limit must be positive")
	}
	if t.RoPEParameters == nil && t.RoPEScaling == nil {
		a.check(pyjson.Unmarshal([]byte(gptOSSRoPE), &t.RoPEParameters))
	}
	a.moreArithmetic = []string{"num_experts_per_tok", "swiglu_alpha", "swiglu_limit"}
	a.Activation = "silu" // hidden_act has no effect

	experts := layers.Experts{Hidden: a.Hidden, Intermediate: a.Intermediate, Count: c.Count, PerToken: c.PerToken, Normalize: true}
	t.norm.FP32Scale, a.LargeResidual = true, true
	t.attention.QKVBias, t.attention.OutBias, t.attention.Sinks = t.AttentionBias, t.AttentionBias, true
	t.useWindows(func(block int) bool { return block%2 == 0 })
	newExperts := func(s layers.Scope) layers.Layer { return experts.NewClamped(s, c.Alpha, c.Limit) }
	t.build(func(s layers.Scope) layers.Block { return t.preNormBlockOf(s, t.newAttention, newExperts) })
	if !t.AttentionBias || a.TieEmbeddings || slices.Max(t.windows) == 0 { // llama.cpp would not load the file
		return
	}
	g := GGUF{Architecture: "gpt-oss", slides: true, untruncatedYaRN: true, Keys: t.windowKeys(0), names: map[string]string{
		"post_attention_layernorm": "post_attention_norm", "sinks": "attn_sinks.weight", "router": "ffn_gate_inp",
	}}
	g.describeExperts(experts)
	if c.Alpha != 1.702 || c.Limit != 7 {
		g.differs("llama.cpp would use a swiglu_alpha of 1.702 and a swiglu_limit of 7")
	}
	t.describe(g)
}
