package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/hub"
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

func (l Loader) openBuiltIn(dir string) weights.Source {
	sub, _ := fs.Sub(l.BuiltIn, dir) // callers pass valid paths
	return weights.Source{FS: sub, Label: path.Base(dir), Name: path.Base(dir)}
}

// OpenSource opens "tiny", a folder, a GGUF or a Hub name, in that order of preference.
func (l Loader) OpenSource(ctx context.Context, name string) (weights.Source, error) {
	if name == tinyName {
		return l.openBuiltIn(tinyName), nil
	}
	s, err := weights.Open(ctx, name, hub.Options{CacheDir: l.HubCacheDir, Token: l.HubToken, Notice: l.Notice, Progress: l.Progress})
	return l.asFolder(s), err
}

// openModel is OpenSource, for which a folder with a GGUF and none of a model's other files stands for that GGUF.
func (l Loader) openModel(ctx context.Context, name string) (weights.Source, error) {
	s, err := l.OpenSource(ctx, name)
	if err != nil || slices.ContainsFunc([]string{weights.ConfigName, tokenizerName, lora.ConfigName}, s.MayHave) {
		return s, err
	}
	s, err = s.WithOnlyGGUF(ctx)
	if err != nil {
		return s, errors.Join(err, s.Close())
	}
	return l.asFolder(s), nil
}

// openShape opens the X of random:X, which is a built-in config.json or any source of one.
func (l Loader) openShape(ctx context.Context, x string) (weights.Source, error) {
	known, _ := fs.Glob(l.openBuiltIn("shapes"), "*") // it is embedded
	if slices.Contains(known, x) {
		return l.openBuiltIn("shapes/" + x), nil
	}
	s, err := l.OpenSource(ctx, x)
	if err != nil {
		err = fmt.Errorf("%s takes %s or a folder with a %s: %w", RandomPrefix, strings.Join(known, ", "), weights.ConfigName, err)
	}
	return s, err
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

// OpenAdapter opens a folder, a Hub name or the checkpoint file of a training run.
func (l Loader) OpenAdapter(ctx context.Context, name string) (*lora.Saved, error) {
	if isFile(name) {
		return openCheckpoint(name)
	}
	s, err := l.OpenSource(ctx, name)
	if err != nil {
		return nil, err
	}
	if !s.MayHave(lora.ConfigName) && s.HasWeights() {
		return nil, errors.Join(fmt.Errorf("%s is a model and no adapter; name it as --model", s.Label), s.Close())
	}
	return lora.Open(s)
}

func openCheckpoint(path string) (*lora.Saved, error) {
	file, folder, err := checkpoint.OpenAdapter(path)
	if err != nil {
		return nil, err
	}
	saved, err := lora.Open(weights.Source{FS: folder, Label: path})
	if err == nil {
		err = file.AddWeights(saved.Tensors)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	saved.Closers = append(saved.Closers, file)
	return saved, nil
}

// IsAdapter reports whether a name is that of an adapter and not of a model.
func (l Loader) IsAdapter(ctx context.Context, name string) (bool, error) {
	if strings.HasPrefix(name, RandomPrefix) {
		return false, nil
	}
	if isFile(name) && name != tinyName {
		return checkpoint.IsCheckpoint(name), nil
	}
	s, err := l.OpenSource(ctx, name)
	if err != nil {
		return false, err
	}
	return lora.IsAdapter(s), s.Close()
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
	switch {
	case err != nil:
		return err
	case q != nil && l.Trainable:
		return m.untrainable()
	case q != nil: // as in transformers, that overrules the options
		l.Quant, m.base.Origin.Quant = weights.NoQuant, weights.NoQuant
	}
	return a.Load(c, q, l.storage())
}

func (m *Model) untrainable() error {
	return fmt.Errorf("%s is quantised, so its weights cannot be trained; train an adapter", m.source.Label)
}
