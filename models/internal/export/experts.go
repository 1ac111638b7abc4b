package export

import (
	"io"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// unstacked returns a tensor for each expert and part of t, named as in the checkpoint.
// Parts that are computed together wait on the host until each has been written.
func (e *exporter) unstacked(t output, dtype tensor.DType) (sources []safetensors.Source) {
	m, step := t.module, 1
	if t.whole {
		step = t.Shape[0]
	}
	e.total += int64(ir.Size(t.Shape))
	elements, waiting := ir.Size(m.PartShape()), map[int][]byte{}
	computeAround := func(part int) error {
		start := part / len(m.Parts) / step * step
		raw, err := e.compute(t, dtype, start, start+step)
		for i, size := start*len(m.Parts), elements*dtype.Bytes(); len(raw) > 0; i++ {
			waiting[i], raw = raw[:size], raw[size:]
		}
		return err
	}
	for i, path := range m.PartPaths() {
		info := safetensors.Info{Name: path + ".weight", DType: safetensors.DTypeOf(ir.DType(dtype)), Shape: m.PartShape()}
		sources = append(sources, safetensors.Source{Info: info, WriteData: func(w io.Writer) error {
			if waiting[i] == nil {
				if err := computeAround(i); err != nil {
					return err
				}
			}
			_, err := w.Write(waiting[i])
			delete(waiting, i)
			e.advance(elements)
			return err
		}})
	}
	return sources
}

// addPieces adds the pieces that llama.cpp holds t in, and returns how many of them need more bits than wanted.
func (e *exporter) addPieces(f *gguf.File, t output, pieces []family.Piece, wanted gguf.Type) (widened int) {
	t.whole = t.whole || t.module.Kind != weights.Experts
	for _, piece := range pieces {
		name, element := piece.Name+".bias", gguf.F32
		if len(piece.Shape) == 3 {
			name, element = piece.Name+".weight", wanted.Fitting(piece.Shape[2])
			if element != wanted {
				widened++
			}
		}
		f.Add(name, element, piece.Shape, e.stream(t.then(piece.Cut), tensor.F32, element.Encode))
	}
	return widened
}

// addExpertPair adds the pair of the experts m, for llama.cpp to scale by alpha over its
// rank. The pieces have their own rows of B, and each has a copy of A.
func (e *exporter) addExpertPair(f *gguf.File, m *weights.Module, alpha float64, element gguf.Type) {
	pair := e.adapter.Pair(m)
	a, b := pair.PerExpert(m.Shape[0])
	scaledB := scaled(b, pair.Scale*float64(a.Dim(1))/alpha)
	for _, piece := range e.arch.GGUF.Pieces(m, b.Shape()) {
		e.addTensor(f, piece.Name+".weight.lora_a", scaled(a, 1), element)
		f.Add(piece.Name+".weight.lora_b", element, piece.Shape, e.stream(scaledB.then(piece.Cut), tensor.F32, element.Encode))
	}
}
