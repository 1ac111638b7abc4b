package family

import (
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/weights"
)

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
