package engine

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/tensor"
)

// maxIdleTenants bounds what an engine remembers of adapters that no sequence uses.
const maxIdleTenants = 256

// A tenant is an adapter as an engine knows it, or the base model.
type tenant struct {
	adapter *lora.Adapter // or nil
	slot    int
	// version changes with the weights, and no two tenants ever have the same. Prefixes are
	// published under it, so none outlives the weights that it was computed with.
	version int32
	vars    []*tensor.Var    // that a run may update
	values  []*tensor.Tensor // those of vars in this version
}

func (t *tenant) mixesWith(other *tenant) bool { return t == other }

func (t *tenant) canJoin([]*sequence) bool { return true }

// tenants are those of one engine.
type tenants struct {
	model    *pretrained.Model
	all      map[*lora.Adapter]*tenant
	versions int32
}

func (ts *tenants) of(a *lora.Adapter) *tenant {
	if ts.all[a] == nil {
		ts.versions++
		t := &tenant{adapter: a, version: ts.versions}
		if a != nil {
			t.vars = a.Vars()
		}
		if ts.model.Trainable() {
			t.vars = append(t.vars, ts.model.Architecture().Vars()...)
		}
		t.values = make([]*tensor.Tensor, len(t.vars))
		ts.all[a] = t
	}
	return ts.all[a]
}

// refresh gives a new version to each tenant of some sequences whose weights have changed.
// Each version of a Var is a tensor of its own, so this sees every update, whoever ran it.
func (ts *tenants) refresh(sequences []*sequence) {
	var active []*tenant
	for _, s := range sequences {
		if !slices.Contains(active, s.tenant) {
			active = append(active, s.tenant)
		}
	}
	for _, t := range active {
		changed := false
		for i, v := range t.vars {
			value := v.Value()
			changed, t.values[i] = changed || value != t.values[i], value
		}
		if changed {
			ts.versions++
			t.version = ts.versions
		}
	}
}

// forget drops all tenants if there are too many. No sequence may be under way.
func (ts *tenants) forget() {
	if len(ts.all) > maxIdleTenants {
		clear(ts.all)
	}
}
