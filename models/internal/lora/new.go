package lora

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A param is one trained tensor of an adapter.
type param struct {
	name  string // in PEFT's file
	shape []int
	init  weights.Initializer
}

func (p param) initial(seed uint64) *tensor.Tensor {
	return p.init(weights.RandomKey(seed, p.name), p.shape...)
}

// New returns the adapter that c describes, initialised as PEFT does.
func (b *Base) New(c Config) (*Adapter, error) {
	return b.build(c, func(p param) (*tensor.Tensor, error) { return p.initial(c.seed), nil })
}

// newAdapter returns an adapter with no weights yet.
func (b *Base) newAdapter(c Config) *Adapter {
	a := &Adapter{
		config: c, modules: b.Modules, vocabulary: cmp.Or(c.vocabulary, b.Vocabulary()), lock: semaphore.NewWeighted(math.MaxInt64),
		pairs: map[int]*Pair{}, rows: map[int]*TokenRows{}, copies: map[string]*tensor.Var{}, frozen: map[string]*weights.Weight{},
	}
	a.setBase(b, b.Origin, b.Tokenizer)
	return a
}

// build makes the Vars that c asks for, from the values that valueOf returns.
func (b *Base) build(c Config, valueOf func(param) (*tensor.Tensor, error)) (*Adapter, error) {
	a := b.newAdapter(c)
	for _, m := range b.All {
		if m.Kind == weights.Embedding && m.Block < 0 && m != b.Embedding && m.Shape[0] < a.vocabulary {
			return nil, fmt.Errorf("the vocabulary cannot grow to %d tokens, since %s has only %d rows; use tokens that the model has", a.vocabulary, m.Leaf(), m.Shape[0])
		}
	}
	if a.IsFull() {
		return a, b.copyAll(a, valueOf)
	}
	selector, err := newSelector(&c)
	if err != nil {
		return nil, err
	}
	if len(c.TargetParameters) > 0 && !slices.ContainsFunc(b.All, c.targetsParameter) {
		return nil, fmt.Errorf("target_parameters is %.100q, and this model has no such weight", strings.Join(c.TargetParameters, ", "))
	}
	var firstErr error
	newVar := func(p param) *tensor.Var {
		value, err := valueOf(p)
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			return nil
		}
		a.vars = append(a.vars, tensor.NewVar(p.name, value.Cast(tensor.F32)))
		return a.vars[len(a.vars)-1]
	}
	for _, m := range b.All {
		shape := m.Shape
		if slices.Contains(b.Tables(), m) {
			shape = []int{a.vocabulary, m.Shape[1]}
		}
		switch rank, scale, err := selector.pairFor(m); {
		case c.copies(m):
			for _, t := range m.Tensors() {
				a.copies[t.Name] = newVar(b.copyParam(t, a.vocabulary))
			}
		case err != nil:
			return nil, err
		case rank > 0:
			pa, pb := b.pairParams(&c, m, shape, rank)
			if c.init == loftQInit && m.Weight.Unquantized != nil {
				pa, pb = b.loftQ(m, pa, pb, scale, c.seed)
			}
			a.pairs[m.Index] = &Pair{A: newVar(pa), B: newVar(pb), Scale: scale, Dropout: c.Dropout}
			if c.DoRA {
				a.pairs[m.Index].Magnitude = newVar(b.magnitudeParam(m, pa, pb, scale, c.seed))
			}
		}
	}
	if err := b.addTokenRows(a, newVar); err != nil {
		return nil, err
	}
	if len(a.vars) == 0 && firstErr == nil {
		return nil, fmt.Errorf("the adapter names no module of this model; it has %s", b.moduleNames())
	}
	return a, firstErr
}

// copyParam returns the copy of a tensor that is trained in full.
func (b *Base) copyParam(t weights.Tensor, vocabulary int) param {
	if m := t.Module; slices.Contains(b.Tables(), m) {
		return fixed(peftPrefix+t.Name, []int{vocabulary, m.Shape[1]}, func() *tensor.Tensor { return b.initialTable(m, vocabulary) })
	}
	return fixed(peftPrefix+t.Name, t.Shape, (*t.Weight).Whole)
}

// fixed returns a param whose initial value is not random.
func fixed(name string, shape []int, value func() *tensor.Tensor) param {
	return param{name, shape, func(*tensor.Tensor, ...int) *tensor.Tensor { return value() }}
}

// pairParams returns A and B for a weight of the given shape. B·A starts as zero,
// because B does, or for an embedding A.
func (b *Base) pairParams(c *Config, m *weights.Module, shape []int, rank int) (pa, pb param) {
	zeros := func(_ *tensor.Tensor, shape ...int) *tensor.Tensor { return tensor.Zeros(tensor.F32, shape...) }
	prefix := peftPrefix + m.Path
	if m.Kind == weights.Embedding {
		return param{prefix + ".lora_embedding_A", []int{rank, shape[0]}, zeros}, param{prefix + ".lora_embedding_B", []int{shape[1], rank}, tensor.Normal}
	}
	if m.Kind == weights.Experts {
		prefix, shape, rank = peftPrefix+b.wrapperPath(c, m), shape[1:], rank*shape[0]
	}
	return param{prefix + ".lora_A.weight", []int{rank, shape[1]}, weights.FanInUniform}, param{prefix + ".lora_B.weight", []int{shape[0], rank}, zeros}
}
