package export

import (
	"io"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file computes the tensors of an export, a chunk of rows at a time.

// An output is a tensor to export.
type output struct {
	weights.Stored
	module *weights.Module
	suffix string // follows the module's path in its name, as ".bias" does
	whole  bool   // it is computed at once, since any of its rows cost as much as all
	// steps are applied to each chunk of rows, and take and return F32.
	steps []func(rows *tensor.Tensor, start, end int) *tensor.Tensor
}

// scaled returns t times a factor as an output.
func scaled(t *tensor.Tensor, factor float64) output {
	rows := func(start, end int) *tensor.Tensor { return t.Slice(0, start, end).MulConst(factor) }
	return output{Stored: weights.Stored{DType: tensor.F32, Shape: t.Shape(), Rows: rows}}
}

// then returns t with one more step.
func (t output) then(f func(rows *tensor.Tensor) *tensor.Tensor) output {
	t.steps = append(slices.Clip(t.steps), func(rows *tensor.Tensor, _, _ int) *tensor.Tensor { return f(rows) })
	return t
}

// part returns the ith of n equal ranges of t's rows.
func (t output) part(i, n int) output {
	p, offset := t, i*t.Shape[0]/n
	p.Shape, p.steps = slices.Concat([]int{t.Shape[0] / n}, t.Shape[1:]), nil
	p.Rows = func(start, end int) *tensor.Tensor { return t.Rows(offset+start, offset+end) }
	for _, step := range t.steps {
		p.steps = append(p.steps, func(rows *tensor.Tensor, start, end int) *tensor.Tensor { return step(rows, offset+start, offset+end) })
	}
	return p
}

// tied reports whether the head is still the embedding under the adapter.
func (e *exporter) tied() bool {
	a, embedding, head := e.adapter, e.arch.Embedding, e.arch.Head
	return a.Weight(head).Var == a.Weight(embedding).Var && a.TokenRows(head) == a.TokenRows(embedding) && a.Pair(head) == nil && a.Pair(embedding) == nil
}

// mergedTensors returns the model's tensors with the adapter merged in.
func (e *exporter) mergedTensors() (outputs []output) {
	for _, m := range e.arch.All {
		if m == e.arch.Head && e.tied() {
			continue
		}
		for _, t := range m.Tensors() {
			w := e.adapter.Resolve(t.Name, *t.Weight)
			out := output{Stored: w.Stored, module: m, suffix: strings.TrimPrefix(t.Name, m.Path), whole: w.Unquantized != nil}
			if e.model.Trainable() && w == *t.Weight {
				out.Stored = weights.Current(w.Var, w.DType)
			}
			out.Stored = e.adapter.TokenRows(m).Merge(out.Stored)
			if pair := e.adapter.Pair(m); pair != nil && t.Name == m.WeightName() {
				out.whole = out.whole || pair.MergesWhole(m)
				out.steps = append(out.steps, func(rows *tensor.Tensor, start, end int) *tensor.Tensor { return pair.Merge(m, rows, start, end) })
			}
			outputs = append(outputs, out)
		}
	}
	return outputs
}

// chunkElements is about the most that an export holds at a time. Tests lower it.
var chunkElements = 1 << 24

// stream returns a function that computes t as dtype, in chunks that hold whole
// heads, and writes what encode makes of each chunk's bytes.
func (e *exporter) stream(t output, dtype tensor.DType, encode func(raw []byte) []byte) func(io.Writer) error {
	e.total += int64(ir.Size(t.Shape))
	width, head := ir.Size(t.Shape[1:]), max(pyjson.ValueOr(e.arch.GGUF, family.GGUF{}).HeadSize, 1)
	if len(t.Shape) > 2 { // its rows are experts or channels
		head = 1
	}
	step := (max(chunkElements/width, 1) + head - 1) / head * head
	if t.whole {
		step = t.Shape[0]
	}
	return func(w io.Writer) error {
		for start := 0; start < t.Shape[0]; start += step {
			end := min(start+step, t.Shape[0])
			raw, err := e.compute(t, dtype, start, end)
			if err != nil {
				return err
			}
			if _, err := w.Write(encode(raw)); err != nil {
				return err
			}
			e.advance((end - start) * width)
		}
		return nil
	}
}

// advance reports that some more elements have been written.
func (e *exporter) advance(elements int) {
	e.done += int64(elements)
	if e.Progress != nil {
		e.Progress("exporting", e.done, e.total)
	}
}

// compute returns a chunk of t, and frees both what it read and what it computed.
func (e *exporter) compute(t output, dtype tensor.DType, start, end int) ([]byte, error) {
	rows := t.Rows(start, end)
	defer rows.Free()
	for _, step := range t.steps {
		rows = step(rows.Cast(tensor.F32), start, end)
	}
	rows = rows.Cast(dtype)
	defer rows.Free()
	if err := e.dev.Run(e.ctx, rows); err != nil {
		return nil, err
	}
	return rows.Bytes()
}
