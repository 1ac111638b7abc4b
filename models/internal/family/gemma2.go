package family

import (
	"cmp"
	"math"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

func init() {
	register("gemma2", `{"num_key_value_heads": 4, "pad_token_id": 0, "head_dim": 256, "tie_word_embeddings": true,
		"hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 8192, "query_pre_attn_scalar": 256,
		"sliding_window": 4096, "attn_logit_softcapping": 50, "final_logit_softcapping": 30}`, gemma2)
}

// gemma2Config holds the keys that Gemma 2 adds. Gemma 3 has them too, but ignores ScoreCap.
type gemma2Config struct {
	Activation  string   `json:"hidden_activation"`
	QueryScalar float64  `json:"query_pre_attn_scalar"`
	ScoreCap    *float64 `json:"attn_logit_softcapping"`
	LogitCap    *float64 `json:"final_logit_softcapping"`
}

const gemma2Blocks27B, gemma3Blocks27B = 46, 62

func gemma2(a *Architecture) {
	t := newTransformer(a)
	var c gemma2Config
	a.read(&c)
	t.attention.SoftCap = pyjson.ValueOr(c.ScoreCap, 0)
	t.useWindows(func(block int) bool { return block%2 == 0 })
	g := c.build(t, gemma2Blocks27B)

	const noCap = 1e9 // llama.cpp always applies both caps, so this stands for none
	g.Architecture, g.TiedOnly = "gemma2", true
	g.Keys = []Key{{"attn_logit_softcapping", cmp.Or(t.attention.SoftCap, noCap)}, {"final_logit_softcapping", cmp.Or(a.LogitCap, noCap)}}
	g.Keys = append(g.Keys, t.windowKeys(t.Context)...) // it also needs a window
	t.describe(g)
}

// build declares a decoder whose blocks have a norm before and after attention and the
// MLP. It returns the start of a GGUF description. blocks27B is the number of blocks by
// which llama.cpp knows the 27B model, whose scores it scales differently.
func (c gemma2Config) build(t *transformer, blocks27B int) GGUF {
	if c.QueryScalar <= 0 {
		t.refuse("query_pre_attn_scalar must be positive")
	}
	t.Activation, t.attention.Scale = c.Activation, 1/math.Sqrt(c.QueryScalar)
	t.LogitCap, t.OverflowsF16 = pyjson.ValueOr(c.LogitCap, 0), true
	buildGemma(t, func(s layers.Scope) layers.Block {
		norm := func(name string) layers.Layer { return t.norm.New(s.In(name + "_layernorm")) }
		return layers.NewBlock(
			layers.Residual(norm("input"), t.newAttention(s), norm("post_attention")),
			layers.Chunked(layers.Residual(norm("pre_feedforward"), t.mlp.New(s.In("mlp")), norm("post_feedforward"))))
	})
	g := GGUF{activations: tanhGELU, slides: true, names: map[string]string{
		"post_attention_layernorm": "post_attention_norm", "pre_feedforward_layernorm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm",
	}}
	if t.Layers == blocks27B {
		g.scoreSize = t.Hidden / t.Heads
	}
	return g
}
