package family

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

func init() {
	const defaults = `{"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
		"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "tie_word_embeddings": true,
		"hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072, "sliding_window": 512,
		"vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256, "pad_token_id": 0}`
	register("gemma4_text", defaults, gemma4Text)
	register("gemma4", defaults, gemma4Multimodal)
}

func gemma4Multimodal(a *Architecture) {
	outer := a.readEitherClass("Gemma4ForCausalLM", `.*(vision|audio)_tower\..*`)
	gemma4Text(a)
	a.EOS = append(a.EOS, outer.EOS...)
}

type gemma4Config struct {
	HiddenActivation string  `json:"hidden_activation"`
	FinalLogitCap    float64 `json:"final_logit_softcapping"`
	SharedLayers     int     `json:"num_kv_shared_layers"`
	DoubleWideMLP    bool    `json:"use_double_wide_mlp"`

	PerLayerVocabulary int `json:"vocab_size_per_layer_input"`
	PerLayerSize       int `json:"hidden_size_per_layer_input"`

	HasExperts         bool `json:"enable_moe_block"`
	Experts            int  `json:"num_experts"`
	ExpertsPerToken    int  `json:"top_k_experts"`
	ExpertIntermediate int  `json:"moe_intermediate_size"`
}

// A gemma4 is a transformer whose last blocks may use the keys and values of earlier ones.
type gemma4 struct {
	*transformer
	gemma4Config
	attentions []layers.SharedKV // of each block
	sources    []int             // the block whose keys and values each block uses
	lenders    []int             // in order, the blocks whose keys and values a later one uses
	perLayer   layers.PerLayerEmbedding
}

func gemma4Text(a *Architecture) {
	g := &gemma4{transformer: newTransformer(a)}
	a.read(&g.gemma4Config)
	a.Activation, a.LogitCap, g.norm.FP32Scale = g.HiddenActivation, g.FinalLogitCap, true
	if a.LogitCap < 0 {
		a.refuse("final_logit_softcapping must not be negative")
	}
	if g.HasExperts {
		a.checkSize("num_experts", g.Experts, maxExperts)
		a.checkSize("top_k_experts", g.ExpertsPerToken, g.Experts)
		a.checkSize("moe_intermediate_size", g.ExpertIntermediate, 1<<20)
	}
	if g.PerLayerSize != 0 {
		a.checkSize("hidden_size_per_layer_input", g.PerLayerSize, 1<<14)
		a.checkSize("vocab_size_per_layer_input", g.PerLayerVocabulary, weights.MaxSize)
		if g.PerLayerVocabulary < a.VocabSize {
			a.refuse("vocab_size_per_layer_input (%d) is less than vocab_size (%d)", g.PerLayerVocabulary, a.VocabSize)
		}
	}
	a.moreArithmetic = []string{"global_head_dim", "num_global_key_value_heads", "per_layer_config", "top_k_experts"}
	a.acceptEitherRoot()
	a.kept = []string{"model.vision_tower.", "model.embed_vision.", "model.audio_tower.", "model.embed_audio."}
	g.perLayer = layers.PerLayerEmbedding{Vocabulary: g.PerLayerVocabulary, Hidden: a.Hidden, Size: g.PerLayerSize, Norm: g.norm, Activation: a.activation()}
	g.readAttention()
	g.shareKV()

	g.build(g.block)
	g.scaleEmbeddings()
	if g.PerLayerSize != 0 {
		g.perLayer.Wrap(&a.Decoder, a.Root())
	}
	g.describeGemma4()
}

