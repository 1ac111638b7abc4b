// Package pretrained opens a model by name, and joins its architecture, its weights and
// its tokenizer. Package models documents the behaviour for users; package finetune,
// generation and export work on the types here.
package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A Model is a loaded model. models.Model is defined as this type, so it must export no field.
type Model struct {
	loader     Loader
	arch       *family.Architecture
	base       lora.Base // with the origin and the tokenizer
	generation GenerationConfig
	random     bool

	source, tokenizerSource weights.Source
	files                   weights.Closers
	samples                 []*io.SectionReader // of those files, for the fingerprint
	kept                    []safetensors.Tensor
	placing                 placing
	closed                  atomic.Bool
}

// Architecture returns m's decoder, and what its config.json says.
func (m *Model) Architecture() *family.Architecture { return m.arch }

// Base returns m as adapters see it, which includes its dtype, origin and tokenizer.
func (m *Model) Base() *lora.Base { return &m.base }

// Kept returns the checkpoint's tensors that only a merged export needs, in the order of their names.
func (m *Model) Kept() []safetensors.Tensor { return m.kept }

// Trainable reports whether an optimiser may have changed m's weights.
func (m *Model) Trainable() bool { return m.loader.Trainable }

// MatMul returns how m's frozen matrices are multiplied.
func (m *Model) MatMul() string { return m.loader.MatMul }

// Sources returns the folders of m and of its tokenizer, with downloads under ctx.
func (m *Model) Sources(ctx context.Context) (model, tokenizer weights.Source) {
	return m.source.WithContext(ctx), m.tokenizerSource.WithContext(ctx)
}

// Tokenizer returns m's tokenizer under a, which may be nil.
func (m *Model) Tokenizer(a *lora.Adapter) *tokenizer.Tokenizer {
	if a == nil {
		return m.base.Tokenizer
	}
	return a.Tokenizer()
}

// Vocabulary returns the number of tokens that m reads and writes under a, which may be nil.
func (m *Model) Vocabulary(a *lora.Adapter) int { return a.Vocabulary(m.base.Modules) }

// Check returns an error unless m can run with a, which may be nil.
func (m *Model) Check(a *lora.Adapter) error {
	if m.closed.Load() {
		return errors.New("the model is closed")
	}
	return m.CheckFit(a)
}

// CheckFit refuses an adapter that was made for a model with other modules.
func (m *Model) CheckFit(a *lora.Adapter) error {
	if a.Fits(m.base.Modules) {
		return nil
	}
	return fmt.Errorf("the adapter belongs to %s, whose modules are not those of %s", a.Origin().Model, m.base.Origin.Model)
}

// Close frees the weights and closes the files. Closing twice is harmless.
func (m *Model) Close() error {
	if m.closed.Swap(true) {
		return nil
	}
	if m.base.Modules != nil { // or no weights were loaded
		m.arch.Free()
	}
	return m.files.Close()
}

// NewAdapter returns an adapter with its initial values.
func (m *Model) NewAdapter(o lora.Options) (*lora.Adapter, error) {
	config, err := m.base.NewConfig(o, pyjson.ValueOr(m.arch.Multimodal, family.Multimodal{}).Others)
	if err := cmp.Or(m.Check(nil), err); err != nil {
		return nil, err
	}
	return m.base.New(config)
}

// LoadAdapter reads an adapter in full.
func (m *Model) LoadAdapter(ctx context.Context, name string) (_ *lora.Adapter, err error) {
	if err := m.Check(nil); err != nil {
		return nil, err
	}
	saved, err := m.loader.OpenAdapter(ctx, name)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, saved.Close()) }()
	tok, err := m.adapterTokenizer(ctx, name, saved)
	if err != nil {
		return nil, err
	}
	if err := m.base.Rebase(saved, m.arch.Root(), family.MultimodalRoot, family.TextRoot); err != nil {
		return nil, fmt.Errorf("the adapter %s: %w", name, err)
	}
	a, err := m.base.Load(saved, tok, m.arch.TensorName)
	if err != nil {
		return nil, fmt.Errorf("the adapter %s does not fit %s: %w", name, m.source.Label, err)
	}
	if foreign := saved.Config.Foreign; len(foreign) > 0 {
		m.loader.noticef("%s has keys that PEFT does not know, which are ignored: %.200q", lora.ConfigName, strings.Join(foreign, ", "))
	}
	return a, nil
}
