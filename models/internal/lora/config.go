package lora

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// A Config is the part of adapter_config.json that changes results.
type Config struct {
	Type     string  `json:"peft_type"`
	Task     string  `json:"task_type"`
	Base     string  `json:"base_model_name_or_path"`
	Revision *string `json:"revision"`

	Rank          int                   `json:"r"`
	Alpha         float64               `json:"lora_alpha"`
	Dropout       float64               `json:"lora_dropout"`
	RSLoRA        bool                  `json:"use_rslora"`
	DoRA          bool                  `json:"use_dora,omitempty"`
	Targets       moduleSet             `json:"target_modules"`
	Excluded      moduleSet             `json:"exclude_modules"`
	Layers        pyjson.OneOrMany[int] `json:"layers_to_transform"`
	LayersPattern any                   `json:"layers_pattern"`
	ModulesToSave []string              `json:"modules_to_save"`
	Ranks         overrides             `json:"rank_pattern"`
	Alphas        overrides             `json:"alpha_pattern"`
	TokenIndices  tokenIndices          `json:"trainable_token_indices,omitempty"`

	// TargetParameters are suffixes of the names of weights, where Targets name modules.
	TargetParameters []string `json:"target_parameters,omitempty"`

	seed       uint64
	init       string
	vocabulary int      // or 0 for the base's
	Foreign    []string `json:"-"` // the keys that are set, and that PEFT does not know
}

// peftKeys lists the keys of PEFT 0.22's LoraConfig, with the JSON values that heddle
// supports, or nil for any. Each may also be null, false or empty.
var peftKeys = map[string][]string{
	"peft_type": {`"LORA"`, `"` + fullType + `"`}, "task_type": {`"CAUSAL_LM"`}, "bias": {`"none"`},
	// The other initialisations change the base's weights, in PEFT even on loading.
	"init_lora_weights": {"true", `"gaussian"`, `"eva"`, `"orthogonal"`, `"mica"`, `"nora"`},

	"base_model_name_or_path": nil, "revision": nil, "r": nil, "lora_alpha": nil, "lora_dropout": nil,
	"use_rslora": nil, "target_modules": nil, "exclude_modules": nil, "layers_to_transform": nil,
	"layers_pattern": nil, "modules_to_save": nil, "rank_pattern": nil, "alpha_pattern": nil,
	"trainable_token_indices": nil, "target_parameters": nil, "use_dora": nil,

	// These change nothing by themselves, or only how PEFT saves memory in the backward pass.
	"auto_mapping": nil, "inference_mode": nil, "peft_version": nil, "runtime_config": nil, "fan_in_fan_out": nil,
	"megatron_core": nil, "qalora_group_size": nil, "loftq_config": nil, "eva_config": nil, "corda_config": nil,
	"astra_config": nil, "lora_ga_config": nil, "velora_config": nil,

	// These change the forward pass in ways that heddle lacks.
	"use_qalora": {}, "use_bdlora": {}, "lora_bias": {}, "layer_replication": {},
	"alora_invocation_tokens": {}, "ensure_weight_tying": {}, "megatron_config": {}, "monteclora_config": {},
	"arrow_config": {}, "kasa_config": {},
}

// loraVariant matches the keys with which forks and later versions of PEFT turn on a
// variant of LoRA or scale it, such as use_mora. Other unknown keys are taken for a
// trainer's own notes and ignored, as PEFT ignores them. A variant that has tensors
// of its own is refused for those.
var loraVariant = regexp.MustCompile(`^use_\w+ora$|ora_config$|^(lora_)?scal(e|ing)`)

// plainLoRAKeys match loraVariant, and only say that a trainer used LoRA itself.
var plainLoRAKeys = []string{"use_lora", "use_qlora"}

// ParseConfig reads adapter_config.json, and refuses the options that heddle lacks.
func ParseConfig(text []byte) (Config, error) {
	c := Config{Rank: 8, Alpha: 8}
	var keys pyjson.Fields
	if err := pyjson.Unmarshal(text, &keys); err != nil {
		return c, err
	}
	if keys["peft_type"] == nil && (keys["lora_parameters"] != nil || keys["fine_tune_type"] != nil) {
		return c, errors.New("this adapter is in MLX's format, and heddle reads PEFT's; fuse it into its base with mlx_lm.fuse, and name the result as --model")
	}
	// peft_type comes first, so that another method is refused by its name and not for an option.
	for _, key := range append([]string{"peft_type"}, slices.Sorted(maps.Keys(keys))...) {
		value, set := keys.Compact(key)
		allowed, known := peftKeys[key]
		switch {
		case !set:
		case !known && (!loraVariant.MatchString(key) || slices.Contains(plainLoRAKeys, key)):
			c.Foreign = append(c.Foreign, key)
		case !known || allowed != nil && !slices.Contains(allowed, value):
			return c, fmt.Errorf("the PEFT option %.50q = %.100q is not supported", key, strings.Trim(value, `"`))
		}
	}
	err := pyjson.Unmarshal(text, &c)
	if c.Targets.names == nil && len(c.TargetParameters) == 0 {
		c.Targets.names = []string{"q_proj", "v_proj"}
	}
	return c, err
}
