package family

import (
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/weights"
)

// A Stack is a tensor of a base GGUF that holds the rows of several linear layers, which
// read one input. llama.cpp's converter writes these so that they take a single matmul.
type Stack struct {
	Name    string // without .weight or .bias
	Modules []*weights.Module
}

// stackedNames gives the tensors that each kind of stack stands for, in order.
var stackedNames = map[string][]string{
	"attn_qkv": {"attn_q", "attn_k", "attn_v"}, "attn_qkv_gate": {"attn_qkv", "attn_gate"}, "ssm_beta_alpha": {"ssm_beta", "ssm_alpha"},
}

// unstack records the stacks of a file, and replaces each by the tensors that it stands for.
func (g *GGUF) unstack(file *weights.Checkpoint) error {
	modules := map[string]*weights.Module{}
	for _, m := range g.t.All {
		modules[g.Parts(m)[0]] = m
	}
	for block := range g.t.Layers {
		for _, kind := range slices.Sorted(maps.Keys(stackedNames)) {
			s := Stack{Name: inBlock(block, kind)}
			var names []string
			var rows []int
			for _, name := range stackedNames[kind] {
				if m := modules[inBlock(block, name)]; m != nil {
					s.Modules, names, rows = append(s.Modules, m), append(names, inBlock(block, name)), append(rows, m.Shape[0])
				}
			}
			if len(names) < len(stackedNames[kind]) || !file.Has(s.Name+".weight") {
				continue
			}
			g.Stacks = append(g.Stacks, s)
			for _, suffix := range []string{".weight", ".bias"} {
				if err := file.SplitRows(s.Name, suffix, names, rows); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
