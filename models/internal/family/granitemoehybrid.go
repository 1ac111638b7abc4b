package family

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

func init() {
	register("granitemoehybrid", `{`+graniteDefaults+`, "num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
		"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2, "mamba_conv_bias": true}`, graniteMoEHybrid)
}

// graniteMoEHybrid builds Granite 4. A block has attention or Mamba-2, and then an MLP, with or without experts beside it.
func graniteMoEHybrid(a *Architecture) {
	t := newTransformer(a, "attention", "mamba", linearAttention) // the first two are transformers 4's names
	var c struct {
		Experts      int    `json:"num_local_experts"`
		PerToken     int    `json:"num_experts_per_tok"`
		Intermediate int    `json:"shared_intermediate_size"`
		Positions    string `json:"position_embedding_type"`
	}
	a.read(&c)
	a.checkSize("shared_intermediate_size", c.Intermediate, weights.MaxSize/2)
	a.moreArithmetic = []string{"position_embedding_type"}
	t.mlp.Intermediate, t.mlp.Fused, t.mlp.Down = c.Intermediate, "input_linear", "output_linear"
	t.noRoPE = slices.Repeat([]bool{c.Positions != "rope"}, a.Layers)

	isMamba := func(layerType string) bool { return layerType == "mamba" || layerType == linearAttention }
	attends := func(block int) bool { return t.LayerTypes != nil && !isMamba(t.LayerTypes[block]) }
	hybrid, sparse := t.LayerTypes == nil || slices.ContainsFunc(t.LayerTypes, isMamba), c.Experts > 0
	var mixer layers.Mamba2
	if hybrid {
		mixer = graniteMixer(a)
	}
	experts := layers.Experts{Hidden: a.Hidden, Intermediate: a.Intermediate, Count: c.Experts, PerToken: c.PerToken, Normalize: true, Activation: a.activation()}
	if sparse {
		a.checkSize("num_local_experts", c.Experts, maxExperts)
		a.checkSize("num_experts_per_tok", c.PerToken, c.Experts)
		a.checkSize("intermediate_size", a.Intermediate, 1<<16)
		a.moreArithmetic = append(a.moreArithmetic, "num_experts_per_tok")
		a.renames = []string{
			"moe.input_linear.weight", "moe.experts.gate_up_proj", "moe.output_linear.weight", "moe.experts.down_proj", ".router.layer.", ".router.",
		}
	} else {
		a.Intermediate = c.Intermediate // intermediate_size is the experts'
	}

	g := buildGranite(t, func(s layers.Scope) layers.Layer {
		if attends(s.Block) {
			return t.newAttention(s)
		}
		return mixer.New(s.In("mamba"))
	}, func(s layers.Scope) layers.Layer {
		shared := t.mlp.New(s.In("shared_mlp"))
		if !sparse {
			return shared
		}
		routed := experts.New(s.In("block_sparse_moe"))
		return func(p *layers.Pass, x *tensor.Tensor) *tensor.Tensor { return routed(p, x).Add(shared(p, x)) }
	})
	a.renameModules(map[string]string{"gate": "router"})
	if hybrid && (mixer.Bias || mixer.Heads*mixer.HeadSize != 2*a.Hidden) { // llama.cpp cannot load these
		return
	}

	names := mamba2Names("mamba")
	g.names, g.splitsGateUp = map[string]string{"output_linear": "ffn_down", "router": "ffn_gate_inp"}, true
	g.add(Key{"rope.scaling.finetuned", c.Positions == "rope"}) // llama.cpp's granite takes this as the switch for RoPE
	if sparse {
		g.Architecture = "granitemoe"
		g.describeExperts(experts)
		g.add(Key{"expert_shared_feed_forward_length", c.Intermediate})
		names["input_linear"], names["output_linear"] = []string{"ffn_gate_shexp", "ffn_up_shexp"}, []string{"ffn_down_shexp"}
	}
	g.nameBySuffix(names)
	t.describe(g)
	if hybrid {
		a.GGUF.Architecture = "granitehybrid"
		a.GGUF.describeMamba2(mixer, "mamba")
		a.GGUF.setPerBlock("attention.head_count_kv", t.attention.KVHeads, attends)
	}
}

func graniteMixer(a *Architecture) layers.Mamba2 {
	var c struct {
		Heads      int     `json:"mamba_n_heads"`
		HeadSize   autoInt `json:"mamba_d_head"`
		Expand     int     `json:"mamba_expand"`
		Groups     int     `json:"mamba_n_groups"`
		StateSize  int     `json:"mamba_d_state"`
		ConvKernel int     `json:"mamba_d_conv"`
		Bias       bool    `json:"mamba_proj_bias"`
		ConvBias   bool    `json:"mamba_conv_bias"`
		Limit      []bound `json:"time_step_limit"`
	}
	a.read(&c)
	a.checkSize("mamba_expand", c.Expand, 64)
	a.checkSize("mamba_n_heads", c.Heads, 1<<10)
	inner := c.Expand * a.Hidden
	m := layers.Mamba2{
		Heads: c.Heads, HeadSize: cmp.Or(int(c.HeadSize), inner/c.Heads), Groups: c.Groups, StateSize: c.StateSize,
		ConvKernel: c.ConvKernel, Activation: a.activation(), Bias: c.Bias, ConvBias: c.ConvBias,
	}
	a.completeMamba2(&m, c.Limit)
	if m.Heads*m.HeadSize != inner {
		a.refuse("mamba_n_heads × mamba_d_head is %d, but mamba_expand × hidden_size is %d", m.Heads*m.HeadSize, inner)
	}
	a.moreArithmetic = append(a.moreArithmetic, "time_step_limit", "mamba_n_groups")
	return m
}
