package lora

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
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
