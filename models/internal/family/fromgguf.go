package family

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// A GGUF is loaded in two steps. Its keys give a config.json, which is parsed as any other.
// The family's description of that model to llama.cpp then says where each tensor is; see ggufload.go.

type object = map[string]any

// A ggufConfig builds the config.json of a GGUF. It keeps its first error.
type ggufConfig struct {
	file         *weights.Checkpoint
	architecture string
	config, rope object
	blocks       int
	err          error
}

// sharedKeys gives config.json's names for the keys that mean the same in every family that has them.
var sharedKeys = map[string]string{
	"context_length": "max_position_embeddings", "embedding_length": "hidden_size", "feed_forward_length": "intermediate_size",
	"attention.head_count": "num_attention_heads", "attention.head_count_kv": "num_key_value_heads",
	"attention.layer_norm_rms_epsilon": "rms_norm_eps", "attn_logit_softcapping": "attn_logit_softcapping",
	"final_logit_softcapping": "final_logit_softcapping", "expert_used_count": "num_experts_per_tok",
	"expert_feed_forward_length": "moe_intermediate_size",
}

// ConfigOfGGUF returns the config.json of the model that a GGUF holds. It takes the
// tensors out of the file that only describe the model, or that the decoder does not use.
func ConfigOfGGUF(file *weights.Checkpoint) ([]byte, error) {
	c := &ggufConfig{file: file, architecture: gguf.Get(file.Keys, "general.architecture", "")}
	f, ok := ggufFamilies[c.architecture]
	embedding := file.Tensors["token_embd.weight"].Shape
	c.blocks = c.size("block_count") - c.size("nextn_predict_layers")
	switch kind := gguf.Get(file.Keys, "general.type", "model"); {
	case kind != "model":
		return nil, fmt.Errorf("it is no model, but a GGUF of the type %.50q", kind)
	case !ok:
		return nil, fmt.Errorf("the architecture %.50q is not supported; these are: %s", c.architecture, pyjson.Choices(ggufFamilies))
	case c.blocks < 1 || c.blocks > maxBlocks:
		return nil, fmt.Errorf("it has %d blocks; block_count must be from 1 to %d", c.blocks, maxBlocks)
	case c.key("attention.causal") == false:
		return nil, errors.New("its attention is not causal, as in a model for embeddings")
	case file.Keys["prism.hadamard.version"] != nil:
		return nil, errors.New("weights that need Hadamard transforms of their inputs are not supported")
	case embedding == nil:
		return nil, errors.New(`tensor "token_embd.weight" is missing`)
	}
	for block := c.blocks; block < min(c.size("block_count"), 2*maxBlocks); block++ { // those that predict more tokens
		c.drop(inBlock(block, ""))
	}
	c.config = object{
		"model_type": f.modelType, "architectures": []string{f.class}, "num_hidden_layers": c.blocks, "vocab_size": embedding[0],
		"tie_word_embeddings": !file.Has("output.weight"), "attention_bias": c.has("attn_output.bias"), "mlp_bias": c.has("ffn_up.bias"),
		"intermediate_size": c.size("expert_feed_forward_length"), "num_key_value_heads": c.size("attention.head_count"),
		"head_dim": c.headSize(), "pad_token_id": nil, // the default of some classes is beyond a smaller vocabulary
	}
	c.copy(sharedKeys)
	c.readRoPE()
	if f.read != nil {
		f.read(c)
	}
	if c.err != nil {
		return nil, c.err
	}
	return json.Marshal(withPythonFloats(c.config))
}

// withPythonFloats gives whole floats their ".0", without which transformers refuses some of them.
func withPythonFloats(config object) object {
	spelled := maps.Clone(config)
	for key, value := range config {
		switch v := value.(type) {
		case float64:
			spelled[key] = json.Number(pyjson.FormatFloat(v))
		case object:
			spelled[key] = withPythonFloats(v)
		}
	}
	return spelled
}

func (c *ggufConfig) refuse(format string, args ...any) {
	c.err = cmp.Or(c.err, fmt.Errorf(format, args...))
}

