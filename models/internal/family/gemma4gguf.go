package family

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
)

// gemma4Names are llama.cpp's. Those of bare parameters include the suffix.
var gemma4Names = map[string]string{
	"post_attention_layernorm": "post_attention_norm", "pre_feedforward_layernorm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm",
	"layer_scalar": "layer_output_scale.weight", "embed_tokens_per_layer": "per_layer_token_embd",
	"per_layer_model_projection": "per_layer_model_proj", "per_layer_projection_norm": "per_layer_proj_norm",
	"per_layer_input_gate": "inp_gate", "per_layer_projection": "proj", "post_per_layer_input_norm": "post_norm",
	"proj": "ffn_gate_inp", "scale": "ffn_gate_inp.scale", "per_expert_scale": "ffn_down_exps.scale",
	"pre_feedforward_layernorm_2": "pre_ffw_norm_2", "post_feedforward_layernorm_1": "post_ffw_norm_1", "post_feedforward_layernorm_2": "post_ffw_norm_2",
}

// describeGemma4 is [transformer.describe] for blocks whose sizes differ. A model gets no
// GGUF if llama.cpp has no place for its tensors, or needs sliding layers that it lacks.
func (g *gemma4) describeGemma4() {
	firstSliding, own := slices.IndexFunc(g.windows, func(window int) bool { return window > 0 }), g.Layers-g.SharedLayers
	if firstSliding < 0 || g.AttentionBias || g.PerLayerSize != 0 && g.PerLayerVocabulary != g.VocabSize {
		return
	}
	var slides, kvHeads, intermediate []int32
	for block, a := range g.attentions {
		slide := min(a.Window, 1)
		if block >= own && g.sources[block] != own-1-slide { // where llama.cpp takes shared keys and values from
			return
		}
		slides, kvHeads = append(slides, int32(slide)), append(kvHeads, int32(a.KVHeads))
		intermediate = append(intermediate, int32(g.mlpOf(block).Intermediate))
	}
	full, sliding := g.attentions[g.Layers-1], g.attentions[firstSliding]
	d := &GGUF{
		Architecture: "gemma4", names: gemma4Names, scaleIsKey: true, t: g.transformer,
		HeadSize: full.HeadSize, Context: g.Context, ExactContext: g.Context,
		Tensors: []Key{{"rope_freqs", finiteDivisors(full.RoPE)}},
		Keys: []Key{
			{"embedding_length", g.Hidden}, {"embedding_length_per_layer_input", g.PerLayerSize}, {"feed_forward_length", intermediate},
			{"attention.head_count", g.Heads}, {"attention.head_count_kv", kvHeads}, {"attention.shared_kv_layers", g.SharedLayers},
			{"attention.key_length", full.HeadSize}, {"attention.key_length_swa", sliding.HeadSize},
			{"attention.value_length", full.HeadSize}, {"attention.value_length_swa", sliding.HeadSize},
			{"attention.sliding_window", sliding.Window}, {"attention.sliding_window_pattern", slides},
			{"attention.layer_norm_rms_epsilon", g.NormEpsilon}, {"final_logit_softcapping", g.LogitCap},
			{"rope.dimension_count", full.HeadSize}, {"rope.dimension_count_swa", sliding.HeadSize},
			{"rope.freq_base", full.RoPE.Theta}, {"rope.freq_base_swa", sliding.RoPE.Theta},
		},
	}
	if g.HasExperts {
		d.describeExperts(g.expertSettings())
	}
	if !slices.Contains(tanhGELU, g.Activation) {
		d.differs("llama.cpp would use the activation %s in place of %s", tanhGELU[0], g.Activation)
	}
	if sliding.RoPE.Type != "default" {
		d.differs("llama.cpp would not scale the RoPE of sliding layers")
	}
	if full.RoPE.Type == "yarn" || full.RoPE.Type == "longrope" {
		d.differs("llama.cpp's gemma4 has no %s RoPE scaling", full.RoPE.Type)
	}
	g.GGUF = d
}

// finiteDivisors is [divisors] of r's frequencies, with a huge number for each pair that is not rotated.
func finiteDivisors(r *layers.RoPE) []float32 {
	factors := divisors(r, r.Frequencies)
	for i, f := range factors {
		factors[i] = min(f, 1e30)
	}
	return factors
}