// shareKV gives each of the last num_kv_shared_layers blocks the keys and values of the
// last block of its type before them.
func (g *gemma4) shareKV() {
	if g.SharedLayers < 0 || g.SharedLayers >= g.Layers {
		g.refuse("num_kv_shared_layers is %d; it must be from 0 to %d", g.SharedLayers, g.Layers-1)
	}
	last := map[string]int{}
	for block, layerType := range g.LayerTypes {
		if block < g.Layers-g.SharedLayers {
			last[layerType] = block
		}
		source, ok := last[layerType]
		if !ok {
			g.refuse("num_kv_shared_layers leaves no %s layer with keys and values of its own", layerType)
		}
		g.sources = append(g.sources, source)
		if source == block {
			continue
		}
		if here, there := g.attentions[block], g.attentions[source]; here.HeadSize != there.HeadSize || here.KVHeads != there.KVHeads {
			g.refuse("per_layer_config gives layer %d other heads than layer %d, whose keys and values it uses", block, source)
		}
		g.lenders = append(g.lenders, source)
		// Some checkpoints have weights for these keys and values all the same.
		g.unused = append(g.unused, fmt.Sprintf("model.layers.%d.self_attn.k_", block), fmt.Sprintf("model.layers.%d.self_attn.v_", block))
	}
	g.lenders = slices.Compact(slices.Sorted(slices.Values(g.lenders)))
}

// block takes and returns the residual stream, and then the keys and values of the lenders so far.
func (g *gemma4) block(s layers.Scope) layers.Block {
	attention, source := g.attentions[s.Block], g.sources[s.Block]
	lender := slices.Index(g.lenders, source)
	inputNorm := g.norm.New(s.In("input_layernorm"))
	var newKV func(*layers.Pass, *tensor.Tensor) (k, v *tensor.Tensor)
	if source == s.Block {
		newKV = attention.NewKV(s.In("self_attn"))
	}
	attend, outputNorm := attention.NewAttend(s.In("self_attn")), g.norm.New(s.In("post_attention_layernorm"))
	rest := layers.Chunked(layers.Residual(g.feedForward(s), g.norm.New(s.In("post_feedforward_layernorm"))))
	if g.PerLayerSize != 0 {
		rest = layers.Sequential(rest, layers.Residual(g.perLayer.New(s), g.norm.New(s.In("post_per_layer_input_norm"))))
	}
	rest = layers.Sequential(rest, layers.NewScalar(s.In("layer_scalar")))

	return func(p *layers.Pass, xs []*tensor.Tensor) []*tensor.Tensor {
		x, lent := inputNorm(p, xs[0]), slices.Clone(xs[1:])
		var k, v *tensor.Tensor
		if newKV == nil {
			k, v = lent[2*lender], lent[2*lender+1]
		} else {
			k, v = newKV(p, x)
			if lender >= 0 {
				lent = append(lent, k, v)
			}
		}
		return slices.Insert(lent, 0, rest(p, xs[0].Add(outputNorm(p, attend(p, x, k, v)))))
	}
}

// feedForward declares a block's MLP and, beside it, its experts.
func (g *gemma4) feedForward(s layers.Scope) layers.Layer {
	dense := layers.Sequential(g.norm.New(s.In("pre_feedforward_layernorm")), g.mlpOf(s.Block).New(s.In("mlp")))
	if !g.HasExperts {
		return dense
	}
	experts := g.expertSettings()
	dense = layers.Sequential(dense, g.norm.New(s.In("post_feedforward_layernorm_1")))
	routed := layers.Sequential(
		experts.NewWithScaledRouter(s, g.norm.New(s.In("pre_feedforward_layernorm_2")), g.NormEpsilon), g.norm.New(s.In("post_feedforward_layernorm_2")))
	return func(p *layers.Pass, x *tensor.Tensor) *tensor.Tensor { return dense(p, x).Add(routed(p, x)) }
}

func (g *gemma4) mlpOf(block int) layers.MLP {
	mlp := g.mlp
	if g.DoubleWideMLP && g.sources[block] != block {
		mlp.Intermediate *= 2
	}
	return mlp
}

func (g *gemma4) expertSettings() layers.Experts {
	return layers.Experts{
		Hidden: g.Hidden, Intermediate: g.ExpertIntermediate, Count: g.Experts, PerToken: g.ExpertsPerToken, Normalize: true, Activation: g.mlp.Activation,
	}
}
