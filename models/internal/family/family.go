// Package family turns a config.json into a decoder. Each model_type has one file,
// which reads its keys, builds its blocks from package layers, and describes it to
// llama.cpp. docs/architecture.md says how to add one.
package family

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// Config holds the keys of config.json that every family has.
type Config struct {
	VocabSize     int                     `json:"vocab_size"`
	Hidden        int                     `json:"hidden_size"`
	Intermediate  int                     `json:"intermediate_size"`
	Layers        int                     `json:"num_hidden_layers"`
	NormEpsilon   float64                 `json:"rms_norm_eps"`
	Activation    string                  `json:"hidden_act"`
	TieEmbeddings bool                    `json:"tie_word_embeddings"`
	EOS           pyjson.OneOrMany[int32] `json:"eos_token_id"`
	InitRange     float64                 `json:"initializer_range"`
}

// The limits on a config's numbers of blocks, and of experts in each.
const (
	maxBlocks  = 1 << 10
	maxExperts = 1 << 12
)

// commonDefaults apply where neither config.json nor its family gives a value.
const commonDefaults = `{"rms_norm_eps": 1e-6, "hidden_act": "silu", "rope_theta": 10000,
	"max_position_embeddings": 2048, "initializer_range": 0.02}`

// An Architecture is a decoder that has no weights yet, and what else its family knows.
type Architecture struct {
	layers.Decoder
	Config
	Type         string                // model_type, or that of a multimodal checkpoint's text model
	Text         json.RawMessage       // the decoder's part of config.json
	Quantization *weights.Quantization // or nil

	MaxLength    int         // the most tokens in a text, or 0 if there is no limit
	OverflowsF16 bool        // activations are known to exceed fp16's range
	Multimodal   *Multimodal // or nil
	GGUF         *GGUF       // or nil if heddle writes none

	// Constants are vectors of integers, by name, that transformers saves although they follow from the config.
	Constants map[string][]int64

	class    string // the first of architectures, or ""
	defaults string
	sharded  []string // the paths of tables that checkpoints may hold in shards
	// renames are pairs of an old and a current part of a tensor's name. Tensors whose
	// names contain one of unused are dropped.
	renames, unused []string
	kept            []string // prefixes of the tensors for which [Architecture.Keeps] is true
	// moreArithmetic lists the family's own keys that change results but no tensor's shape.
	moreArithmetic []string
}

// A family builds an architecture from config.json, over its defaults. It calls
// [Architecture.refuse] for what it does not support.
type family struct {
	defaults string
	build    func(a *Architecture)
}

var families = map[string]family{}

// register adds a family. defaults is a JSON object of the values that transformers'
// config class has for missing keys.
func register(modelType, defaults string, build func(a *Architecture)) {
	families[modelType] = family{defaults, build}
}

// A configError is what refuse panics with. As in text/template, that frees the many
// functions of a family from passing errors up, and Parse returns it as any other.
type configError struct{ error }

func (a *Architecture) refuse(format string, args ...any) {
	panic(configError{fmt.Errorf(format, args...)})
}

// check refuses the config for err, unless that is nil.
func (a *Architecture) check(err error) {
	if err != nil {
		panic(configError{err})
	}
}

// Parse builds the architecture that a config.json describes.
func Parse(text []byte) (_ *Architecture, err error) {
	defer func() {
		r := recover()
		if refusal, ok := r.(configError); ok {
			err = refusal.error
		} else if r != nil {
			panic(r)
		}
	}()
	a := &Architecture{Text: text, unused: []string{".rotary_emb.inv_freq"}}
	if isOriginalMamba(text) {
		a.convertOriginalMamba()
	}
	var keys struct {
		Type         string                   `json:"model_type"`
		Quantization json.RawMessage          `json:"quantization_config"`
		Classes      pyjson.OneOrMany[string] `json:"architectures"`
	}
	a.check(pyjson.Unmarshal(a.Text, &keys))
	f, ok := families[keys.Type]
	if keys.Type == "" {
		a.refuse("model_type is missing; these are supported: %s", pyjson.Choices(families))
	} else if !ok {
		a.refuse("model_type %.50q is not supported; these are: %s", keys.Type, pyjson.Choices(families))
	}
	a.Type, a.defaults = keys.Type, f.defaults
	if len(keys.Classes) > 0 {
		a.class = keys.Classes[0]
	}
	a.Quantization, err = weights.ParseQuantization(keys.Quantization)
	a.check(err)
	f.build(a)
	a.Tied = a.TieEmbeddings
	return a, nil
}

