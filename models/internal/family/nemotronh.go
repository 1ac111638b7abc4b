package family

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

func init() {
	register("nemotron_h", `{"intermediate_size": 21504, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096,
		"layer_norm_epsilon": 1e-5, "mlp_hidden_act": "relu2", "mamba_hidden_act": "silu", "hybrid_override_pattern": "ME*-",
		"ssm_state_size": 128, "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "use_conv_bias": true,
		"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688,
		"routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "norm_topk_prob": true}`, nemotronH)
}

// The kinds of block, as hybrid_override_pattern spells them.
const (
	nemotronMamba     = 'M'
	nemotronExperts   = 'E'
	nemotronAttention = '*'
	nemotronMLP       = '-'
)

// nemotronH builds blocks that each have one norm and one layer. Attention has no position embedding.
func nemotronH(a *Architecture) {
	pattern := nemotronPattern(a)
	a.defaults = fmt.Sprintf(`{"num_hidden_layers": %d, %s`, len(pattern), a.defaults[1:])
	t := newTransformer(a, slices.Collect(maps.Keys(nemotronKinds))...)
	var c struct {
		NormEpsilon     float64 `json:"layer_norm_epsilon"`
		MLPActivation   string  `json:"mlp_hidden_act"`
		MambaActivation string  `json:"mamba_hidden_act"`
	}
	a.read(&c)
	a.Layers, a.NormEpsilon, t.norm.Epsilon = len(pattern), c.NormEpsilon, c.NormEpsilon
	a.checkConfig()
	t.windows, t.noRoPE = make([]int, a.Layers), slices.Repeat([]bool{true}, a.Layers)
	a.renames = []string{"backbone.", "model."}
	a.kept = []string{"mtp."} // the heads that predict later tokens
	a.moreArithmetic = []string{"mlp_hidden_act", "mamba_hidden_act", "time_step_limit", "mamba_dt_limit", "n_groups", "mamba_n_groups"}

	mlp := layers.UngatedMLP{Hidden: a.Hidden, Intermediate: a.Intermediate, Bias: t.MLPBias, Activation: squaredReLU}
	if c.MLPActivation != "relu2" {
		a.Activation = c.MLPActivation
		mlp.Activation = a.activation()
	}
	a.Activation = c.MambaActivation
	mixer, experts := nemotronMixer(a), nemotronMixture(a, mlp)
	t.build(func(s layers.Scope) layers.Block {
		norm, at := t.norm.New(s.In("norm")), s.In("mixer")
		switch pattern[s.Block] {
		case nemotronMamba:
			return layers.NewBlock(layers.Residual(norm, mixer.New(at)))
		case nemotronAttention:
			return layers.NewBlock(layers.Residual(norm, t.attentionOf(s.Block).New(at)))
		case nemotronExperts:
			return layers.NewBlock(layers.Chunked(layers.Residual(norm, experts.New(at))))
		}
		return layers.NewBlock(layers.Chunked(layers.Residual(norm, mlp.New(at))))
	})
	a.Embedding.Path, a.All[a.Head.Index-1].Path = "model.embeddings", "model.norm_f"
	a.Embedding.Padding = nil // unlike other transformers, it gives the embedding no padding_idx
	describeNemotronH(t, pattern, mixer, experts)
	if a.GGUF != nil && c.MLPActivation != "relu2" {
		a.GGUF.differs("llama.cpp would use the activation relu2 in place of %s", c.MLPActivation)
	}
}

func squaredReLU(x *tensor.Tensor) *tensor.Tensor {
	x = x.ReLU()
	return x.Mul(x)
}

// nemotronKinds has the names of transformers 5, and the two older ones.
var nemotronKinds = map[string]byte{
	linearAttention: nemotronMamba, "moe": nemotronExperts, fullAttention: nemotronAttention, "mlp": nemotronMLP,
	"mamba": nemotronMamba, "attention": nemotronAttention,
}

// nemotronPattern returns the kind of each block.
func nemotronPattern(a *Architecture) string {
	var c struct {
		Pattern    string   `json:"hybrid_override_pattern"`
		BlockTypes []string `json:"layers_block_type"`
		LayerTypes []string `json:"layer_types"`
	}
	a.read(&c)
	if c.LayerTypes != nil {
		c.BlockTypes = c.LayerTypes
	}
	if c.BlockTypes == nil {
		if strings.Trim(c.Pattern, "ME*-") != "" {
			a.refuse("hybrid_override_pattern is %.50q; only M, E, * and - are supported", c.Pattern)
		}
		return c.Pattern
	}
	var pattern []byte
	for _, name := range c.BlockTypes {
		if nemotronKinds[name] == 0 {
			a.refuse("the layer type %.50q is not supported", name)
		}
		pattern = append(pattern, nemotronKinds[name])
	}
	return string(pattern)
}

