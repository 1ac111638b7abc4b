package ollama

import (
	"maps"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/gguf"
)

// Ollama converted some models for an engine of its own, with other keys and names than
// llama.cpp has. It now translates them as it loads them, and this file does the same.

// A dialect is how such files differ for one architecture.
type dialect struct {
	architecture string            // llama.cpp's name for it, if that is another
	keys         map[string]string // llama.cpp's names for keys
	defaults     gguf.Keys         // of keys that are left out
	tensors      map[string]string // llama.cpp's names for tensors, less their block
	splitter     string            // the pre-tokenizer, which the file calls default
}

var deltaNetDialect = dialect{tensors: map[string]string{"ssm_dt": "ssm_dt.bias"}, splitter: "qwen35"}

var dialects = map[string]dialect{
	"gemma3": {keys: map[string]string{"rope.global.freq_base": "rope.freq_base", "rope.local.freq_base": "rope.freq_base_swa"}, defaults: gguf.Keys{"rope.freq_base": 1e6}},
	"gemma4": {tensors: map[string]string{"ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"}},
	"gptoss": {architecture: "gpt-oss", defaults: gguf.Keys{"rope.scaling.type": "yarn"}, splitter: "gpt-4o", tensors: map[string]string{
		"attn_out.weight": "attn_output.weight", "attn_out.bias": "attn_output.bias", "attn_sinks": "attn_sinks.weight", "ffn_norm.weight": "post_attention_norm.weight",
	}},
	"mistral3": {splitter: "tekken", keys: map[string]string{
		"rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier", "rope.scaling_beta": "attention.temperature_scale",
	}},
	"lfm2":           {splitter: "lfm2", tensors: map[string]string{"output_norm.weight": "token_embd_norm.weight"}},
	"glm4moelite":    {architecture: "deepseek2", splitter: "glm4", keys: map[string]string{"attention.key_length": "attention.key_length_mla"}},
	"nemotron_h_moe": {tensors: map[string]string{"ffn_latent_in.weight": "ffn_latent_down.weight", "ffn_latent_out.weight": "ffn_latent_up.weight"}},
	"qwen35":         deltaNetDialect,
	"qwen35moe":      deltaNetDialect,
}

// otherParts start the names of the tensors of vision and audio towers, and of blocks that predict more tokens.
var otherParts = []string{"v.", "a.", "mm.", "mtp.", "model.vision_tower."}

// Translate gives a GGUF the keys that llama.cpp would have written. It returns the
// function that does so for the name of a tensor, or returns "" if the decoder does not use it.
// A file of llama.cpp's own stays as it is.
func Translate(keys gguf.Keys) (rename func(tensor string) string) {
	const pre = "tokenizer.ggml.pre"
	architecture := gguf.Get(keys, "general.architecture", "")
	d := dialects[architecture]
	if d.architecture != "" {
		for name, value := range maps.Clone(keys) {
			if rest, ok := strings.CutPrefix(name, architecture+"."); ok {
				keys[d.architecture+"."+rest] = value
			}
		}
		architecture, keys["general.architecture"] = d.architecture, d.architecture
	}
	fill := func(name string, value any) {
		if keys[architecture+"."+name] == nil && value != nil {
			keys[architecture+"."+name] = value
		}
	}
	for old, name := range d.keys {
		fill(name, keys[architecture+"."+old])
	}
	for name, value := range d.defaults {
		fill(name, value)
	}
	if keys["gemma3.mm.tokens_per_image"] != nil { // every Gemma 3 that has a vision tower
		fill("rope.scaling.factor", 8.0)
	}
	if architecture == "llama" && slices.Contains(gguf.Get[[]string](keys, "tokenizer.ggml.tokens", nil), "<|start_header_id|>") {
		d.splitter = "llama-bpe"
	}
	if d.splitter != "" && gguf.Get(keys, pre, "default") == "default" {
		keys[pre] = d.splitter
	}
	return d.rename
}

func (d dialect) rename(tensor string) string {
	if slices.ContainsFunc(otherParts, func(prefix string) bool { return strings.HasPrefix(tensor, prefix) }) {
		return ""
	}
	leaf := tensor
	if parts := strings.SplitN(tensor, ".", 3); len(parts) == 3 && parts[0] == "blk" {
		leaf = parts[2]
	}
	if name, ok := d.tensors[leaf]; ok {
		return strings.TrimSuffix(tensor, leaf) + name
	}
	return tensor
}
