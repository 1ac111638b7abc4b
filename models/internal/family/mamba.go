package family

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func init() {
	register("mamba", `{"vocab_size": 50280, "hidden_size": 768, "num_hidden_layers": 32, "tie_word_embeddings": true,
		"state_size": 16, "conv_kernel": 4, "expand": 2, "use_conv_bias": true, "layer_norm_epsilon": 1e-5,
		"residual_in_fp32": true, "initializer_range": 0.1}`, mamba)
}

func mamba(a *Architecture) {
	var c struct {
		StateSize    int     `json:"state_size"`
		ConvKernel   int     `json:"conv_kernel"`
		Expand       float64 `json:"expand"`
		DTRank       autoInt `json:"time_step_rank"`
		Bias         bool    `json:"use_bias"`
		ConvBias     bool    `json:"use_conv_bias"`
		NormEpsilon  float64 `json:"layer_norm_epsilon"`
		FP32Residual bool    `json:"residual_in_fp32"`
	}
	a.read(&a.Config)
	a.read(&c)
	a.Intermediate = cmp.Or(a.Intermediate, int(min(max(c.Expand*float64(a.Hidden), 0), weights.MaxSize+1)))
	a.NormEpsilon, a.FP32Residual = c.NormEpsilon, c.FP32Residual
	a.renames = []string{"backbone.embedding.", "backbone.embeddings."} // the original name
	a.checkConfig()
	mixer := layers.Mamba{
		Hidden: a.Hidden, Intermediate: a.Intermediate, StateSize: c.StateSize, ConvKernel: c.ConvKernel,
		DTRank: cmp.Or(int(c.DTRank), (a.Hidden+15)/16), Activation: a.activation(), Bias: c.Bias, ConvBias: c.ConvBias,
	}
	a.checkSize("state_size", mixer.StateSize, 1<<12)
	a.checkSize("conv_kernel", mixer.ConvKernel, 64)
	a.checkSize("time_step_rank", mixer.DTRank, weights.MaxSize)
	norm := layers.RMSNorm{Size: a.Hidden, Epsilon: a.NormEpsilon}
	layout := layers.Layout{Root: "backbone", Embedding: "embeddings", Norm: "norm_f", Vocabulary: a.VocabSize, Hidden: a.Hidden, Blocks: a.Layers}
	a.Build(layout, norm.New, func(s layers.Scope) layers.Block {
		return layers.NewBlock(layers.Residual(norm.New(s.In("norm")), mixer.New(s.In("mixer"))))
	})
}

// An autoInt is a JSON number, or 0 for "auto".
type autoInt int

func (n *autoInt) UnmarshalJSON(text []byte) error {
	if string(text) == `"auto"` {
		return nil
	}
	return json.Unmarshal(text, (*int)(n))
}

// The rest is for the checkpoints of Mamba's authors, which have no model_type and no tokenizer.

func isOriginalMamba(text []byte) bool {
	var keys pyjson.Fields
	return pyjson.Unmarshal(text, &keys) == nil && keys["model_type"] == nil && keys["d_model"] != nil && keys["n_layer"] != nil
}

// DefaultTokenizer returns the Hub name of the tokenizer for a config.json whose models
// are published without one, and otherwise "".
func DefaultTokenizer(config []byte) string {
	if isOriginalMamba(config) {
		return "EleutherAI/gpt-neox-20b"
	}
	return ""
}

// originalMixerKeys gives transformers' names for the keys of ssm_cfg. The others only
// choose initial values or kernels.
var originalMixerKeys = map[string]string{
	"d_state": "state_size", "d_conv": "conv_kernel", "expand": "expand", "dt_rank": "time_step_rank",
	"bias": "use_bias", "conv_bias": "use_conv_bias",
}

// convertOriginalMamba rewrites a.Text as transformers would have it.
func (a *Architecture) convertOriginalMamba() {
	c := struct {
		Hidden       int           `json:"d_model"`
		Layers       int           `json:"n_layer"`
		VocabSize    int           `json:"vocab_size"`
		Multiple     int           `json:"pad_vocab_size_multiple"`
		RMSNorm      bool          `json:"rms_norm"`
		FP32Residual bool          `json:"residual_in_fp32"`
		Tied         bool          `json:"tie_embeddings"`
		MLP          int           `json:"d_intermediate"`
		Attention    []int         `json:"attn_layer_idx"`
		Mixer        pyjson.Fields `json:"ssm_cfg"`
	}{VocabSize: 50277, Multiple: 8, RMSNorm: true, FP32Residual: true, Tied: true}
	a.check(pyjson.Unmarshal(a.Text, &c))
	switch layer := string(c.Mixer["layer"]); {
	case layer != "" && layer != `"Mamba1"`:
		a.refuse("ssm_cfg.layer %.50q is not supported; only Mamba1 is", strings.Trim(layer, `"`))
	case !c.RMSNorm:
		a.refuse("rms_norm = false is not supported")
	case c.MLP != 0:
		a.refuse("d_intermediate, an MLP after each mixer, is not supported")
	case len(c.Attention) > 0:
		a.refuse("attn_layer_idx, attention in place of some mixers, is not supported")
	}
	a.checkSize("pad_vocab_size_multiple", c.Multiple, weights.MaxSize)
	config := map[string]any{
		"model_type": "mamba", "architectures": []string{"MambaForCausalLM"},
		"hidden_size": c.Hidden, "num_hidden_layers": c.Layers, "vocab_size": (c.VocabSize + c.Multiple - 1) / c.Multiple * c.Multiple,
		"residual_in_fp32": c.FP32Residual, "tie_word_embeddings": c.Tied,
	}
	for key, value := range c.Mixer {
		if name, ok := originalMixerKeys[key]; ok {
			config[name] = value
		}
	}
	a.Text, _ = json.Marshal(config) // all of it was decoded from JSON
}
