// Package lora holds adapters: what they change in a model's modules, their initial
// values, and PEFT's files. layers.Linear applies them.
package lora

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// Origin is models.Origin: how the base of an adapter was loaded.
type Origin struct {
	Model, Revision                              string
	Quant, Tokenizer, ChatTemplate, PromptFormat string
	Seed                                         uint64
}

// A Base is what adapters need to know of a model.
type Base struct {
	*weights.Modules
	DType  tensor.DType
	Origin Origin
	// Tokenizer is OriginalTokenizer with the tokens that AddTokens names.
	Tokenizer, OriginalTokenizer *tokenizer.Tokenizer
	AddTokens                    []string
}

// An Adapter is what fine-tuning adds to a model. models.Adapter is defined as this
// type, so it must export no field. A nil Adapter stands for none in the methods that
// say so.
type Adapter struct {
	config     Config
	modules    *weights.Modules // of the model that it was made for
	vocabulary int              // the rows of the embedding and of the head
	vars       []*tensor.Var

	// These two are by the module's index, which is the same in every model that it fits.
	pairs map[int]*Pair
	rows  map[int]*TokenRows
	// copies are trained, and replace the tensor whose name is the key. A tied head and
	// embedding have a copy each.
	copies map[string]*tensor.Var
	// frozen are not trained, and replace a weight of the base wherever that is used.
	frozen map[string]*weights.Weight

	sharding atomic.Pointer[Sharding] // of a full adapter, or nil
	source   weights.Closers          // the files from which a full adapter's Vars start

	origin atomic.Pointer[Origin] // of the model that last trained it, or else made or loaded it
	// tokenizer is baseTokenizer, that of the origin's model, unless the adapter has its own.
	tokenizer     atomic.Pointer[tokenizer.Tokenizer]
	baseTokenizer *tokenizer.Tokenizer
	trainedQuant  string
	fingerprint   string // of the files that it was loaded from, or ""

	lock    *semaphore.Weighted
	claimed atomic.Bool
}

var noAdapter = new(Adapter)

// Pair returns m's LoRA pair, or nil. a may be nil.
func (a *Adapter) Pair(m *weights.Module) *Pair { return cmp.Or(a, noAdapter).pairs[m.Index] }

// TokenRows returns the trained rows of m, or nil. a may be nil.
func (a *Adapter) TokenRows(m *weights.Module) *TokenRows { return cmp.Or(a, noAdapter).rows[m.Index] }

// Vocabulary returns the number of tokens that a model reads and writes under a, which may be nil.
func (a *Adapter) Vocabulary(model *weights.Modules) int {
	return cmp.Or(cmp.Or(a, noAdapter).vocabulary, model.Vocabulary())
}

// Resolve returns what stands in for a tensor of the base, or else base itself. a may be nil.
func (a *Adapter) Resolve(name string, base *weights.Weight) *weights.Weight {
	a = cmp.Or(a, noAdapter)
	if v := a.copies[name]; v != nil {
		return a.copyWeight(v, base.DType)
	}
	return cmp.Or(a.frozen[base.Name()], base)
}

// Weight is Resolve for m's weight.
func (a *Adapter) Weight(m *weights.Module) *weights.Weight {
	return a.Resolve(m.WeightName(), m.Weight)
}

// ChangesVocabulary reports whether a, which may be nil, resizes the vocabulary or trains single tokens.
func (a *Adapter) ChangesVocabulary() bool {
	return a != nil && (len(a.rows) > 0 || a.vocabulary != a.modules.Vocabulary())
}

// HasCopies reports whether a trains any module in full.
func (a *Adapter) HasCopies() bool { return len(a.copies) > 0 }

// Fits reports whether a is nil, or was made for a model with these very names and shapes.
func (a *Adapter) Fits(model *weights.Modules) bool {
	return a == nil || a.modules == model || slices.EqualFunc(a.modules.All, model.All, func(x, y *weights.Module) bool {
		return x.Path == y.Path && x.Biased == y.Biased && slices.Equal(x.Shape, y.Shape)
	})
}

