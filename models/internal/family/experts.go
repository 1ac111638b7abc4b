package family

import (
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// experts reads and checks the keys that mixtures of experts share. normalize says
// whether the weights of a token's experts are scaled to sum to 1.
func (t *transformer) experts(normalize bool) layers.Experts {
	var c struct {
		Count        int  `json:"num_experts"`
		LocalCount   *int `json:"num_local_experts"` // as transformers 5 saves it
		PerToken     int  `json:"num_experts_per_tok"`
		Intermediate int  `json:"moe_intermediate_size"`
	}
	t.read(&c)
	count := pyjson.ValueOr(c.LocalCount, c.Count)
	t.checkSize("num_experts", count, maxExperts)
	t.checkSize("num_experts_per_tok", c.PerToken, count)
	t.checkSize("moe_intermediate_size", c.Intermediate, 1<<20)
	t.moreArithmetic = append(t.moreArithmetic, "num_experts_per_tok", "norm_topk_prob")
	return layers.Experts{
		Hidden: t.Hidden, Intermediate: c.Intermediate, Count: count, PerToken: c.PerToken, Normalize: normalize, Activation: t.activation(),
	}
}

// describeExperts adds the keys of a mixture of experts to g.
func (g *GGUF) describeExperts(e layers.Experts) {
	g.add(Key{"expert_count", e.Count}, Key{"expert_used_count", e.PerToken}, Key{"expert_feed_forward_length", e.Intermediate})
	if !e.Normalize {
		g.differs("llama.cpp would scale the weights of a token's experts to sum to 1")
	}
}

// sigmoidRouter reads and checks the keys of the router that DeepSeek-V3 introduced.
func (a *Architecture) sigmoidRouter() layers.SigmoidRouter {
	var c struct {
		Count          int     `json:"n_routed_experts"`
		Alias          *int    `json:"num_local_experts"` // which wins, as in transformers' attribute_map
		PerToken       int     `json:"num_experts_per_tok"`
		Groups         int     `json:"n_group"`
		GroupsPerToken int     `json:"topk_group"`
		Normalize      bool    `json:"norm_topk_prob"`
		Scale          float64 `json:"routed_scaling_factor"`
	}
	a.read(&c)
	c.Count = pyjson.ValueOr(c.Alias, c.Count)
	a.checkSize("n_routed_experts", c.Count, maxExperts)
	a.checkSize("n_group", c.Groups, c.Count/2)
	if c.Count%c.Groups != 0 {
		a.refuse("n_group (%d) does not divide n_routed_experts (%d)", c.Groups, c.Count)
	}
	a.checkSize("topk_group", c.GroupsPerToken, c.Groups)
	a.checkSize("num_experts_per_tok", c.PerToken, c.Count/c.Groups*c.GroupsPerToken)
	a.moreArithmetic = append(a.moreArithmetic, "num_experts_per_tok", "norm_topk_prob", "routed_scaling_factor", "n_group", "topk_group")
	return layers.SigmoidRouter{
		Hidden: a.Hidden, Count: c.Count, PerToken: c.PerToken, Groups: c.Groups, GroupsPerToken: c.GroupsPerToken, Normalize: c.Normalize, Scale: c.Scale,
	}
}

// describeSigmoidRouter adds the keys of such a router to g.
func (g *GGUF) describeSigmoidRouter(r layers.SigmoidRouter) {
	g.add(Key{"expert_count", r.Count}, Key{"expert_used_count", r.PerToken}, Key{"expert_weights_norm", r.Normalize}, Key{"expert_weights_scale", r.Scale})
	if r.GroupsPerToken < r.Groups {
		g.add(Key{"expert_group_count", r.Groups}, Key{"expert_group_used_count", r.GroupsPerToken})
	}
}

// mixtureNames are llama.cpp's names for routers and shared experts, for [GGUF.nameBySuffix].
var mixtureNames = map[string][]string{
	"gate": {"ffn_gate_inp"}, "gate.weight": {"ffn_gate_inp.weight"}, "e_score_correction_bias": {"exp_probs_b.bias"},
	"shared_expert.gate_proj": {"ffn_gate_shexp"}, "shared_expert.up_proj": {"ffn_up_shexp"}, "shared_expert.down_proj": {"ffn_down_shexp"},
	"shared_experts.gate_proj": {"ffn_gate_shexp"}, "shared_experts.up_proj": {"ffn_up_shexp"}, "shared_experts.down_proj": {"ffn_down_shexp"},
	"shared_expert_gate": {"ffn_gate_inp_shexp"},
}
