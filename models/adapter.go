package models

import (
	"context"

	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// MaxRank is the largest rank of a LoRA pair: 65,536.
const MaxRank = lora.MaxRank

// AdapterOptions describe an adapter. Start from [DefaultAdapterOptions].
type AdapterOptions struct {
	// Full asks for full fine-tuning, and the other fields are ignored. The adapter then has
	// its own value of every weight, in the model's dtype. The model's take no memory
	// unless it also runs without the adapter. Save such an adapter with [Model.Export].
	Full bool
	// A module's output gains Alpha/Rank × B·A·dropout(x), or with RSLoRA
	// Alpha/sqrt(Rank) × the same.
	Rank           int
	Alpha, Dropout float64
	RSLoRA         bool
	// DoRA also trains the norm of each row of an adapted weight. It excludes experts.
	DoRA bool
	// Modules get a LoRA pair. An entry is a suffix of a path, such as "q_proj",
	// "layers.0.mlp.up_proj", "embed_tokens" or "lm_head", or else "all-linear":
	// every linear layer of every block, or on Mamba in_proj and x_proj. It covers
	// experts, which have a pair each, and not their routers.
	Modules []string
	// ModulesToSave are copied into the adapter and trained in full.
	ModulesToSave []string
	// Init is how the pairs start: "default", where B·A is zero, or "loftq", where it
	// approximates the error that Options.Quant made in the pair's
	// weight. The empty string is "default".
	Init string
	// Seed chooses the initial values.
	Seed uint64
}

// DefaultAdapterOptions returns the defaults of the heddle command.
func DefaultAdapterOptions() AdapterOptions {
	return AdapterOptions{Rank: 16, Alpha: 16, Modules: []string{lora.AllLinear}, Init: lora.DefaultInit, Seed: defaultSeed}
}

// An Adapter is what fine-tuning adds to a model: fp32 LoRA pairs, and copies of
// whole modules. It fits the model that made or loaded it, and any with the same
// modules. Several goroutines may use it at once. While a job trains it they may
// still generate, evaluate, save and export, but not run graphs of their own.
type Adapter lora.Adapter

func (a *Adapter) inner() *lora.Adapter { return (*lora.Adapter)(a) }

// NewAdapter returns an adapter, initialised as PEFT does, that leaves m's
// results unchanged until it is trained, unless o.Init is "loftq" or m was loaded
// with Options.AddTokens.
func (m *Model) NewAdapter(o AdapterOptions) (*Adapter, error) {
	a, err := m.inner().NewAdapter(lora.Options(o))
	return (*Adapter)(a), err
}

// LoadAdapter reads a LoRA adapter in PEFT's format from a folder or the Hub, or from
// a checkpoint file of package finetune. A tokenizer and a chat template in its folder
// become [Adapter.Tokenizer], unless the [Options] that m was loaded with name others
// than it was trained with. Those options also say how to reach the Hub.
//
// It refuses settings that change results in ways that heddle lacks, such as trained biases.
// The files are read at once, so the adapter may be saved over them. The checkpoint of
// a full fine-tune is read when it is needed, and stays open until [Adapter.Free].
func (m *Model) LoadAdapter(ctx context.Context, name string) (*Adapter, error) {
	a, err := m.inner().LoadAdapter(ctx, name)
	return (*Adapter)(a), err
}

// IsAdapter reports whether a name is that of an adapter and not of a model: a folder
// or Hub repository with adapter_config.json and no model's weights, or a run's
// checkpoint file. Of o, only what concerns the Hub matters.
func IsAdapter(ctx context.Context, name string, o Options) (bool, error) {
	return o.loader().IsAdapter(ctx, name)
}

// AdapterOrigin returns what an adapter records of its base. One that PEFT wrote has
// a Model and a Revision at most. Of o, only what concerns the Hub matters.
func AdapterOrigin(ctx context.Context, name string, o Options) (Origin, error) {
	saved, err := o.loader().OpenAdapter(ctx, name)
	if err != nil {
		return Origin{}, err
	}
	return originOf(saved.Origin), saved.Close()
}

// Options returns a's settings. For an adapter from a file they leave out what
// only files can say, such as a rank for each module, which a keeps all the same.
func (a *Adapter) Options() AdapterOptions { return AdapterOptions(a.inner().Options()) }

// Vars returns the weights to train, in a fixed order, under their names in PEFT's file.
func (a *Adapter) Vars() []*tensor.Var { return a.inner().Vars() }

// Tokenizer returns the tokenizer and chat template for prompts to a: those in its
// folder, or else its model's. Data for a must be read with it.
func (a *Adapter) Tokenizer() *tokenizer.Tokenizer { return a.inner().Tokenizer() }

// Save writes a into a folder in PEFT's format, with its tokenizer and chat template,
// and the origin of the model that last trained it in a job, or else made or loaded it.
// Each file appears whole or not at all, and the config last. The adapter must have
// been used in a run, which gives its Vars their values.
func (a *Adapter) Save(dir string) error { return a.inner().Save(dir) }

// Free releases a's device memory once queued work is done. Using a afterwards is
// an error.
func (a *Adapter) Free() { a.inner().Free() }