// Fingerprint tells the files that a was loaded from apart from others. It is "none" if a is nil or new.
func (a *Adapter) Fingerprint() string { return cmp.Or(cmp.Or(a, noAdapter).fingerprint, "none") }

// Vars returns the weights to train, in a fixed order, under their names in PEFT's file.
func (a *Adapter) Vars() []*tensor.Var { return slices.Clone(a.vars) }

// Origin returns what a records of its base.
func (a *Adapter) Origin() Origin { return *a.origin.Load() }

// Tokenizer returns the tokenizer, with its chat template, for prompts to a.
func (a *Adapter) Tokenizer() *tokenizer.Tokenizer { return a.tokenizer.Load() }

// TrainedQuant returns the Quant of the base that a was trained on, or "" if its files record none.
func (a *Adapter) TrainedQuant() string { return a.trainedQuant }

// TrainOn records that b trains a on rows in the wording of a chat template, where ""
// is the tokenizer's own. Both strings are the data set's. It needs the write lock.
func (a *Adapter) TrainOn(b *Base, template, promptFormat string) error {
	origin, tok, err := a.afterTraining(b, template, promptFormat)
	if err == nil {
		a.setBase(b, origin, tok)
	}
	return err
}

// afterTraining returns the origin and the tokenizer that TrainOn gives a.
func (a *Adapter) afterTraining(b *Base, template, promptFormat string) (origin Origin, tok *tokenizer.Tokenizer, err error) {
	origin, tok = b.Origin, a.Tokenizer()
	origin.PromptFormat = cmp.Or(promptFormat, a.Origin().PromptFormat)
	if tok == a.baseTokenizer && a.vocabulary == b.Vocabulary() { // a has none of its own, and b may be another model
		tok = b.Tokenizer
	}
	if template != "" {
		tok, err = tok.WithTemplate(template)
	}
	return origin, tok, err
}

func (a *Adapter) setBase(b *Base, origin Origin, tok *tokenizer.Tokenizer) {
	a.origin.Store(&origin)
	a.tokenizer.Store(tok)
	a.baseTokenizer, a.trainedQuant = b.Tokenizer, origin.Quant
}

// Free releases a's device memory once queued work is done.
func (a *Adapter) Free() {
	for _, v := range a.vars {
		v.Free()
	}
	for _, w := range a.frozen {
		w.Free()
	}
	for _, r := range a.rows {
		r.slots.Free()
	}
	if s := a.sharding.Load(); s != nil {
		for _, shard := range s.Shards {
			shard.Free()
		}
	}
	_ = a.source.Close() // they were only read
}

// Freed reports whether a, which may be nil, has been freed.
func (a *Adapter) Freed() bool {
	if a == nil || len(a.vars) == 0 {
		return false
	}
	buffer, init := (*ir.Var)(a.vars[0]).Storage()
	return buffer == nil && init == nil
}

// Claimed is set while a job trains a. Two jobs would undo each other's steps.
func (a *Adapter) Claimed() *atomic.Bool { return &a.claimed }

// ReadLocked calls f while no job updates a, which may be nil. A graph names one
// version of each weight, so no update may come between building it and running or
// compiling it.
func (a *Adapter) ReadLocked(ctx context.Context, f func() error) error { return a.locked(ctx, 1, f) }

// WriteLocked calls f, which changes a, while nobody reads it.
func (a *Adapter) WriteLocked(ctx context.Context, f func() error) error {
	return a.locked(ctx, math.MaxInt64, f)
}

func (a *Adapter) locked(ctx context.Context, share int64, f func() error) error {
	if a == nil {
		return f()
	}
	// If the lock is free, f runs even when ctx is done, since ranks must still meet in it.
	if !a.lock.TryAcquire(share) {
		if err := a.lock.Acquire(ctx, share); err != nil {
			return err
		}
	}
	defer a.lock.Release(share)
	return f()
}
