package family

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
)

func init() {
	register("qwen3_moe", `{"num_key_value_heads": 4, "use_sliding_window": false, "sliding_window": 4096, "max_position_embeddings": 32768,
		"intermediate_size": 6144, "decoder_sparse_step": 1, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}`, qwen3MoE)
}

func qwen3MoE(a *Architecture) {
	t := newTransformer(a)
	var c struct {
		Normalize  bool  `json:"norm_topk_prob"`
		SparseStep int   `json:"decoder_sparse_step"`
		Dense      []int `json:"mlp_only_layers"`
	}
	a.read(&c)
	a.checkSize("decoder_sparse_step", c.SparseStep, 1<<10)
	experts := t.experts(c.Normalize)
	t.attention.QKVBias, t.attention.OutBias, t.attention.QKNorm = t.AttentionBias, t.AttentionBias, &t.norm
	t.LayerTypes = nil // unlike in qwen3, all blocks slide or none does
	if t.UseWindow {
		t.useWindows(func(int) bool { return true })
	}
	dense := false
	t.build(func(s layers.Scope) layers.Block {
		if slices.Contains(c.Dense, s.Block) || (s.Block+1)%c.SparseStep != 0 {
			dense = true
			return t.preNormBlock(s)
		}
		return t.preNormBlockOf(s, t.newAttention, experts.New)
	})
	if dense || t.AttentionBias { // llama.cpp's qwen3moe has neither
		return
	}
	g := GGUF{Architecture: "qwen3moe", names: map[string]string{"gate": "ffn_gate_inp"}}
	g.describeExperts(experts)
	t.describe(g)
}
