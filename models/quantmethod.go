package models

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// quantizeConfigName is where AutoGPTQ put what is now config.json's quantization_config.
const quantizeConfigName = "quantize_config.json"

// quantizationFile is the quantization_config of a quantised checkpoint.
type quantizationFile struct {
	Method string `json:"quant_method"`

	// Of bitsandbytes, whose weights each bring the rest of their settings.
	FourBits  bool `json:"load_in_4bit"`
	EightBits bool `json:"load_in_8bit"`

	// Of GPTQ and AWQ. Three keys have served for the format.
	Bits             int    `json:"bits"`
	Group            int    `json:"group_size"`
	CheckpointFormat string `json:"checkpoint_format"`
	Format           string `json:"format"`
	Version          string `json:"version"`
	ZeroPoint        *bool  `json:"zero_point"`
	Rotation         string `json:"rotation"`
}

// A quantMethod reads the checkpoints of one quant_method.
type quantMethod struct {
	check func(q *quantizationFile) error
	// take returns nil for a linear layer that the checkpoint holds as floats.
	take func(c *checkpoint, mod *module, q *quantizationFile) (*weight, error)
}

var quantMethods = map[string]quantMethod{
	"bitsandbytes": {checkBitsAndBytes, (*checkpoint).takeBitsAndBytes},
	"gptq":         {checkGPTQ, (*checkpoint).takeGPTQ},
	"awq":          {checkAWQ, (*checkpoint).takeAWQ},
}

// parseQuantization returns nil for null or no text, which is a checkpoint of floats.
func parseQuantization(text []byte) (*quantizationFile, error) {
	if len(text) == 0 || string(text) == "null" {
		return nil, nil
	}
	q := &quantizationFile{Bits: 4, Group: 128}
	err := pyjson.Unmarshal(text, q) // another method's keys may have other types, so name it first
	switch {
	case q.Method != "": // the earliest files of these two name none
	case q.FourBits || q.EightBits:
		q.Method = "bitsandbytes"
	default:
		q.Method = "gptq"
	}
	method, ok := quantMethods[q.Method]
	if !ok {
		return nil, fmt.Errorf("the quant_method %.50q is not supported; these are: %s", q.Method, names(quantMethods))
	}
	if err == nil {
		err = method.check(q)
	}
	if err != nil {
		return nil, fmt.Errorf("quantisation by %s: %w", q.Method, err)
	}
	return q, nil
}

// adoptQuantization prepares m for a checkpoint that may be quantised. As in
// transformers, one that is overrules the options.
func (m *Model) adoptQuantization(c *checkpoint) (err error) {
	isCodes := func(name string) bool { return strings.HasSuffix(name, ".qweight") }
	if m.quantization == nil && slices.ContainsFunc(slices.Collect(maps.Keys(c.tensors)), isCodes) {
		m.quantization, err = parseFile(c.source, quantizeConfigName, parseQuantization)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s has quantised weights, but no quantization_config and no %s", c.label, quantizeConfigName)
		} else if err != nil {
			return err
		}
	}
	if m.quantization == nil {
		return nil
	}
	if m.options.Trainable {
		return fmt.Errorf("%s is quantised, so its weights cannot be trained; train an adapter", c.label)
	}
	m.options.Quant, m.origin.Quant = noQuant, noQuant
	return nil
}

// takeWeight returns a module's weight or bias in the form that c holds it, or
// else as the options ask.
func (m *Model) takeWeight(c *checkpoint, mod *module, name string, shape []int) (*weight, error) {
	if q := m.quantization; q != nil && mod.kind == linearModule && len(shape) == 2 {
		if w, err := quantMethods[q.Method].take(c, mod, q); w != nil || err != nil {
			return w, err
		}
	}
	s, err := c.take(name, shape...)
	if err != nil {
		return nil, err
	}
	return m.newWeight(mod, name, s), nil
}
