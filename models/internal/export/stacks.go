package export

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// isStacked reports whether the base GGUF holds m in one tensor with other modules.
func (e *exporter) isStacked(m *weights.Module) bool {
	return slices.ContainsFunc(e.arch.GGUF.Stacks, func(s family.Stack) bool { return slices.Contains(s.Modules, m) })
}

// addStackPair adds one pair for such a tensor, if any of its modules has one. Their As are
// stacked, and their Bs lie along a diagonal, for llama.cpp to scale by alpha over the summed rank.
func (e *exporter) addStackPair(f *gguf.File, s family.Stack, alpha float64, element gguf.Type) {
	var as, bs []*tensor.Tensor
	rank, rows := 0, 0
	for _, m := range s.Modules {
		if pair := e.adapter.Pair(m); pair != nil {
			as = append(as, pair.A.Value())
			b := e.arch.GGUF.Conversion(m).Apply(pair.B.Value().MulConst(pair.Scale))
			bs, rank = append(bs, b.Pad(0, rows, 0)), rank+b.Dim(1)
		}
		rows += m.Shape[0]
	}
	if rank == 0 {
		return
	}
	for i, b := range bs {
		bs[i] = b.Pad(0, 0, rows-b.Dim(0))
	}
	e.addTensor(f, s.Name+".weight.lora_a", scaled(tensor.Concat(0, as...), 1), element)
	e.addTensor(f, s.Name+".weight.lora_b", scaled(tensor.Concat(1, bs...), float64(rank)/alpha), element)
}

// scaled returns t times a factor as an output.
func scaled(t *tensor.Tensor, factor float64) output {
	rows := func(start, end int) *tensor.Tensor { return t.Slice(0, start, end).MulConst(factor) }
	return output{Stored: weights.Stored{DType: tensor.F32, Shape: t.Shape(), Rows: rows}}
}
