package family

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
)

func init() {
	register("phi3", `{"rms_norm_eps": 1e-5, "pad_token_id": 32000, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096}`, phi3)
}

func phi3(a *Architecture) {
	t := newTransformer(a)
	c := t.ropeConfig(t.RoPEParameters, t.RoPEScaling, t.RoPETheta)
	if c.Type == "su" || c.Type == "yarn" { // what the first configs called LongRoPE
		c.Type = "longrope"
	}
	rope, err := layers.NewRoPE(c, t.attention.HeadSize) // which may rotate only a part of each head
	a.check(err)
	t.attention.RoPE, t.attention.Fused, t.mlp.Fused = rope, "qkv_proj", "gate_up_proj"
	t.useWindows(func(int) bool { return true })
	t.build(t.preNormBlock)
	t.describe(GGUF{
		Architecture: "phi3", ropeType: "longrope", squareAttention: true,
		Keys: []Key{{"attention.sliding_window", slices.Max(t.windows)}},
	})
}
