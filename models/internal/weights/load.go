package weights

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/tensor"
)

// Options say how weights are held on a device.
type Options struct {
	DType     tensor.DType
	Quant     string // how the blocks' matrices are quantised on load
	MatMul    string // and how they are multiplied
	Trainable bool   // keep fp32, so that an optimiser can update the weights
	// Declared is the format that config.json gives, or nil. [Modules.Draw] follows it unless Quant is set.
	Declared *Quantization
}

// Check refuses options that no model can be loaded with.
func (o Options) Check() error {
	_, known := quantizers[o.Quant]
	switch {
	case !o.DType.IsFloat():
		return fmt.Errorf("a model's dtype must be f32, bf16 or f16, not %v", o.DType)
	case !known:
		return fmt.Errorf("there is no quantisation %.50q; these exist: %s", o.Quant, pyjson.Choices(quantizers))
	case o.MatMul != ExactMatMul && o.MatMul != Int8MatMul:
		return fmt.Errorf("--matmul must be exact or int8, not %.50q", o.MatMul)
	case o.Trainable && o.MatMul == Int8MatMul:
		return errors.New("--matmul int8 is for frozen weights; train an adapter")
	case o.Trainable && o.Quant != NoQuant:
		return fmt.Errorf("weights in %s cannot be trained; train an adapter", o.Quant)
	}
	return nil
}

func (o Options) storageType(m *Module) tensor.DType {
	if o.Trainable || m.Kind == Parameter {
		return tensor.F32
	}
	return o.DType
}

// newWeight returns the weight for a tensor of floats. Only the matrices of the
// blocks are quantised, so the embedding, the head and routers keep their precision.
func (o Options) newWeight(t Tensor, s Stored) *Weight {
	quantize := quantizers[o.Quant]
	if quantize == nil || !t.isQuantizable() {
		return Plain(t.Name, s, o.storageType(t.Module))
	}
	matrix := func() *tensor.Tensor { return s.Whole().Cast(tensor.F32) }
	w := packedWeight(t.Name, quantizeStack(quantize, matrix, s.Shape), s.DType, s.Shape)
	w.Unquantized = matrix
	return w
}

// Load gives each module its weights from c, whose quantised format is q, or nil. It
// checks names and shapes, but reads no matrix until a run needs it.
func (ms *Modules) Load(c *Checkpoint, q *Quantization, o Options) (err error) {
	// As in transformers, a stored head is used whatever the config says. Some tools
	// store only the head of a tied pair, and torch.save stores both names.
	embedding, head := ms.Embedding.WeightName(), ms.Head.WeightName()
	if ms.Tied && !c.Has(embedding) {
		c.Rename(strings.NewReplacer(head, embedding).Replace)
	}
	if ms.Tied && c.Has(embedding) && c.Has(head) && *c.Tensors[embedding].Data == *c.Tensors[head].Data {
		delete(c.Tensors, head)
	}
	ms.Tied = ms.Tied && !c.Has(head)
	for _, t := range ms.Tensors() {
		*t.Weight, err = c.takeWeight(t, q, o)
		if err != nil {
			return err
		}
	}
	ms.finish(o)
	if q != nil {
		maps.DeleteFunc(c.Tensors, func(name string, _ safetensors.Tensor) bool { return activationScale.MatchString(name) })
	}
	return c.CheckAllTaken()
}

// takeWeight keeps a quantised tensor in its format, and holds any other as o says.
func (c *Checkpoint) takeWeight(t Tensor, q *Quantization, o Options) (w *Weight, err error) {
	var s Stored
	if t.isMatrices() {
		r := c.newPartReader(t.Module)
		if q != nil {
			w, err = quantMethods[q.Method].take(r, q)
		}
		if w != nil || err != nil {
			return w, err
		}
		s, err = r.takeFloats()
	} else {
		s, err = c.Take(t.Name, t.Shape...)
	}
	if err != nil {
		return nil, err
	}
	return o.newWeight(t, s), nil
}

// finish ties the head, and prepares the matmuls that o asks for.
func (ms *Modules) finish(o Options) {
	if o.MatMul == Int8MatMul {
		ms.multiplyInInt8()
	}
	if ms.Tied {
		ms.Head.Weight = ms.Embedding.Weight
	}
}
