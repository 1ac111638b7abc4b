package family

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// A ggufFamily says which model one of llama.cpp's architectures is.
type ggufFamily struct {
	modelType, class string
	read             func(c *ggufConfig) // the keys beyond sharedKeys and RoPE, or nil
}

var ggufFamilies = map[string]ggufFamily{
	"llama":          {"llama", "LlamaForCausalLM", (*ggufConfig).llama},
	"mistral3":       {"ministral3", "Ministral3ForCausalLM", (*ggufConfig).ministral3},
	"smollm3":        {"smollm3", "SmolLM3ForCausalLM", nil},
	"qwen2":          {"qwen2", "Qwen2ForCausalLM", nil},
	"qwen3":          {"qwen3", "Qwen3ForCausalLM", nil},
	"qwen3moe":       {"qwen3_moe", "Qwen3MoeForCausalLM", (*ggufConfig).qwenExperts},
	"qwen35":         {"qwen3_5_text", "Qwen3_5ForCausalLM", (*ggufConfig).qwen35},
	"qwen35moe":      {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", func(c *ggufConfig) { c.qwen35(); c.qwenExperts() }},
	"phi3":           {"phi3", "Phi3ForCausalLM", (*ggufConfig).phi3},
	"gemma":          {"gemma", "GemmaForCausalLM", nil},
	"gemma2":         {"gemma2", "Gemma2ForCausalLM", (*ggufConfig).gemma2},
	"gemma3":         {"gemma3_text", "Gemma3ForCausalLM", (*ggufConfig).gemma3},
	"gemma4":         {"gemma4_text", "Gemma4ForCausalLM", (*ggufConfig).gemma4},
	"gpt-oss":        {"gpt_oss", "GptOssForCausalLM", (*ggufConfig).gptOSS},
	"deepseek2":      {"glm4_moe_lite", "Glm4MoeLiteForCausalLM", (*ggufConfig).glm4MoELite},
	"lfm2":           {"lfm2", "Lfm2ForCausalLM", (*ggufConfig).lfm2},
	"granite":        {"granite", "GraniteForCausalLM", (*ggufConfig).granite},
	"granitemoe":     {"granite", "GraniteForCausalLM", (*ggufConfig).granite},
	"granitehybrid":  {"granite", "GraniteForCausalLM", (*ggufConfig).granite},
	"nemotron_h":     {"nemotron_h", "NemotronHForCausalLM", (*ggufConfig).nemotronH},
	"nemotron_h_moe": {"nemotron_h", "NemotronHForCausalLM", (*ggufConfig).nemotronH},
}

func (c *ggufConfig) llama() {
	if c.size("expert_count") > 0 {
		c.refuse("a llama with experts, such as Mixtral, is not supported")
	}
	if rotated := c.size("rope.dimension_count"); rotated > 0 && rotated < c.headSize() {
		c.refuse("a llama that rotates only a part of each head is not supported")
	}
	c.readLlama3RoPE()
}

func (c *ggufConfig) ministral3() {
	c.llama()
	c.rope["llama_4_scaling_beta"] = c.number("attention.temperature_scale")
	c.rope["original_max_position_embeddings"] = cmp.Or(c.size("rope.scaling.original_context_length"), c.size("context_length"))
	if c.rope["rope_type"] != "yarn" {
		return
	}
	c.rope["mscale"], c.rope["mscale_all_dim"] = 1.0, 1.0
	if c.number("rope.scaling.yarn_log_multiplier") != 1 {
		c.refuse("a mistral3 with YaRN is supported only if its yarn_log_multiplier is 1")
	}
}

func (c *ggufConfig) qwenExperts() {
	c.config["norm_topk_prob"] = true
	c.copy(map[string]string{"expert_count": "num_experts", "expert_shared_feed_forward_length": "shared_expert_intermediate_size"})
}

func (c *ggufConfig) qwen35() {
	c.readPartialRoPE()
	c.typesBy("ssm_a", linearAttention)
	c.copy(map[string]string{
		"ssm.conv_kernel": "linear_conv_kernel_dim", "ssm.state_size": "linear_key_head_dim",
		"ssm.time_step_rank": "linear_num_value_heads", "ssm.group_count": "linear_num_key_heads",
	})
	c.config["linear_value_head_dim"] = c.size("ssm.state_size")
	if sections, _ := c.key("rope.dimension_sections").([]int); len(sections) >= 3 {
		c.rope["mrope_section"], c.rope["mrope_interleaved"] = sections[:3], true
	}
}

func (c *ggufConfig) phi3() {
	c.readPartialRoPE()
	c.config["original_max_position_embeddings"] = cmp.Or(c.size("rope.scaling.original_context_length"), c.size("context_length"))
	c.copy(map[string]string{"attention.sliding_window": "sliding_window"})
}

// readQueryScalar sets what llama.cpp divides a Gemma's scores by the root of.
func (c *ggufConfig) readQueryScalar(blocks27B int) {
	c.config["query_pre_attn_scalar"] = c.headSize()
	if c.blocks == blocks27B {
		c.config["query_pre_attn_scalar"] = c.size("embedding_length") / max(c.size("attention.head_count"), 1)
	}
}

func (c *ggufConfig) gemma2() {
	c.readWindows(4096, 2)
	c.readQueryScalar(gemma2Blocks27B)
}

// slidingRoPE returns the RoPE of a Gemma's sliding blocks.
func (c *ggufConfig) slidingRoPE() object {
	return object{"rope_type": "default", "rope_theta": cmp.Or(c.number("rope.freq_base_swa"), 1e4)}
}

func (c *ggufConfig) gemma3() {
	c.readWindows(0, 6)
	c.readQueryScalar(gemma3Blocks27B)
	c.config["rope_parameters"] = object{fullAttention: c.rope, slidingAttention: c.slidingRoPE()}
	c.config["rope_local_base_freq"] = c.slidingRoPE()["rope_theta"]
}

func (c *ggufConfig) gemma4() {
	const kvHeads, intermediate = "attention.head_count_kv", "feed_forward_length"
	slides, own := c.readWindows(0, 6), c.blocks-c.size("attention.shared_kv_layers")
	perLayer, keysAreValues := object{}, false
	for block := range c.blocks {
		if slides(block) {
			c.config["num_key_value_heads"] = c.perBlock(kvHeads, block)
		} else {
			perLayer[strconv.Itoa(block)] = object{"head_dim": c.size("attention.key_length"), "num_key_value_heads": c.perBlock(kvHeads, block)}
			keysAreValues = keysAreValues || block < own && !c.blockHas(block, "attn_v.weight")
		}
		if block >= own { // some files have these all the same
			c.drop(inBlock(block, "attn_k"))
			c.drop(inBlock(block, "attn_v"))
		}
	}
	c.set(object{
		"head_dim": c.size("attention.key_length_swa"), "per_layer_config": perLayer, "attention_k_eq_v": keysAreValues,
		"num_kv_shared_layers": c.blocks - own, "intermediate_size": c.perBlock(intermediate, 0),
		"use_double_wide_mlp":         c.size(intermediate) > c.perBlock(intermediate, 0),
		"hidden_size_per_layer_input": c.size("embedding_length_per_layer_input"), "vocab_size_per_layer_input": c.config["vocab_size"],
		"enable_moe_block": c.size("expert_count") > 0, "rope_parameters": object{fullAttention: c.rope, slidingAttention: c.slidingRoPE()},
	})
	c.copy(map[string]string{"expert_count": "num_experts", "expert_used_count": "top_k_experts"})
	if divisors := c.vector("rope_freqs"); divisors != nil { // which are huge for the pairs that are not rotated
		rotated := slices.DeleteFunc(slices.Clone(divisors), func(d float32) bool { return d > 1e20 })
		if len(rotated) == 0 || slices.Min(rotated) != slices.Max(rotated) {
			c.refuse("rope_freqs.weight is not of Gemma 4's kind, and no other is supported")
		}
		maps.Copy(c.rope, object{"rope_type": "proportional", "factor": divisors[0], "partial_rotary_factor": float64(len(rotated)) / float64(len(divisors))})
	}
	delete(c.config, "rope_scaling")
	delete(c.config, "rope_theta")
}

// truncateKey is heddle's own, and marks a gpt-oss whose YaRN is truncated. That of the published models is not.
const truncateKey = "rope.scaling.yarn_truncate"

func (c *ggufConfig) gptOSS() {
	c.readWindows(0, 2)
	c.set(object{"num_local_experts": c.size("expert_count"), "intermediate_size": c.outputs("ffn_up_exps.weight")})
	if c.rope["rope_type"] == "yarn" {
		c.rope["truncate"] = c.key(truncateKey) == true
	}
}

// readSigmoidRouter is the inverse of [GGUF.describeSigmoidRouter].
func (c *ggufConfig) readSigmoidRouter() {
	c.set(object{"norm_topk_prob": c.key("expert_weights_norm") == true, "routed_scaling_factor": cmp.Or(c.number("expert_weights_scale"), 1)})
	c.copy(map[string]string{"expert_count": "n_routed_experts", "expert_group_count": "n_group", "expert_group_used_count": "topk_group"})
}

func (c *ggufConfig) glm4MoELite() {
	if !c.has("exp_probs_b.bias") || cmp.Or(c.size("expert_gating_func"), sigmoidGating) != sigmoidGating {
		c.refuse("of the deepseek2 models, only those with GLM-4.7-Flash's sigmoid router are supported")
	}
	c.readSigmoidRouter()
	rotated := c.size("rope.dimension_count")
	delete(c.config, "head_dim")
	c.set(object{
		"num_key_value_heads": c.size("attention.head_count"), "q_lora_rank": nil, "qk_rope_head_dim": rotated,
		"qk_nope_head_dim": cmp.Or(c.size("attention.key_length_mla"), c.size("attention.key_length")) - rotated,
		"v_head_dim":       cmp.Or(c.size("attention.value_length_mla"), c.size("attention.value_length")),
		"mlp_layer_types":  c.layerTypes(denseMLP, sparseMLP, func(block int) bool { return c.blockHas(block, "ffn_up.weight") }),
	})
	c.copy(map[string]string{"attention.q_lora_rank": "q_lora_rank", "attention.kv_lora_rank": "kv_lora_rank", "expert_shared_count": "n_shared_experts"})
}

func (c *ggufConfig) lfm2() {
	c.typesBy("shortconv.conv.weight", "conv")
	c.set(object{"intermediate_size": c.outputs("ffn_up.weight"), "block_auto_adjust_ff_dim": false})
	c.copy(map[string]string{"attention.layer_norm_rms_epsilon": "norm_eps", "shortconv.l_cache": "conv_L_cache"})
}

// readMamba2 is the inverse of [GGUF.describeMamba2]. It takes config.json's names for the sizes.
func (c *ggufConfig) readMamba2(heads, headSize, groups, state, kernel, convBias string) {
	c.copy(map[string]string{"ssm.time_step_rank": heads, "ssm.group_count": groups, "ssm.state_size": state, "ssm.conv_kernel": kernel})
	if n := c.size("ssm.time_step_rank"); n > 0 {
		c.set(object{headSize: c.size("ssm.inner_size") / n, convBias: c.has("ssm_conv1d.bias")})
	}
}

func (c *ggufConfig) granite() {
	c.copy(map[string]string{
		"embedding_scale": "embedding_multiplier", "attention.scale": "attention_multiplier", "residual_scale": "residual_multiplier", "logit_scale": "logits_scaling",
	})
	if c.number("attention.scale") == 0 {
		c.refuse("granite.attention.scale is missing")
	}
	// Granite 4 has other names for its modules. Only its files have the switch for RoPE.
	usesRoPE, isGranite4 := c.key("rope.scaling.finetuned").(bool)
	if !isGranite4 && c.architecture != "granite" {
		c.refuse("of the %s models, only Granite 4's are supported", c.architecture)
	}
	if !isGranite4 {
		return
	}
	c.typesBy("ssm_a", linearAttention)
	c.readMamba2("mamba_n_heads", "mamba_d_head", "mamba_n_groups", "mamba_d_state", "mamba_d_conv", "mamba_conv_bias")
	c.set(object{
		"model_type": "granitemoehybrid", "architectures": []string{"GraniteMoeHybridForCausalLM"}, "position_embedding_type": "nope",
		"num_local_experts": c.size("expert_count"), "shared_intermediate_size": cmp.Or(c.outputs("ffn_up_shexp.weight"), c.outputs("ffn_up.weight")),
	})
	if usesRoPE {
		c.config["position_embedding_type"] = "rope"
	}
}

func (c *ggufConfig) nemotronH() {
	pattern := slices.Repeat([]byte{nemotronMLP}, c.blocks)
	for block := range pattern {
		switch {
		case c.blockHas(block, "ssm_a"):
			pattern[block] = nemotronMamba
		case c.blockHas(block, "attn_output.weight"):
			pattern[block] = nemotronAttention
		case c.blockHas(block, "ffn_up_exps.weight"):
			pattern[block] = nemotronExperts
		}
	}
	c.config["hybrid_override_pattern"] = string(pattern)
	c.readMamba2("mamba_num_heads", "mamba_head_dim", "n_groups", "ssm_state_size", "conv_kernel", "use_conv_bias")
	c.readSigmoidRouter()
	c.copy(map[string]string{"expert_shared_feed_forward_length": "moe_shared_expert_intermediate_size"})
	c.config["layer_norm_epsilon"] = cmp.Or(c.number("attention.layer_norm_rms_epsilon"), c.number("attention.layer_norm_epsilon"), 1e-5)
	if latent := c.outputs("ffn_latent_down.weight"); latent > 0 {
		c.config["moe_latent_size"] = latent
	}
}
