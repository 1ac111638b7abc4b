package export

import (
	"io"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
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
