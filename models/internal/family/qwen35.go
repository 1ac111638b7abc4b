package family

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// qwen35Defaults are those that the dense model and the mixture of experts share.
const qwen35Defaults = `"vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16, "head_dim": 256,
	"max_position_embeddings": 32768, "partial_rotary_factor": 0.25, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
	"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32`

func init() {
	const defaults = `{"hidden_size": 4096, "num_hidden_layers": 32, "num_key_value_heads": 4, ` + qwen35Defaults + `}`
	register("qwen3_5_text", defaults, qwen35Text)
	register("qwen3_5", defaults, qwen35Multimodal("Qwen3_5ForCausalLM", qwen35Text))
}

// qwen35Multimodal returns the family of a multimodal checkpoint, given that of its text model.
func qwen35Multimodal(textClass string, buildText func(*Architecture)) func(*Architecture) {
	return func(a *Architecture) {
		outer := a.readEitherClass(textClass, "")
		buildText(a)
		a.EOS, a.TieEmbeddings = append(a.EOS, outer.EOS...), a.TieEmbeddings || outer.Tied
	}
}

func qwen35Text(a *Architecture) {
	q := newQwen35(a)
	q.buildWith(q.newMLP)
	q.describeQwen35(nil)
}

// A qwen35 is a transformer in which most blocks have a DeltaNet in place of attention.
type qwen35 struct {
	*transformer
	deltaNet layers.DeltaNet
}

func newQwen35(a *Architecture, moreLayerTypes ...string) *qwen35 {
	t := newTransformer(a, append(moreLayerTypes, linearAttention)...)
	var c struct {
		Interval   int `json:"full_attention_interval"`
		ConvKernel int `json:"linear_conv_kernel_dim"`
		KeySize    int `json:"linear_key_head_dim"`
		ValueSize  int `json:"linear_value_head_dim"`
		KeyHeads   int `json:"linear_num_key_heads"`
		Heads      int `json:"linear_num_value_heads"`
	}
	a.read(&c)
	a.checkSize("linear_conv_kernel_dim", c.ConvKernel, 64)
	a.checkSize("linear_key_head_dim", c.KeySize, 1<<10)
	a.checkSize("linear_value_head_dim", c.ValueSize, 1<<10)
	a.checkSize("linear_num_value_heads", c.Heads, 1<<12)
	a.checkSize("linear_num_key_heads", c.KeyHeads, c.Heads)
	if c.Heads%c.KeyHeads != 0 {
		a.refuse("linear_num_key_heads (%d) does not divide linear_num_value_heads (%d)", c.KeyHeads, c.Heads)
	}
	if slices.Contains(t.LayerTypes, slidingAttention) {
		a.refuse("the layer type %q is not supported on %s", slidingAttention, a.Type)
	}
	if t.LayerTypes == nil {
		a.checkSize("full_attention_interval", c.Interval, weights.MaxSize)
		t.LayerTypes = qwen35LayerTypes(a.Layers, c.Interval)
	}
	a.moreArithmetic = append(a.moreArithmetic, "linear_key_head_dim", "linear_num_key_heads")
	a.acceptEitherRoot()
	a.kept = []string{"model.visual.", "mtp."} // the vision tower, and the block that predicts more tokens

	rope, err := layers.NewRoPE(t.ropeConfig(t.RoPEParameters, t.RoPEScaling, t.RoPETheta), t.attention.HeadSize)
	a.check(err)
	t.norm.ZeroCentered = true
	t.attention.RoPE, t.attention.QKNorm, t.attention.Gated = rope, &t.norm, true
	t.attention.QKVBias, t.attention.OutBias = t.AttentionBias, t.AttentionBias
	return &qwen35{t, layers.DeltaNet{
		Hidden: a.Hidden, Heads: c.Heads, KeyHeads: c.KeyHeads, KeySize: c.KeySize, ValueSize: c.ValueSize,
		ConvKernel: c.ConvKernel, Activation: a.activation(), OutputGate: activations["silu"], NormEpsilon: a.NormEpsilon,
	}}
}

// qwen35LayerTypes gives full attention to the last block of each interval.
func qwen35LayerTypes(blocks, interval int) []string {
	types := slices.Repeat([]string{linearAttention}, blocks)
	for i := interval - 1; i < blocks; i += interval {
		types[i] = fullAttention
	}
	return types
}

// buildWith declares the decoder, with what newMLP declares as the second half of each block.
func (q *qwen35) buildWith(newMLP func(layers.Scope) layers.Layer) {
	q.build(func(s layers.Scope) layers.Block { return q.preNormBlockOf(s, q.newMixer, newMLP) })
}

// newMixer declares the attention or the DeltaNet of the block s.
func (q *qwen35) newMixer(s layers.Scope) layers.Layer {
	if q.LayerTypes[s.Block] == linearAttention {
		return q.deltaNet.New(s.In("linear_attn"))
	}
	return q.newAttention(s)
}
