package lora

import (
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file holds full fine-tuning. A full adapter has a copy of every tensor, which starts
// from the model's files. A pass under it reads no Var of the base, so those take no memory.

// fullType is the peft_type of a full adapter. Only checkpoints hold such a config.
const fullType = "HEDDLE_FULL"

// IsFull reports whether a, which may be nil, replaces every tensor of the model.
func (a *Adapter) IsFull() bool { return a != nil && a.config.Type == fullType }

func (b *Base) fullConfig() (Config, error) {
	c := Config{Type: fullType, Targets: moduleSet{names: []string{}}}
	if b.Origin.Quant != weights.NoQuant {
		return c, errors.New("--full trains the weights themselves, which --quant would round; leave one of the two out")
	}
	for _, m := range b.All {
		if multiplied, _ := m.Weight.InInt8(); multiplied {
			return c, errors.New("--matmul int8 is for frozen weights, and --full leaves none; leave one of the two out")
		}
	}
	if len(b.AddTokens) > 0 {
		c.vocabulary = max(b.Vocabulary(), b.Tokenizer.Len())
	}
	return c, nil
}

// copyAll gives a a Var for each tensor, under transformers' name. A tied head shares the embedding's.
func (b *Base) copyAll(a *Adapter, valueOf func(param) (*tensor.Tensor, error)) error {
	for _, t := range b.Tensors() {
		dtype := b.DType
		if w := *t.Weight; !w.Packed() {
			dtype = w.Value().DType()
		}
		value, err := valueOf(b.copyParam(t, a.vocabulary))
		if err != nil {
			return err
		}
		a.copies[t.Name] = tensor.NewVar(t.Name, value.Cast(dtype))
		a.vars = append(a.vars, a.copies[t.Name])
	}
	if b.Tied {
		a.copies[b.Head.WeightName()] = a.copies[b.Embedding.WeightName()]
	}
	return nil
}

// A Sharding gives each rank a part of each weight of a full adapter.
type Sharding struct {
	// Shards has a Var for each of the adapter's, with this rank's range of its flat elements.
	Shards map[*tensor.Var]*tensor.Var
	// Gather joins the shards of all ranks, which may end in padding.
	Gather func(shard *tensor.Tensor) *tensor.Tensor
}

// Shard makes passes under a gather its weights from s, or read its own Vars again if s is nil.
func (a *Adapter) Shard(s *Sharding) { a.sharding.Store(s) }

// IsSharded reports whether a, which may be nil, holds only this rank's part of its weights.
func (a *Adapter) IsSharded() bool { return a != nil && a.sharding.Load() != nil }

// copyWeight returns the weight that a copy holds, to be exported as dtype.
func (a *Adapter) copyWeight(v *tensor.Var, dtype tensor.DType) *weights.Weight {
	s := a.sharding.Load()
	if s == nil {
		return &weights.Weight{Var: v, Stored: weights.Current(v, dtype)}
	}
	shape := v.Value().Shape()
	return weights.Derived(s.Shards[v], dtype, shape, func(shard *tensor.Tensor) *tensor.Tensor {
		return s.Gather(shard).Slice(0, 0, ir.Size(shape)).Reshape(shape...)
	})
}

// View returns the full adapter a as it will be after [Adapter.TrainOn], for an export. The
// view holds no weights: it reads a few rows at a time from the bytes that data gives for a Var.
func (a *Adapter) View(b *Base, template, promptFormat string, data func(*tensor.Var) io.ReaderAt) (*Adapter, error) {
	origin, tok, err := a.afterTraining(b, template, promptFormat)
	if err != nil {
		return nil, err
	}
	view := b.newAdapter(a.config)
	view.setBase(b, origin, tok)
	for name, v := range a.copies {
		view.frozen[name] = &weights.Weight{Var: v, Stored: weights.FromBytes(data(v), v.Value().DType(), v.Value().Shape())}
	}
	return view, nil
}

// Decays reports whether weight decay applies to one of a's Vars. transformers' Trainer
// exempts biases and norms by their names, and skips what has no gradient.
func (a *Adapter) Decays(v *tensor.Var) bool {
	if !a.IsFull() {
		return v.Value().Rank() > 1 || strings.HasSuffix(v.Name(), magnitudeSuffix)
	}
	for _, m := range a.modules.All {
		if m.Frozen && m.WeightName() == v.Name() {
			return false
		}
	}
	return !exemptFromDecay.MatchString(v.Name())
}

var exemptFromDecay = regexp.MustCompile(`(?i)bias|layernorm|rmsnorm|(^|[._])norm($|\.)`)
