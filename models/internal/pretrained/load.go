package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// Options is models.Options, which documents the fields.
type Options struct {
	DType                                               tensor.DType
	Quant, MatMul                                       string
	Tokenizer, ChatTemplate, TemplateKwargs, ForAdapter string
	AddTokens                                           []string
	Seed                                                uint64
	Trainable                                           bool
	HubCacheDir, HubToken, WeightCacheDir               string
	Notice                                              func(message string)
	Progress                                            func(task string, done, total int64)
}

// A Loader opens models and adapters by name.
type Loader struct {
	Options
	BuiltIn fs.FS // holds the folder tiny, and a folder in shapes for each random model
}

const (
	tinyName = "tiny"
	// RandomPrefix starts the name of a model whose weights are drawn from a seed.
	RandomPrefix = "random:"
)

func (l Loader) noticef(format string, args ...any) {
	if l.Notice != nil {
		l.Notice(fmt.Sprintf(format, args...))
	}
}

// A Part is a step of loading a model.
type Part func(*Model, context.Context) error

// The parts that can be loaded alone.
var (
	ConfigPart    Part = (*Model).readConfig
	TokenizerPart Part = (*Model).openTokenizer
)

// Load opens a model with all its parts.
func (l Loader) Load(ctx context.Context, name string) (*Model, error) {
	l.Quant, l.MatMul = cmp.Or(l.Quant, weights.NoQuant), cmp.Or(l.MatMul, weights.ExactMatMul)
	if err := l.storage().Check(); err != nil {
		return nil, err
	}
	return l.Open(ctx, name, ConfigPart, TokenizerPart, (*Model).openWeights)
}

func (l Loader) storage() weights.Options {
	return weights.Options{DType: l.DType, Quant: l.Quant, MatMul: l.MatMul, Trainable: l.Trainable}
}

// Open finds a model's source, and loads some of its parts.
func (l Loader) Open(ctx context.Context, name string, parts ...Part) (m *Model, err error) {
	m = &Model{loader: l, base: lora.Base{DType: l.DType, AddTokens: l.AddTokens}}
	m.placing.number, m.placing.trying = opened.Add(1), semaphore.NewWeighted(1)
	origin := lora.Origin{Quant: l.Quant, ChatTemplate: l.ChatTemplate}
	name, m.random = strings.CutPrefix(name, RandomPrefix)
	open := l.openModel
	if m.random {
		open, origin.Model, origin.Seed = l.openShape, RandomPrefix, l.Seed
	}
	m.source, err = open(ctx, name)
	if err != nil {
		return nil, err
	}
	origin.Model, origin.Revision = origin.Model+m.source.Name, m.source.Revision
	m.base.Origin, m.files = origin, weights.Closers{m.source}
	if !m.random && lora.IsAdapter(m.source) {
		err := fmt.Errorf("%s is an adapter; load the model that AdapterOrigin names, and then the adapter with LoadAdapter", m.source.Label)
		return nil, errors.Join(err, m.files.Close())
	}
	for _, load := range parts {
		if err := load(m, ctx); err != nil {
			return nil, errors.Join(err, m.files.Close())
		}
	}
	return m, nil
}

func (m *Model) readConfig(context.Context) (err error) {
	m.arch, err = weights.ParseFile(m.source, weights.ConfigName, family.Parse)
	return err
}

func (m *Model) openWeights(context.Context) (err error) {
	a, l := m.arch, m.loader
	m.base.Modules, m.generation = &a.Modules, defaultGeneration
	if m.random {
		rows := max(a.VocabSize, m.base.Tokenizer.Len()) // so that every token has an embedding
		a.Embedding.Shape[0], a.Head.Shape[0] = rows, rows
		a.EOS = nil // they are the ids of another tokenizer
		storage := l.storage()
		storage.Declared = a.Quantization
		a.Draw(l.Seed, a.InitRange, storage)
		return nil
	}
	if m.source.MayHave(GenerationName) {
		m.generation, err = weights.ParseFile(m.source, GenerationName, m.parseGeneration)
		if err != nil {
			return err
		}
	}
	if m.source.GGUF != nil {
		return m.loadGGUF(m.source.GGUF)
	}
	if l.ForAdapter == "" && m.source.Has(lora.ConfigName) {
		l.noticef("%s also holds an adapter, which is not applied unless --adapter names it", m.source.Label)
	}
	c, err := weights.FindCheckpoint(m.source)
	if err != nil {
		return err
	}
	m.files, m.samples = append(m.files, c.Closers...), c.Samples()
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		if a.Keeps(name) {
			m.kept = append(m.kept, c.Tensors[name])
		}
	}
	c.Rename(a.TensorName)
	q, err := c.Quantization(a.Quantization)
	if err != nil {
		return err
	}
	storage, err := m.storageFor(q != nil)
	if err != nil {
		return err
	}
	return a.Load(c, q, storage)
}

// storageFor returns how to hold the weights of a checkpoint. As in transformers, one that is
// quantised overrules Options.Quant, which m's origin then records.
func (m *Model) storageFor(quantized bool) (weights.Options, error) {
	storage := m.loader.storage()
	if !quantized {
		return storage, nil
	}
	if storage.Trainable {
		return storage, fmt.Errorf("%s is quantised, so its weights cannot be trained; train an adapter", m.source.Label)
	}
	storage.Quant, m.base.Origin.Quant = weights.NoQuant, weights.NoQuant
	return storage, nil
}
