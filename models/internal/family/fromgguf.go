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
// The family's description of that model to llama.cpp then says where each tensor is.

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
	case c.blocks < 1 || c.blocks > 1<<10:
		return nil, fmt.Errorf("it has %d blocks; block_count must be from 1 to %d", c.blocks, 1<<10)
	case c.key("attention.causal") == false:
		return nil, errors.New("its attention is not causal, as in a model for embeddings")
	case file.Keys["prism.hadamard.version"] != nil:
		return nil, errors.New("weights that need Hadamard transforms of their inputs are not supported")
	case embedding == nil:
		return nil, errors.New(`tensor "token_embd.weight" is missing`)
	}
	for block := c.blocks; block < min(c.size("block_count"), 1<<11); block++ { // those that predict more tokens
		c.drop(fmt.Sprintf("blk.%d.", block))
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
		if t, ok := c.file.Tensors[fmt.Sprintf("blk.%d.%s", block, name)]; ok {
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
	return c.file.Has(fmt.Sprintf("blk.%d.%s", block, name))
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

// readRoPE is the inverse of [GGUF.describeRoPE]. It spells the result as both transformers 4 and 5 do.
func (c *ggufConfig) readRoPE() {
	theta, context := cmp.Or(c.number("rope.freq_base"), 1e4), c.size("context_length")
	original, factor := cmp.Or(c.size("rope.scaling.original_context_length"), context), cmp.Or(c.number("rope.scaling.factor"), c.number("rope.scale_linear"), 1)
	c.rope = object{"rope_type": "default", "rope_theta": theta}
	kind, _ := c.key("rope.scaling.type").(string)
	switch long := c.vector("rope_factors_long"); {
	case long != nil:
		maps.Copy(c.rope, object{
			"rope_type": "longrope", "long_factor": long, "short_factor": c.vector("rope_factors_short"), "factor": float64(context) / float64(max(original, 1)),
			"attention_factor": cmp.Or(c.number("rope.scaling.attn_factor"), 1), "original_max_position_embeddings": original,
		})
	case kind == "yarn":
		maps.Copy(c.rope, object{"rope_type": kind, "factor": factor, "original_max_position_embeddings": original})
	case kind == "none", factor == 1:
	case kind == "linear", kind == "":
		maps.Copy(c.rope, object{"rope_type": "linear", "factor": factor})
	default:
		c.refuse("the RoPE scaling %.50q is not supported", kind)
	}
	c.set(object{"rope_theta": theta, "rope_parameters": c.rope})
	if c.rope["rope_type"] != "default" {
		c.config["rope_scaling"] = c.rope
	}
}

// readPartialRoPE reads how much of a head is rotated, in the families where that can be less than all.
func (c *ggufConfig) readPartialRoPE() {
	size := float64(max(c.headSize(), 1))
	rotated := cmp.Or(c.number("rope.dimension_count"), size)
	share := rotated / size
	if math.Floor(size*share) < rotated {
		share = math.Nextafter(share, 1)
	}
	c.config["partial_rotary_factor"], c.rope["partial_rotary_factor"] = share, share
}

// readLlama3RoPE finds the parameters that give the divisors of a file's frequencies. The
// share of each that is interpolated is a clamped line over the rotations of its pair. The
// line is that of the published Llamas, or else it goes through two neighbouring pairs.
func (c *ggufConfig) readLlama3RoPE() {
	const context = 8192 // any other would only scale the two limits
	divisors := c.vector("rope_freqs")
	if divisors == nil || slices.Max(divisors) == 1 && slices.Min(divisors) == 1 {
		return
	}
	factor, theta := float64(slices.Max(divisors)), cmp.Or(c.number("rope.freq_base"), 1e4)
	rotations := func(i int) float64 {
		return context * math.Pow(theta, -float64(i)/float64(len(divisors))) / (2 * math.Pi)
	}
	share := func(i int) float64 { return (1 - 1/float64(divisors[i])) / (1 - 1/factor) }
	gives := func(low, high float64) bool {
		for i, d := range divisors {
			t := min(max((high-rotations(i))/(high-low), 0), 1)
			if !(math.Abs((1-t+t/factor)*float64(d)-1) < 1e-5) {
				return false
			}
		}
		return true
	}
	low, high := 1.0, 4.0
	for i := 1; !gives(low, high); i++ {
		if i == min(len(divisors), 1<<11) {
			c.refuse("rope_freqs.weight is not of Llama 3's kind, and no other is supported")
			return
		}
		width := (rotations(i-1) - rotations(i)) / (share(i) - share(i-1))
		high = rotations(i) + share(i)*width
		low = high - width
	}
	if c.rope["rope_type"] != "default" {
		c.refuse("RoPE cannot have both %v scaling and rope_freqs.weight", c.rope["rope_type"])
	}
	maps.Copy(c.rope, object{"rope_type": "llama3", "factor": factor, "low_freq_factor": low, "high_freq_factor": high, "original_max_position_embeddings": context})
	c.config["rope_scaling"] = c.rope
}

// LoadGGUF gives a's modules their weights from the GGUF whose config a was parsed from.
func (a *Architecture) LoadGGUF(file *weights.Checkpoint, o weights.Options) error {
	switch {
	case a.GGUF == nil:
		return file.Errorf("its keys and tensors describe a %s model that llama.cpp could not run", a.Type)
	case len(a.GGUF.Differences) > 0:
		return file.Errorf("as a %s model it would give other results than in llama.cpp: %s", a.Type, a.GGUF.Differences[0])
	}
	for _, m := range a.All {
		if m.Kind == weights.Experts && m.Leaf() == "gate_up_proj" && file.Has(fusedExpertsName(m)+".weight") {
			a.GGUF.fusedExperts = append(a.GGUF.fusedExperts, m)
		}
	}
	if err := a.GGUF.unstack(file); err != nil {
		return err
	}
	return a.Modules.LoadGGUF(file, func(t weights.Tensor) weights.GGUFLayout { return a.GGUF.place(t, file) }, o)
}

// place says where an export would put t, which is where file has it.
func (g *GGUF) place(t weights.Tensor, file *weights.Checkpoint) weights.GGUFLayout {
	m := t.Module
	p, suffix := weights.GGUFLayout{Conversion: g.Conversion(m)}, strings.TrimPrefix(t.Name, m.Path)
	add := func(name string, shape []int) { p.Names, p.Shapes = append(p.Names, name), append(p.Shapes, shape) }
	if t.Name != m.WeightName() {
		p.Inputs = weights.Swap{}
	}
	pieces := g.Pieces(m, t.Shape)
	if pieces == nil {
		parts := g.Parts(m)
		for _, name := range parts {
			add(name+suffix, slices.Concat([]int{t.Shape[0] / len(parts)}, t.Shape[1:]))
		}
		if shape := g.Shapes[m]; shape != nil {
			p.Shapes[0] = shape
		}
		return p
	}
	suffix = ".weight"
	if t.Name != m.WeightName() {
		suffix = ".bias"
	}
	if whole := g.Name(m) + suffix; m.Kind != weights.Experts && file.Has(whole) { // as early converters left it
		add(whole, t.Shape)
		return p
	}
	for _, piece := range pieces {
		add(piece.Name+suffix, piece.Shape)
	}
	if m.Kind != weights.Experts {
		p.Join = joinHeads
	}
	return p
}
