package family

import (
	"encoding/json"
	"math"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

func init() {
	register("ministral3", `{"vocab_size": 131072, "pad_token_id": 11, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
		"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5}`, ministral3)
}

// ministral3RoPE applies as a whole to a config without RoPE parameters, and not key by key.
const ministral3RoPE = `{"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
	"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}`

// ministral3 builds a Mistral whose queries grow with their position.
func ministral3(a *Architecture) {
	t := newTransformer(a)
	if t.RoPEParameters == nil {
		a.check(json.Unmarshal([]byte(ministral3RoPE), &t.RoPEParameters))
	}
	keys := t.RoPEParameters
	if len(t.RoPEScaling) > 0 {
		keys = t.RoPEScaling
	}
	if beta, ok := keys["llama_4_scaling_beta"]; ok && pyjson.Unmarshal(beta, &t.attention.QueryGrowth) != nil {
		a.refuse("llama_4_scaling_beta must be a number")
	}
	rope := t.ropeConfig(t.RoPEParameters, t.RoPEScaling, t.RoPETheta)
	a.checkSize("original_max_position_embeddings", rope.OriginalContext, math.MaxInt32)
	t.attention.RoPE, t.attention.QueryPeriod = t.newRoPE(rope), rope.OriginalContext
	t.LayerTypes = nil // transformers slides every layer, whatever this says
	t.useWindows(func(int) bool { return true })
	t.build(t.preNormBlock)

	g := GGUF{Architecture: "mistral3", interleavedRoPE: true, Keys: []Key{{"attention.temperature_scale", t.attention.QueryGrowth}}}
	switch rope.Type {
	case "yarn":
		g.plainYaRN = true
		g.add(Key{"rope.scaling.yarn_log_multiplier", 1.0})
	case "linear": // describe writes the period for this type and for YaRN
	default:
		g.add(Key{"rope.scaling.original_context_length", rope.OriginalContext})
	}
	t.describe(g)
}
