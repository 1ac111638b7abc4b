package family

import (
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func init() {
	const defaults = `{"hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8,
		"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, ` + qwen35Defaults + `}`
	register("qwen3_5_moe_text", defaults, qwen35MoEText)
	register("qwen3_5_moe", defaults, qwen35Multimodal("Qwen3_5MoeForCausalLM", qwen35MoEText))
}

func qwen35MoEText(a *Architecture) {
	q := newQwen35(a)
	experts := q.expertsWithShared(true)
	q.buildWith(experts.New)
	q.describeQwen35(&experts)
}

// expertsWithShared is [transformer.experts] with a shared expert.
func (q *qwen35) expertsWithShared(normalize bool) layers.Experts {
	var c struct {
		Shared int `json:"shared_expert_intermediate_size"`
	}
	q.read(&c)
	q.checkSize("shared_expert_intermediate_size", c.Shared, weights.MaxSize)
	experts := q.experts(normalize)
	experts.SharedIntermediate = c.Shared
	return experts
}
