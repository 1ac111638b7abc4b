package family

import (
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/tensor"
)

// graniteDefaults are the keys, without braces, that all of Granite's config classes share.
const graniteDefaults = `"embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1`

func init() { register("granite", `{`+graniteDefaults+`}`, granite) }

func granite(a *Architecture) {
	t := newTransformer(a)
	t.mlp.Bias = t.MLPBias
	mlp := func(s layers.Scope) layers.Layer { return t.mlp.New(s.In("mlp")) }
	t.describe(buildGranite(t, t.newAttention, mlp))
}

// buildGranite builds a Llama with Granite's four factors. mixer and mlp declare those layers of a block.
func buildGranite(t *transformer, mixer, mlp func(block layers.Scope) layers.Layer) GGUF {
	var c struct {
		Embedding float64 `json:"embedding_multiplier"`
		Attention float64 `json:"attention_multiplier"`
		Residual  float64 `json:"residual_multiplier"`
		Logits    float64 `json:"logits_scaling"` // a divisor
	}
	t.read(&c)
	if min(c.Embedding, c.Attention, c.Residual, c.Logits) <= 0 {
		t.refuse("embedding_multiplier, attention_multiplier, residual_multiplier and logits_scaling must be positive")
	}
	t.moreArithmetic = append(t.moreArithmetic, "embedding_multiplier", "attention_multiplier", "residual_multiplier", "logits_scaling")

	times := func(factor float64) layers.Layer {
		return func(_ *layers.Pass, x *tensor.Tensor) *tensor.Tensor { return x.MulConst(factor) }
	}
	t.attention.QKVBias, t.attention.OutBias, t.attention.Scale = t.AttentionBias, t.AttentionBias, c.Attention
	t.build(func(s layers.Scope) layers.Block {
		return layers.NewBlock(
			layers.Residual(t.norm.New(s.In("input_layernorm")), mixer(s), times(c.Residual)),
			layers.Chunked(layers.Residual(t.norm.New(s.In("post_attention_layernorm")), mlp(s), times(c.Residual))))
	})
	t.Embed = layers.Sequential(t.Embed, times(c.Embedding))
	t.FinalNorm = layers.Sequential(t.FinalNorm, times(1/c.Logits)) // the head is linear
	return GGUF{Architecture: "granite", interleavedRoPE: true, scaleIsKey: true, Keys: []Key{
		{"embedding_scale", c.Embedding}, {"attention.scale", c.Attention}, {"residual_scale", c.Residual}, {"logit_scale", c.Logits},
	}}
}
