// Package models turns language-model checkpoints into tensor programs.
package models

import (
	"context"
	"errors"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

var errPending = errors.New("models: not implemented yet")

// Options say how a model is loaded. Start from [DefaultOptions].
type Options struct {
	DType        tensor.DType // of weights and activations
	Quant        string       // "none"
	Tokenizer    string       // a folder or Hub name; "" is the model's own
	ChatTemplate string       // Jinja source or a built-in's name; "" is the tokenizer's own
	Seed         uint64       // of random weights
	Trainable    bool         // keep the weights in fp32, to train all of them
	Progress     func(file string, done, total int64)
}

// DefaultOptions returns fp32, no quantisation and seed 3407.
func DefaultOptions() Options { return Options{DType: tensor.F32, Quant: "none", Seed: 3407} }

// Config describes an architecture.
type Config struct {
	Family                     string // config.json's model_type
	Layers, Hidden, Vocabulary int
	Context                    int // the positions it was made for
	Parameters                 int64
	OverflowsF16               bool // its activations are known to pass fp16's range
}

// Origin says how a model was loaded, and so which base an adapter belongs to.
type Origin struct{ Model, Revision, Quant, Tokenizer, ChatTemplate string }

// Inspect reads a model's config.json and nothing else.
func Inspect(ctx context.Context, name string, o Options) (Config, error) { return Config{}, errPending }

// LoadTokenizer returns the tokenizer that Load would use.
func LoadTokenizer(ctx context.Context, name string, o Options) (*tokenizer.Tokenizer, error) {
	return nil, errPending
}

// A Model is a decoder with its tokenizer.
type Model struct{}

// Load opens a folder, a Hub name, "tiny" or "random:X". It reads no weight.
func Load(ctx context.Context, name string, o Options) (*Model, error) { return nil, errPending }

// Config describes m.
func (m *Model) Config() Config { return Config{} }

// Origin says how m was loaded.
func (m *Model) Origin() Origin { return Origin{} }

// Tokenizer returns m's tokenizer.
func (m *Model) Tokenizer() *tokenizer.Tokenizer { return nil }

// Vars returns m's weights.
func (m *Model) Vars() []*tensor.Var { return nil }

// Close frees the weights and closes the checkpoint's files.
func (m *Model) Close() error { return nil }

// Untrained returns the special tokens among ids that the checkpoint never
// learned and that a, which may be nil, cannot learn either.
func (m *Model) Untrained(a *Adapter, ids []int32) ([]int32, error) { return nil, errPending }

// AdapterOptions describe a LoRA adapter. Start from [DefaultAdapterOptions].
type AdapterOptions struct {
	Rank                   int
	Alpha, Dropout         float64
	RSLoRA                 bool
	Modules, ModulesToSave []string
	Seed                   uint64
}

// DefaultAdapterOptions returns rank 16 and alpha 16 on "all-linear".
func DefaultAdapterOptions() AdapterOptions {
	return AdapterOptions{Rank: 16, Alpha: 16, Modules: []string{"all-linear"}, Seed: 3407}
}

// An Adapter is a set of fp32 LoRA weights for one model.
type Adapter struct{}

// NewAdapter returns an adapter that leaves m's results unchanged until trained.
func (m *Model) NewAdapter(o AdapterOptions) (*Adapter, error) { return nil, errPending }

// LoadAdapter reads a PEFT adapter from a folder or the Hub.
func (m *Model) LoadAdapter(ctx context.Context, name string) (*Adapter, error) { return nil, errPending }

// AdapterOrigin returns what an adapter records of its base.
func AdapterOrigin(ctx context.Context, name string) (Origin, error) { return Origin{}, errPending }

// Options returns a's settings.
func (a *Adapter) Options() AdapterOptions { return AdapterOptions{} }

// Vars returns the weights to train, in a fixed order, under their names in PEFT's file.
func (a *Adapter) Vars() []*tensor.Var { return nil }

// Save writes a into dir, atomically. A run must have used its weights.
func (a *Adapter) Save(dir string) error { return errPending }

// A Bucket is the padded size of a batch.
type Bucket struct{ Tokens, Targets int }

// BucketFor returns the smallest bucket that holds so many tokens and targets.
func BucketFor(tokens, targets int) Bucket { return Bucket{} }

// A Batch is rows laid end to end and padded to a bucket.
type Batch struct{}

// Placeholders returns a batch without values, to compile a program with.
func (b Bucket) Placeholders() *Batch { return nil }

// Pack lays rows end to end. numbers, which may be nil, are the rows' places in
// their data set, and key their dropout. It panics if the rows do not fit.
func (b Bucket) Pack(rows []dataset.Row, numbers []int) *Batch { return nil }

// Tensors returns b's tensors, in the same order for every batch of a bucket.
func (b *Batch) Tensors() []*tensor.Tensor { return nil }

// RowLosses sums the values of [Model.Losses] for each row of a packed batch.
func (b *Batch) RowLosses(losses []float32) []float64 { return nil }

// A Pass holds the choices of a forward pass. The zero value evaluates the base.
type Pass struct {
	Adapter    *Adapter
	DropoutKey *tensor.Tensor // an I32 scalar such as seed.Mix(step); nil turns dropout off
	Recompute  int            // how many blocks, from the first, the backward pass computes again
	LossRows   int            // tensor.LossOptions.ChunkRows
}

// Losses returns the F32 cross-entropy of each target, [Bucket.Targets], with 0 for padding.
func (m *Model) Losses(b *Batch, p Pass) *tensor.Tensor { return nil }
