package family

import (
	"math"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/tensor"
)

func init() {
	register("gemma", `{"num_key_value_heads": 16, "pad_token_id": 0, "head_dim": 256, "tie_word_embeddings": true,
		"hidden_act": "gelu_pytorch_tanh", "max_position_embeddings": 8192}`, gemma)
}

// tanhGELU lists the names of the activation that llama.cpp gives every Gemma.
var tanhGELU = []string{"gelu_pytorch_tanh", "gelu_new", "gelu_fast"}

func gemma(a *Architecture) {
	t := newTransformer(a)
	if a.Activation == "gelu" { // the first configs say this, and mean the tanh form
		a.Activation = tanhGELU[0]
	}
	buildGemma(t, t.preNormBlock)
	t.describe(GGUF{Architecture: "gemma", TiedOnly: true, activations: tanhGELU})
}

// buildGemma is t.build with what all Gemmas have: norms that multiply by 1 + weight,
// and scaled embeddings.
func buildGemma(t *transformer, block func(layers.Scope) layers.Block) {
	t.norm.ZeroCentered, t.attention.QKVBias, t.attention.OutBias = true, t.AttentionBias, t.AttentionBias
	t.build(block)
	t.scaleEmbeddings()
}

// scaleEmbeddings multiplies the embeddings by √hidden. It comes after t.build.
func (t *transformer) scaleEmbeddings() {
	t.Embed = layers.Sequential(t.Embed, func(p *layers.Pass, x *tensor.Tensor) *tensor.Tensor {
		return x.Mul(tensor.Full(p.DType, math.Sqrt(float64(t.Hidden)))) // transformers too rounds the factor to the dtype
	})
}