func nemotronMixer(a *Architecture) layers.Mamba2 {
	var c struct {
		Heads      int     `json:"mamba_num_heads"`
		HeadSize   int     `json:"mamba_head_dim"`
		Groups     int     `json:"n_groups"`
		StateSize  int     `json:"ssm_state_size"`
		ConvKernel int     `json:"conv_kernel"`
		Bias       bool    `json:"use_bias"`
		ConvBias   bool    `json:"use_conv_bias"`
		Limit      []bound `json:"time_step_limit"`

		// These older keys take precedence.
		OldGroups     int     `json:"mamba_n_groups"`
		OldConvKernel int     `json:"mamba_d_conv"`
		OldConvBias   *bool   `json:"mamba_conv_bias"`
		OldLimit      []bound `json:"mamba_dt_limit"`
	}
	a.read(&c)
	if c.OldLimit != nil {
		c.Limit = c.OldLimit
	}
	m := layers.Mamba2{
		Heads: c.Heads, HeadSize: c.HeadSize, Groups: cmp.Or(c.OldGroups, c.Groups), StateSize: c.StateSize, Activation: a.activation(),
		ConvKernel: cmp.Or(c.OldConvKernel, c.ConvKernel), Bias: c.Bias, ConvBias: pyjson.ValueOr(c.OldConvBias, c.ConvBias), OutBypassed: true,
	}
	a.completeMamba2(&m, c.Limit)
	return m
}

func nemotronMixture(a *Architecture, shared layers.UngatedMLP) layers.UngatedExperts {
	var c struct {
		Intermediate int  `json:"moe_intermediate_size"`
		Shared       int  `json:"moe_shared_expert_intermediate_size"`
		Latent       *int `json:"moe_latent_size"`
	}
	a.read(&c)
	a.checkSize("moe_intermediate_size", c.Intermediate, 1<<16)
	a.checkSize("moe_shared_expert_intermediate_size", c.Shared, weights.MaxSize)
	a.checkSize("moe_latent_size", pyjson.ValueOr(c.Latent, 1), weights.MaxSize)
	shared.Intermediate = c.Shared
	return layers.UngatedExperts{Router: a.sigmoidRouter(), Intermediate: c.Intermediate, Latent: pyjson.ValueOr(c.Latent, 0), Shared: shared}
}

// describeNemotronH describes the model to llama.cpp, unless it has biases on linear layers, or both
// MLPs and experts. llama.cpp tells the kind of a block by which of its sizes are 0.
func describeNemotronH(t *transformer, pattern string, mixer layers.Mamba2, experts layers.UngatedExperts) {
	sparse := strings.ContainsRune(pattern, nemotronExperts)
	if mixer.Bias || t.MLPBias || sparse && strings.ContainsRune(pattern, nemotronMLP) {
		return
	}
	g := GGUF{Architecture: "nemotron_h", names: map[string]string{"embeddings": "token_embd", "norm": "attn_norm", "norm_f": "output_norm"}}
	names := mamba2Names("mixer")
	maps.Copy(names, mixtureNames)
	names["fc1_latent_proj"], names["fc2_latent_proj"] = []string{"ffn_latent_down"}, []string{"ffn_latent_up"}
	g.nameBySuffix(names)
	size := t.Intermediate
	if sparse {
		g.Architecture, size = "nemotron_h_moe", experts.Intermediate
		g.describeSigmoidRouter(experts.Router)
		g.add(Key{"expert_feed_forward_length", size}, Key{"moe_latent_size", experts.Latent},
			Key{"expert_shared_count", 1}, Key{"expert_shared_feed_forward_length", experts.Shared.Intermediate})
	}
	t.describe(g)
	t.GGUF.describeMamba2(mixer, "mixer")
	t.GGUF.setPerBlock("attention.head_count_kv", t.attention.KVHeads, func(block int) bool { return pattern[block] == nemotronAttention })
	t.GGUF.setPerBlock("feed_forward_length", size, func(block int) bool { return pattern[block] == nemotronExperts || pattern[block] == nemotronMLP })
}
