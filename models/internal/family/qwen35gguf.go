package family

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file describes Qwen3.5 and its DeltaNet to llama.cpp.

// describeQwen35 describes the model, whose blocks have the given experts unless that is nil.
func (q *qwen35) describeQwen35(experts *layers.Experts) {
	d, rope := q.deltaNet, q.attention.RoPE
	if d.KeySize != d.ValueSize || q.AttentionBias {
		return // llama.cpp would not load the file
	}
	interval := cmp.Or(slices.Index(q.LayerTypes, fullAttention)+1, q.Layers+1)
	pairs := int32(len(rope.Unscaled)) //nolint:gosec // head_dim is bounded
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

// NeedsAllRows reports whether [GGUF.Convert] moves rows between the heads of m.
func (g *GGUF) NeedsAllRows(m *weights.Module) bool { return g.inDeltaNet(m) }

// convertDeltaNet is [GGUF.Convert] for a module of a DeltaNet.
func convertDeltaNet(d *layers.DeltaNet, m *weights.Module, w *tensor.Tensor) *tensor.Tensor {
	switch m.Leaf() {
	case "norm", "out_proj":
		return w
	case "A_log":
		return tileHeads(d, w.Exp().Neg())
	case "in_proj_qkv", "conv1d":
		values := 2 * d.KeyHeads * d.KeySize // the row at which they start
		return tensor.Concat(0, w.Slice(0, 0, values), tileHeads(d, w.Slice(0, values, w.Dim(0))))
	}
	return tileHeads(d, w)
}

// ConvertInputs returns a matrix whose columns are m's inputs, which is its weight or
// its LoRA pair's A, with those columns in llama.cpp's order.
func (g *GGUF) ConvertInputs(m *weights.Module, w *tensor.Tensor) *tensor.Tensor {
	if g.inDeltaNet(m) && m.Leaf() == "out_proj" {
		return tileHeads(g.deltaNet, w.T()).T()
	}
	return w
}

// tileHeads reorders the value heads along the first axis. In transformers each key head
// serves consecutive value heads. In llama.cpp, value head i has key head i mod KeyHeads.
func tileHeads(d *layers.DeltaNet, w *tensor.Tensor) *tensor.Tensor {
	return w.Reshape(d.KeyHeads, d.Heads/d.KeyHeads, -1).Transpose(0, 1).Reshape(w.Shape()...)
}
