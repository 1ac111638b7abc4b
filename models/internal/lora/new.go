package lora

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// Options is models.AdapterOptions, which documents the fields.
type Options struct {
	Full                   bool
	Rank                   int
	Alpha, Dropout         float64
	RSLoRA, DoRA           bool
	Modules, ModulesToSave []string
	Init                   string
	Seed                   uint64
}

// The values of Options.Init.
const (
	DefaultInit = "default"
	loftQInit   = "loftq"
)

// Options returns a's settings, without what only a file can say, such as a rank for each module.
func (a *Adapter) Options() Options {
	c := &a.config
	if a.IsFull() {
		return Options{Full: true}
	}
	modules := slices.Clone(c.Targets.names)
	for _, name := range c.TargetParameters {
		modules = append(modules, strings.TrimSuffix(name, ".weight"))
	}
	return Options{
		Rank: c.Rank, Alpha: c.Alpha, Dropout: c.Dropout, RSLoRA: c.RSLoRA, DoRA: c.DoRA, Init: cmp.Or(c.init, DefaultInit), Seed: c.seed,
		Modules: modules, ModulesToSave: slices.Clone(c.ModulesToSave),
	}
}

// NewConfig spells options as PEFT does, which takes "all-linear" only as the sole
// target. excluded is a regular expression for modules that PEFT must skip, or "".
func (b *Base) NewConfig(o Options, excluded string) (Config, error) {
	if o.Full {
		return b.fullConfig()
	}
	c := Config{
		Rank: o.Rank, Alpha: o.Alpha, Dropout: o.Dropout, RSLoRA: o.RSLoRA, DoRA: o.DoRA, Targets: moduleSet{names: []string{}},
		ModulesToSave: slices.Clone(o.ModulesToSave), seed: o.Seed, init: cmp.Or(o.Init, DefaultInit),
	}
	if err := b.addTargets(&c, o.Modules); err != nil {
		return c, err
	}
	for _, name := range o.ModulesToSave {
		if one := (Config{ModulesToSave: []string{name}}); !slices.ContainsFunc(b.All, one.copies) {
			return c, fmt.Errorf("this model has no module %q to save; it has %s and norms", name, b.moduleNames())
		}
	}
	if excluded != "" {
		c.Excluded = moduleSet{[]string{excluded}, true}
	}
	switch {
	case c.init == DefaultInit:
	case c.init != loftQInit:
		return c, fmt.Errorf("there is no initialisation %.50q; these exist: %s, %s", o.Init, DefaultInit, loftQInit)
	case b.Origin.Quant == weights.NoQuant:
		return c, errors.New("LoftQ compares weights before and after quantising them, so it needs a checkpoint of floats and --quant")
	case o.Alpha <= 0:
		return c, fmt.Errorf("LoftQ needs a positive LoRA alpha, not %v", o.Alpha)
	}
	err := b.trainAddedTokens(&c)
	return c, err
}

// addTargets lists the modules of Options.Modules in target_modules and target_parameters.
func (b *Base) addTargets(c *Config, names []string) error {
	ambiguous := b.expertParts()
	for _, name := range names {
		found := false
		add := func(list *[]string, suffix string) {
			found = true
			if !slices.Contains(*list, suffix) {
				*list = append(*list, suffix)
			}
		}
		for _, m := range b.All {
			suffix := name
			if name == AllLinear && isBlockLinear(m) {
				suffix = m.Leaf()
			}
			switch {
			case isParameter(m) && name == AllLinear && c.DoRA: // PEFT has no DoRA for experts
			case isParameter(m):
				target, err := parameterTarget(m, name, names)
				if err != nil {
					return err
				}
				if target != "" {
					add(&c.TargetParameters, target)
				}
			case !endsWith(m.Path, suffix):
			case ambiguous[suffix]:
				add(&c.Targets.names, withParent(m))
			default:
				add(&c.Targets.names, suffix)
			}
		}
		if !found {
			return fmt.Errorf("this model has no module %q; it has %s", name, b.moduleNames())
		}
	}
	return nil
}

// moduleNames lists the last parts of the paths that can have a pair, for a message.
func (b *Base) moduleNames() string {
	leaves := map[string]bool{}
	for _, m := range b.All {
		if adaptable(m) {
			leaves[m.Leaf()] = true
		}
	}
	return pyjson.Choices(leaves)
}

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
func (b *Base) pairParams(c *Config, m *weights.Module, shape []int, rank int) (_, _ param) {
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