func (c *ggufConfig) set(keys object) { maps.Copy(c.config, keys) }

// key returns the value of one of the architecture's keys, or nil.
func (c *ggufConfig) key(name string) any { return c.file.Keys[c.architecture+"."+name] }

// perBlock returns the value that a key has for a block, which may be that of all, or 0.
func (c *ggufConfig) perBlock(name string, block int) int {
	if list, ok := c.key(name).([]int); ok && block < len(list) {
		return list[block]
	}
	n, _ := c.key(name).(int)
	return n
}

// size returns an integer, the largest of a list, or 0.
func (c *ggufConfig) size(name string) int {
	if list, ok := c.key(name).([]int); ok && len(list) > 0 {
		return slices.Max(list)
	}
	return c.perBlock(name, 0)
}

func (c *ggufConfig) headSize() int {
	return cmp.Or(c.size("attention.key_length"), c.size("embedding_length")/max(c.size("attention.head_count"), 1))
}

// number returns a float, or 0.
func (c *ggufConfig) number(name string) float64 {
	x, _ := c.key(name).(float64)
	if math.IsNaN(x) || math.IsInf(x, 0) {
		c.refuse("%s.%s is %v", c.architecture, name, x)
	}
	return cmp.Or(x, float64(c.size(name)))
}

// copy gives config.json the numbers that some keys have. As in llama.cpp, 0 stands for none.
func (c *ggufConfig) copy(names map[string]string) {
	for from, to := range names {
		if n := c.size(from); n != 0 {
			c.config[to] = n
		} else if x := c.number(from); x != 0 {
			c.config[to] = x
		}
	}
}

// shape returns that of the first block's tensor with a name, or nil.
func (c *ggufConfig) shape(name string) []int {
	for block := range c.blocks {
		if t, ok := c.file.Tensors[inBlock(block, name)]; ok {
			return t.Shape
		}
	}
	return nil
}

func (c *ggufConfig) has(name string) bool { return c.shape(name) != nil }

// outputs returns the number of rows of a block's matrix, or of each expert's, or 0.
func (c *ggufConfig) outputs(name string) int {
	if shape := c.shape(name); len(shape) > 1 {
		return shape[len(shape)-2]
	}
	return 0
}

func (c *ggufConfig) blockHas(block int, name string) bool {
	return c.file.Has(inBlock(block, name))
}

func (c *ggufConfig) drop(prefix string) {
	for name := range c.file.Tensors {
		if strings.HasPrefix(name, prefix) {
			delete(c.file.Tensors, name)
		}
	}
}

// layerTypes returns a type for each block: yes where is reports true, and no elsewhere.
func (c *ggufConfig) layerTypes(yes, no string, is func(block int) bool) []string {
	types := slices.Repeat([]string{no}, c.blocks)
	for block := range types {
		if is(block) {
			types[block] = yes
		}
	}
	return types
}

// typesBy sets layer_types, in which a block has full attention unless it has a tensor.
func (c *ggufConfig) typesBy(name, layerType string) {
	c.config["layer_types"] = c.layerTypes(layerType, fullAttention, func(block int) bool { return c.blockHas(block, name) })
}

// readWindows reads sliding windows, given the architecture's defaults. A window of 0 is none.
func (c *ggufConfig) readWindows(window, period int) (slides func(block int) bool) {
	const pattern = "attention.sliding_window_pattern"
	window = cmp.Or(c.size("attention.sliding_window"), window)
	slides = func(block int) bool {
		if _, listed := c.key(pattern).([]int); listed {
			return c.perBlock(pattern, block) != 0
		}
		return window > 0 && (block+1)%cmp.Or(c.size(pattern), period) != 0
	}
	c.set(object{"layer_types": c.layerTypes(slidingAttention, fullAttention, slides), "sliding_window": cmp.Or(window, c.size("context_length"))})
	return slides
}

func (c *ggufConfig) vector(name string) []float32 {
	values, err := c.file.TakeVector(name + ".weight")
	c.err = cmp.Or(c.err, err)
	return values
}
