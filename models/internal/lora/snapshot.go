package lora

import (
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A Twin is a Var of a snapshot, and Of the one whose value it is to keep.
type Twin struct {
	*tensor.Var
	Of *tensor.Var
}

// Snapshot returns an adapter that is a with zeros for its Vars, or for its shards if it has any. They
// can be set to a's at some moment, and kept while a is trained. It shares all else with a, so free
// only those twins. It is nil for a full adapter that is still the base model.
func (a *Adapter) Snapshot() (*Adapter, []Twin) {
	if a.isBase() {
		return nil, nil
	}
	s := &Adapter{
		config: a.config, modules: a.modules, vocabulary: a.vocabulary, frozen: a.frozen, baseTokenizer: a.baseTokenizer,
		pairs: map[int]*Pair{}, rows: map[int]*TokenRows{}, copies: maps.Clone(a.copies), lock: semaphore.NewWeighted(math.MaxInt64),
	}
	s.origin.Store(a.origin.Load())
	s.tokenizer.Store(a.tokenizer.Load())
	twinOf := func(v *tensor.Var) Twin {
		return Twin{tensor.NewVar(v.Name()+".snapshot", tensor.Zeros(v.Value().DType(), v.Value().Shape()...)), v}
	}
	sharding, shards := a.sharding.Load(), map[*tensor.Var]*tensor.Var{}
	twins, held := map[*tensor.Var]*tensor.Var{}, make([]Twin, len(a.vars))
	for i, v := range a.vars {
		held[i] = twinOf(v)
		twins[v], s.vars = held[i].Var, append(s.vars, held[i].Var)
		if sharding != nil {
			held[i] = twinOf(sharding.Shards[v])
			shards[twins[v]] = held[i].Var
		}
	}
	if sharding != nil {
		s.Shard(&Sharding{Shards: shards, Gather: sharding.Gather})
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
	return s, held
}

// isBase reports whether a is a full adapter whose Vars have yet to be read from the model's files.
func (a *Adapter) isBase() bool {
	addsTokens := a.config.vocabulary != 0 // whose rows start anew, even where the model has spare ones
	return a.IsFull() && a.source == nil && !addsTokens && !slices.ContainsFunc(a.vars, weights.IsLoaded)
}
