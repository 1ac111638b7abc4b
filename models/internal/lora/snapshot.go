package lora

import (
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// Snapshot returns an adapter that is a with zeros for its Vars, in the same order, so that they
// can be set to a's at some moment and kept while a is trained. It shares all else with a, so free
// only its Vars. It is nil for a full adapter that is still the base model.
func (a *Adapter) Snapshot() *Adapter {
	if a.isBase() {
		return nil
	}
	s := &Adapter{
		config: a.config, modules: a.modules, vocabulary: a.vocabulary, frozen: a.frozen, baseTokenizer: a.baseTokenizer,
		pairs: map[int]*Pair{}, rows: map[int]*TokenRows{}, copies: maps.Clone(a.copies), lock: semaphore.NewWeighted(math.MaxInt64),
	}
	s.origin.Store(a.origin.Load())
	s.tokenizer.Store(a.tokenizer.Load())
	twins := map[*tensor.Var]*tensor.Var{}
	for _, v := range a.vars {
		twins[v] = tensor.NewVar(v.Name()+".snapshot", tensor.Zeros(v.Value().DType(), v.Value().Shape()...))
		s.vars = append(s.vars, twins[v])
	}
	for name, v := range a.copies {
		s.copies[name] = twins[v]
	}
	for i, p := range a.pairs {
		pair := *p
		pair.A, pair.B, pair.Magnitude = twins[p.A], twins[p.B], twins[p.Magnitude]
		s.pairs[i] = &pair
	}
	for i, r := range a.rows {
		rows := *r
		rows.Values = twins[r.Values]
		s.rows[i] = &rows
	}
	return s
}

// isBase reports whether a is a full adapter whose Vars have yet to be read from the model's files.
func (a *Adapter) isBase() bool {
	loaded := func(v *tensor.Var) bool {
		_, init := (*ir.Var)(v).Storage()
		return init == nil
	}
	addsTokens := a.config.vocabulary != 0 // whose rows start anew, even where the model has spare ones
	return a.IsFull() && a.source == nil && !addsTokens && !slices.ContainsFunc(a.vars, loaded)
}
