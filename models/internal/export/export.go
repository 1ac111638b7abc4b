// Package export writes a model and its adapter for other programs: merged for
// transformers, or as GGUF for llama.cpp and Ollama.
package export

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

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

// An exporter is one call of Write.
type exporter struct {
	Options
	ctx context.Context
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