// read fills a struct from the defaults and then from config.json. Give it a pointer
// field for a key whose null differs from its absence.
func (a *Architecture) read(v any) {
	for _, text := range [][]byte{[]byte(commonDefaults), []byte(a.defaults), a.Text} {
		a.check(pyjson.Unmarshal(text, v))
	}
}

// checkSize refuses a value of a key that is not from 1 to limit.
func (a *Architecture) checkSize(key string, n, limit int) {
	if n < 1 || n > limit {
		a.refuse("%s is %d; it must be from 1 to %d", key, n, limit)
	}
}

func (a *Architecture) checkConfig() {
	a.checkSize("vocab_size", a.VocabSize, weights.MaxSize)
	a.checkSize("hidden_size", a.Hidden, weights.MaxSize)
	a.checkSize("intermediate_size", a.Intermediate, weights.MaxSize)
	a.checkSize("num_hidden_layers", a.Layers, maxBlocks)
	if a.NormEpsilon < 0 {
		a.refuse("the norms' epsilon must not be negative")
	}
}

var activations = map[string]layers.Activation{
	"silu":              (*tensor.Tensor).SiLU,
	"swish":             (*tensor.Tensor).SiLU,
	"relu":              (*tensor.Tensor).ReLU,
	"gelu":              (*tensor.Tensor).GELU,
	"gelu_new":          (*tensor.Tensor).GELUTanh,
	"gelu_fast":         (*tensor.Tensor).GELUTanh,
	"gelu_pytorch_tanh": (*tensor.Tensor).GELUTanh,
}

func (a *Architecture) activation() layers.Activation {
	if activations[a.Activation] == nil {
		a.refuse("the activation %.50q is not supported; these are: %s", a.Activation, pyjson.Choices(activations))
	}
	return activations[a.Activation]
}

// TensorName returns the name that transformers has for a stored tensor after loading
// it, or "" if the decoder has no use for the tensor.
func (a *Architecture) TensorName(stored string) string {
	if a.Keeps(stored) || slices.ContainsFunc(a.unused, func(part string) bool { return strings.Contains(stored, part) }) {
		return ""
	}
	return strings.NewReplacer(a.renames...).Replace(stored)
}

// Load is [weights.Modules.Load], for a checkpoint whose tensors [Architecture.TensorName] has named.
func (a *Architecture) Load(c *weights.Checkpoint, q *weights.Quantization, o weights.Options) error {
	for _, name := range slices.Sorted(maps.Keys(a.Constants)) {
		if err := c.TakeConstant(name, a.Constants[name]); err != nil {
			return err
		}
	}
	for _, path := range a.sharded {
		if err := c.JoinShards(path); err != nil {
			return err
		}
	}
	return a.Modules.Load(c, q, o)
}

// arithmeticKeys change results but no tensor's shape. Training checkpoints record
// their fingerprint, so this list must stay as it is; a family adds to moreArithmetic.
var arithmeticKeys = []string{
	"num_attention_heads", "num_key_value_heads", "head_dim", "query_pre_attn_scalar",
	"rms_norm_eps", "layer_norm_epsilon", "residual_in_fp32", "hidden_act", "hidden_activation",
	"attn_logit_softcapping", "final_logit_softcapping",
	"sliding_window", "use_sliding_window", "max_window_layers", "sliding_window_pattern", "layer_types",
	"rope_theta", "rope_local_base_freq", "rope_scaling", "rope_parameters", "partial_rotary_factor",
	"max_position_embeddings", "original_max_position_embeddings",
}

// Arithmetic returns a fingerprint of those keys. It takes them as the file spells
// them, since values computed from them may round differently on another machine.
func (a *Architecture) Arithmetic() (string, error) {
	var keys pyjson.Fields
	if err := pyjson.Unmarshal(a.Text, &keys); err != nil {
		return "", err
	}
	wanted := slices.Concat(arithmeticKeys, a.moreArithmetic)
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool { return !slices.Contains(wanted, key) })
	text, err := json.Marshal(keys) // sorted, and without spaces
	sum := sha256.Sum256(text)
	return fmt.Sprintf("fingerprint %.8x", sum[:]), err
}
