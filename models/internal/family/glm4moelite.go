package family

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

func init() {
	register("glm4_moe_lite", `{"max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "rope_interleave": true,
		"q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
		"moe_intermediate_size": 1536, "n_shared_experts": 1, "n_routed_experts": 64, "num_experts_per_tok": 4,
		"n_group": 1, "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1.8}`, glm4MoELite)
}

// The values of mlp_layer_types.
const denseMLP, sparseMLP = "dense", "sparse"

// sigmoidGating is a value of llama.cpp's expert_gating_func.
const sigmoidGating = 2

// glm4MoELite builds GLM-4.7-Flash, which has DeepSeek-V3's attention and experts.
func glm4MoELite(a *Architecture) {
	t := newTransformer(a)
	var c struct {
		Intermediate int      `json:"moe_intermediate_size"`
		Shared       int      `json:"n_shared_experts"`
		MLPTypes     []string `json:"mlp_layer_types"`
	}
	a.read(&c)
	a.checkSize("moe_intermediate_size", c.Intermediate, 1<<16)
	a.checkSize("n_shared_experts", c.Shared, 1<<8)
	if c.MLPTypes == nil {
		c.MLPTypes = append([]string{denseMLP}, slices.Repeat([]string{sparseMLP}, a.Layers-1)...)
	}
	if len(c.MLPTypes) != a.Layers || slices.ContainsFunc(c.MLPTypes, func(name string) bool { return name != denseMLP && name != sparseMLP }) {
		a.refuse("mlp_layer_types must say %q or %q for each of %d layers", denseMLP, sparseMLP, a.Layers)
	}
	a.kept = []string{fmt.Sprintf("model.layers.%d.", a.Layers)} // the block that predicts more tokens

	attention, router := t.latentAttention(), a.sigmoidRouter()
	experts := layers.Experts{
		Hidden: a.Hidden, Intermediate: c.Intermediate, SharedIntermediate: c.Shared * c.Intermediate,
		Count: router.Count, PerToken: router.PerToken, Activation: a.activation(),
	}
	newAttention := func(s layers.Scope) layers.Layer { return attention.New(s.In("self_attn")) }
	newExperts := func(s layers.Scope) layers.Layer { return experts.NewWithSigmoidRouter(s, router) }
	t.build(func(s layers.Scope) layers.Block {
		if c.MLPTypes[s.Block] == sparseMLP {
			return t.preNormBlockOf(s, newAttention, newExperts)
		}
		return t.preNormBlockOf(s, newAttention, t.newMLP)
	})

	dense := slices.Index(c.MLPTypes, sparseMLP)
	takenForLite := a.Layers == 26 || a.Layers == 27 // llama.cpp goes by the number of blocks, and then wants no latent of queries
	if dense < 0 || slices.Contains(c.MLPTypes[dense:], denseMLP) || attention.Bias || takenForLite && attention.QueryRank > 0 {
		return
	}
	g := GGUF{Architecture: "deepseek2", Keys: []Key{
		{"leading_dense_block_count", dense}, {"expert_feed_forward_length", c.Intermediate},
		{"expert_shared_count", c.Shared}, {"expert_gating_func", sigmoidGating},
	}}
	g.describeSigmoidRouter(router)
	t.describeWithLatents(g, attention)
}

// latentAttention reads and checks the keys of multi-head latent attention.
func (t *transformer) latentAttention() layers.LatentAttention {
	var c struct {
		QueryRank   *int `json:"q_lora_rank"`
		KVRank      int  `json:"kv_lora_rank"`
		PlainSize   int  `json:"qk_nope_head_dim"`
		RotatedSize int  `json:"qk_rope_head_dim"`
		ValueSize   int  `json:"v_head_dim"`
		Interleaved bool `json:"rope_interleave"`
	}
	t.read(&c)
	c.RotatedSize = pyjson.ValueOr(t.HeadSize, c.RotatedSize) // in transformers, head_dim is its other name
	t.checkSize("q_lora_rank", pyjson.ValueOr(c.QueryRank, 1), 1<<16)
	t.checkSize("kv_lora_rank", c.KVRank, 1<<16)
	t.checkSize("qk_nope_head_dim", c.PlainSize, 1<<11)
	t.checkSize("qk_rope_head_dim", c.RotatedSize, 1<<11)
	t.checkSize("v_head_dim", c.ValueSize, 1<<11)
	t.moreArithmetic = append(t.moreArithmetic, "qk_nope_head_dim", "qk_rope_head_dim", "rope_interleave")

	t.attention.HeadSize = c.RotatedSize
	rope := t.newRoPE(t.ropeConfig(t.RoPEParameters, t.RoPEScaling, t.RoPETheta))
	t.attention.RoPE = rope
	gain := 1.0 // YaRN's, on the whole score
	if rope.Type != "default" {
		gain += 0.1 * rope.MScaleAll * math.Log(max(rope.Factor, 1))
	}
	return layers.LatentAttention{
		Hidden: t.Hidden, Heads: t.Heads, QueryRank: pyjson.ValueOr(c.QueryRank, 0), KVRank: c.KVRank,
		PlainSize: c.PlainSize, RotatedSize: c.RotatedSize, ValueSize: c.ValueSize,
		Scale: gain * gain / math.Sqrt(float64(c.PlainSize+c.RotatedSize)), RoPE: rope, Interleaved: c.Interleaved, Bias: t.AttentionBias,
	}
}

// describeWithLatents is [transformer.describe] for a model with latent attention. llama.cpp
// caches the latent and the rotated end of the key as the key of one head, and the latent as its value.
func (t *transformer) describeWithLatents(g GGUF, l layers.LatentAttention) {
	g.latent, g.scaleIsKey = &l, true
	g.add(Key{"attention.q_lora_rank", l.QueryRank}, Key{"attention.kv_lora_rank", l.KVRank},
		Key{"attention.key_length_mla", l.PlainSize + l.RotatedSize}, Key{"attention.value_length_mla", l.ValueSize})
	g.nameBySuffix(mixtureNames)
	g.names = map[string]string{
		"q_a_proj": "attn_q_a", "q_b_proj": "attn_q_b", "kv_a_proj_with_mqa": "attn_kv_a_mqa", "kv_b_proj": "attn_kv_b",
	}
	g.IgnoredPairs = slices.AppendSeq([]string{"q_proj", "lm_head"}, maps.Keys(g.names))
	g.names["q_a_layernorm"], g.names["kv_a_layernorm"] = "attn_q_a_norm", "attn_kv_a_norm"
	if !l.Interleaved {
		g.differs("llama.cpp's %s would rotate neighbouring elements, although rope_interleave is false", g.Architecture)
	}
	if l.RoPE.Type != "default" {
		g.differs("llama.cpp's %s would scale the scores otherwise under %s RoPE scaling", g.Architecture, l.RoPE.Type)
	}
	t.describe(g)
	t.GGUF.set("attention.head_count_kv", 1)
	t.GGUF.set("attention.key_length", l.KVRank+l.RotatedSize)
	t.GGUF.set("attention.value_length", l.KVRank)
}
