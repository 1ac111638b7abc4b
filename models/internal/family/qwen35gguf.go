package family

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// This file describes Qwen3.5 and its DeltaNet to llama.cpp.

// describeQwen35 describes the model, whose blocks have the given experts unless that is nil.
func (q *qwen35) describeQwen35(experts *layers.Experts) {
	d, rope := q.deltaNet, q.attention.RoPE
	if d.KeySize != d.ValueSize || q.AttentionBias {
		return // llama.cpp would not load the file
	}
	interval := cmp.Or(slices.Index(q.LayerTypes, fullAttention)+1, q.Layers+1)
	pairs := int32(len(rope.Unscaled))
	g := GGUF{Architecture: "qwen35", deltaNet: &d, names: map[string]string{"post_attention_layernorm": "post_attention_norm"}, Keys: []Key{
		{"ssm.conv_kernel", d.ConvKernel}, {"ssm.inner_size", d.Heads * d.ValueSize}, {"ssm.state_size", d.KeySize},
		{"ssm.time_step_rank", d.Heads}, {"ssm.group_count", d.KeyHeads}, {"full_attention_interval", interval},
		// The pairs take turns among time, height and width, which in a text are all the position.
		{"rope.dimension_sections", []int32{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0}},
	}}
	if !slices.Equal(q.LayerTypes, qwen35LayerTypes(q.Layers, interval)) {
		g.differs("llama.cpp's qwen35 needs a full-attention layer at the end of every %d, and this model's layer_types are irregular", interval)
	}
	if rope.Type == "yarn" && math.Abs(rope.Gain-1-0.1*math.Log(rope.Factor)) > 1e-9 {
		g.differs("llama.cpp would use YaRN's default attention_factor")
	}
	if experts == nil {
		q.describe(g)
		return
	}
	g.Architecture = "qwen35moe"
	g.describeExperts(*experts)
	g.add(Key{"expert_shared_feed_forward_length", experts.SharedIntermediate})
	g.nameBySuffix(mixtureNames)
	g.Shapes = map[*weights.Module][]int{}
	for _, m := range q.All {
		if m.Leaf() == "shared_expert_gate" {
			g.Shapes[m] = []int{q.Hidden}
		}
	}
	g.IgnoredPairs = []string{"shared_expert_gate"}
	q.describe(g)
}

// deltaNetNames is tensorNames for the modules of a DeltaNet.
var deltaNetNames = map[string]string{
	"in_proj_qkv": "attn_qkv", "in_proj_z": "attn_gate", "in_proj_b": "ssm_beta", "in_proj_a": "ssm_alpha",
	"conv1d": "ssm_conv1d", "A_log": "ssm_a", "dt_bias": "ssm_dt.bias", "norm": "ssm_norm", "out_proj": "ssm_out",
}

func (g *GGUF) inDeltaNet(m *weights.Module) bool {
	return g.deltaNet != nil && strings.HasSuffix(m.Path, ".linear_attn."+m.Leaf())
}

// NeedsAllRows reports whether [GGUF.Conversion] moves rows between the heads of m.
func (g *GGUF) NeedsAllRows(m *weights.Module) bool { return g.inDeltaNet(m) }

// deltaNetConversion is [GGUF.Conversion] for a module of a DeltaNet. It reorders the value heads. In
// transformers each key head serves consecutive ones, and in llama.cpp value head i has key head i mod KeyHeads.
func deltaNetConversion(d *layers.DeltaNet, m *weights.Module) weights.Conversion {
	tiled := func(start, end int) weights.Swap {
		return weights.Swap{Start: start, A: d.KeyHeads, B: d.Heads / d.KeyHeads, Run: (end - start) / d.Heads}
	}
	switch m.Leaf() {
	case "norm":
		return weights.Conversion{}
	case "out_proj":
		return weights.Conversion{Inputs: tiled(0, m.Shape[1])}
	case "in_proj_qkv", "conv1d": // whose values follow the queries and the keys
		return weights.Conversion{Outputs: tiled(2*d.KeyHeads*d.KeySize, m.Shape[0])}
	}
	return weights.Conversion{Outputs: tiled(0, m.Shape[0]), NegExp: m.Leaf() == "A_log"}
}
