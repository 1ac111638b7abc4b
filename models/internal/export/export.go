// Package export writes a model and its adapter for other programs: merged for
// transformers, or as GGUF for llama.cpp and Ollama.
package export

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// Options is models.ExportOptions without the adapter.
type Options struct {
	Format, Type           string
	DType                  tensor.DType
	Overwrite, Approximate bool
	Notice                 func(message string)
	Progress               func(task string, done, total int64)
}

var formats = map[string]func(*exporter) ([]weights.File, error){
	"merged": (*exporter).merged, "gguf": (*exporter).ggufModel, "gguf-lora": (*exporter).ggufAdapter,
}

// Write exports m under a, which may be nil, into a folder.
func Write(ctx context.Context, dev *jit.Device, m *pretrained.Model, a *lora.Adapter, dir string, o Options) error {
	switch err := cmp.Or(m.Check(a), redact.CheckFolder(dir)); {
	case err != nil:
		return err
	case formats[o.Format] == nil:
		return fmt.Errorf("there is no export format %q; these exist: %s", o.Format, pyjson.Choices(formats))
	case o.Format != "merged" && m.Architecture().GGUF == nil:
		return fmt.Errorf("heddle writes no GGUF of a %s model; export it as merged", m.Architecture().Type)
	}
	e := newExporter(ctx, dev, m, a, dir, o)
	return a.ReadLocked(ctx, func() error {
		files, err := formats[o.Format](e)
		if err != nil {
			return err
		}
		if len(e.differences) > 0 {
			return fmt.Errorf("the GGUF would give other results than this model: %s; export it as merged, or pass --approximate",
				strings.Join(e.differences, "; "))
		}
		e.noticeQuantization()
		return e.write(files)
	})
}

// chunkElements is about the most that an export holds at a time. Tests lower it.
var chunkElements = 1 << 24

// An exporter is one call of Write.
type exporter struct {
	Options
	ctx context.Context //nolint:containedctx // as long as the call
	dev *jit.Device
	dir string

	model     *pretrained.Model
	arch      *family.Architecture
	adapter   *lora.Adapter
	tokenizer *tokenizer.Tokenizer // the adapter's, which may have its own tokens and template

	metadata    map[string]string // of merged weights files
	done, total int64             // elements
	differences []string          // for which the export is refused
	conflicts   []string          // patterns of files that other programs would load as part of the export
}

func newExporter(ctx context.Context, dev *jit.Device, m *pretrained.Model, a *lora.Adapter, dir string, o Options) *exporter {
	return &exporter{
		Options: o, ctx: ctx, dev: dev, dir: dir, model: m, arch: m.Architecture(), adapter: a, tokenizer: m.Tokenizer(a),
		metadata: map[string]string{"format": "pt"},
	}
}

func (e *exporter) notice(format string, args ...any) {
	if e.Notice != nil {
		e.Notice(fmt.Sprintf(format, args...))
	}
}

// differs records a way in which the export would give other results than the model.
func (e *exporter) differs(how string) {
	if e.Approximate {
		e.notice("results will differ: %s", how)
		return
	}
	e.differences = append(e.differences, how)
}

// noticeQuantization warns where the exported base is not the one that the adapter was trained on.
func (e *exporter) noticeQuantization() {
	packed := slices.ContainsFunc(e.arch.All, func(m *weights.Module) bool {
		_, onlyOnDevice := m.Weight.InInt8()
		return m.Weight.Packed() && !onlyOnDevice
	})
	if quant := e.model.Base().Origin.Quant; e.adapter != nil && e.Format != "gguf-lora" && cmp.Or(e.adapter.TrainedQuant(), quant) != quant {
		base := "the original weights"
		if packed {
			base = "weights that are quantised otherwise"
		}
		e.notice("the adapter was trained with --quant %.20q, but is merged into %s, so results will differ", e.adapter.TrainedQuant(), base)
	}
	source, _ := e.model.Sources(e.ctx)
	switch kind, _ := e.ggufType(); {
	case !packed, e.Format == "gguf-lora" && source.GGUF != nil && e.model.Base().Origin.Quant == weights.NoQuant:
	case e.Format == "gguf-lora":
		e.notice("the base is quantised, so the adapter gives its trained results only on a GGUF that heddle exports from that base")
	case e.Format == "gguf" && (kind.usual == gguf.Q8 || kind.usual == gguf.Q4K):
		e.notice("the quantised base is dequantised and then requantised as %s, which rounds the adapter's change; F16 keeps more of it", e.Type)
	}
}

// An output is a tensor to export.
type output struct {
	weights.Stored
	module *weights.Module
	suffix string // follows the module's path in its name, as ".bias" does
	whole  bool   // it is computed at once, since any of its rows cost as much as all
	// steps are applied to each chunk of rows, and take and return F32.
	steps []func(rows *tensor.Tensor, start, end int) *tensor.Tensor
}

// then returns t with one more step.
func (t output) then(f func(rows *tensor.Tensor) *tensor.Tensor) output {
	t.steps = append(slices.Clip(t.steps), func(rows *tensor.Tensor, _, _ int) *tensor.Tensor { return f(rows) })
	return t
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
