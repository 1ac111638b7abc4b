package lora

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file holds the pairs of experts and routers. Neither is an nn.Linear, so PEFT
// names their weights in target_parameters.

// PerExpert returns the pair of a stack of experts as [experts, rank, in] and [experts, out, rank].
// PEFT stores A as [experts·rank, in], and B as [out, rank·experts].
func (p *Pair) PerExpert(experts int) (a, b *tensor.Tensor) {
	a, b = p.A.Value(), p.B.Value()
	return a.Reshape(experts, -1, a.Dim(1)), b.Reshape(b.Dim(0), -1, experts).Permute(2, 0, 1)
}

// AdaptsExperts reports whether a, which may be nil, has a pair on any experts.
func (a *Adapter) AdaptsExperts() bool {
	return a != nil && slices.ContainsFunc(a.modules.All, func(m *weights.Module) bool { return m.Kind == weights.Experts && a.Pair(m) != nil })
}

// isParameter reports whether PEFT can adapt m only through target_parameters.
func isParameter(m *weights.Module) bool { return m.Kind == weights.Experts || m.Gate && m.Bypassed }

// targetsParameter reports whether target_parameters names m's weight.
func (c *Config) targetsParameter(m *weights.Module) bool {
	return slices.ContainsFunc(c.TargetParameters, func(suffix string) bool { return endsWith(m.WeightName(), suffix) })
}

// checkParameter refuses a pair that target_parameters asks for, if PEFT or heddle lacks it.
func (c *Config) checkParameter(m *weights.Module) error {
	switch {
	case m.Block < 0 || m.Kind != weights.Linear && m.Kind != weights.Experts:
		return fmt.Errorf("target_parameters names %s; only the experts and the linear layers of blocks are supported there", m.WeightName())
	case c.Dropout != 0:
		return fmt.Errorf("PEFT cannot load a LoRA pair on %s with dropout; set --dropout 0, or name other layers in --modules", m.Path)
	case c.DoRA:
		return fmt.Errorf("PEFT cannot load DoRA on %s; leave --dora out, or name other layers in --modules", m.Path)
	case c.init == loftQInit && m.Kind == weights.Experts:
		return errors.New("LoftQ is not supported on experts; use --init default, or name other layers in --modules")
	}
	return nil
}

// wrapperPath returns the path under which PEFT stores the pair of the experts m. It wraps
// their module once for each targeted weight, so each later one adds a level.
func (b *Base) wrapperPath(c *Config, m *weights.Module) string {
	levels := 0
	for _, later := range b.All[m.Index+1:] {
		if later.Kind == weights.Experts && later.Parent() == m.Parent() && c.targetsParameter(later) {
			levels++
		}
	}
	return m.Parent() + strings.Repeat(".base_layer", levels)
}

// namesPart reports whether a name of Options.Modules is that of a part of the experts m.
func namesPart(m *weights.Module, part, name string) bool { return endsWith(m.Parent()+"."+part, name) }

// parameterTarget returns the entry of target_parameters for m that a name of
// Options.Modules stands for, or "". names are all of Options.Modules.
func parameterTarget(m *weights.Module, name string, names []string) (string, error) {
	part := slices.IndexFunc(m.Parts, func(part string) bool { return namesPart(m, part, name) })
	switch {
	case name == AllLinear && m.Kind == weights.Experts:
		return withParent(m), nil
	case endsWith(m.Path, name):
		return name + strings.TrimPrefix(m.WeightName(), m.Path), nil
	case part < 0:
		return "", nil
	}
	for _, other := range m.Parts {
		if !slices.ContainsFunc(names, func(name string) bool { return name == AllLinear || namesPart(m, other, name) }) {
			return "", fmt.Errorf("the experts hold %s as one matrix, %s, so --modules must name both or neither", strings.Join(m.Parts, " and "), m.Leaf())
		}
	}
	return strings.TrimSuffix(name, m.Parts[part]) + m.Leaf(), nil
}

// withParent returns the last two parts of m's path.
func withParent(m *weights.Module) string {
	return m.Path[strings.LastIndexByte(m.Parent(), '.')+1:]
}

// expertParts returns the names that the experts' own layers have, such as gate_proj. PEFT
// takes such a name in target_modules for the experts', and doubles their rank.
func (b *Base) expertParts() map[string]bool {
	parts := map[string]bool{}
	for _, m := range b.All {
		for _, part := range m.Parts {
			parts[part] = true
		}
	}
	return parts
}

// checkStacked refuses an adapter with a pair for each expert by itself.
func (b *Base) checkStacked(s *Saved) error {
	for _, m := range b.All {
		if m.Parts != nil && s.Has(peftPrefix+m.PartPaths()[0]+".lora_A.weight") {
			return errors.New("it has a LoRA pair for each expert, as with transformers 4, which is not supported; load it in PEFT with transformers 5 and save it again")
		}
	}
	return nil
}
