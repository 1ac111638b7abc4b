package models

import (
	"errors"
	"fmt"
)

// quantizationFile is the quantization_config of a quantised checkpoint.
type quantizationFile struct {
	Method string `json:"quant_method"`

	Int8 bool `json:"load_in_8bit"` // bitsandbytes
}

// A quantMethod reads the checkpoints of one quant_method.
type quantMethod struct {
	check func(q *quantizationFile) error
	// take returns nil for a linear layer that the checkpoint holds as floats.
	take func(c *checkpoint, mod *module, q *quantizationFile) (*weight, error)
}

var quantMethods = map[string]quantMethod{
	"bitsandbytes": {checkBitsAndBytes, (*checkpoint).takeBitsAndBytes},
}

// check accepts nil, which is a checkpoint of floats.
func (q *quantizationFile) check() error {
	if q == nil {
		return nil
	}
	method, ok := quantMethods[q.Method]
	if !ok {
		return fmt.Errorf("the quant_method %.50q is not supported; these are: %s", q.Method, names(quantMethods))
	}
	if err := method.check(q); err != nil {
		return fmt.Errorf("quantization_config (%s): %w", q.Method, err)
	}
	return nil
}

func checkBitsAndBytes(q *quantizationFile) error {
	if q.Int8 {
		return errors.New("load_in_8bit is not supported; use the model's 16-bit checkpoint with --quant int8")
	}
	return nil
}

// takeWeight returns a module's weight or bias in the form that c holds it, or
// else as the options ask.
func (m *Model) takeWeight(c *checkpoint, mod *module, name string, shape []int) (*weight, error) {
	if q := m.file.Quantization; q != nil && mod.kind == linearModule && len(shape) == 2 {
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
