package engine

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/tensor"
)

const (
	// maxSlots is the most adapters in one step. Each token is multiplied by the pairs of all.
	maxSlots = 32
	// maxTenants bounds what an engine remembers of adapters that no sequence uses.
	maxTenants = 256
)

var errAdapterFreed = errors.New("the adapter has been freed")

// A tenant is an adapter as an engine knows it, or the base model.
type tenant struct {
	adapter    *lora.Adapter // or nil
	vocabulary int
	stackable  bool // or else it has steps of its own
	// version changes with the weights, and no two tenants ever have the same. Prefixes are
	// published under it, so none outlives the weights that it was computed with.
	version int32
	vars    []*tensor.Var    // that a run may update
	values  []*tensor.Tensor // those of vars in this version

	slot   int   // in the stack, or 0
	loaded int32 // the version that the slot has
}

func (t *tenant) mixesWith(other *tenant) bool { return t == other || t.stackable && other.stackable }

func (t *tenant) needsSlot() bool { return t.adapter != nil && t.stackable }

// tenantsOf returns those of some sequences, each once.
func tenantsOf(sequences []*sequence) (distinct []*tenant) {
	for _, s := range sequences {
		if !slices.Contains(distinct, s.tenant) {
			distinct = append(distinct, s.tenant)
		}
	}
	return distinct
}

func needingSlots(ts []*tenant) []*tenant {
	return slices.DeleteFunc(slices.Clone(ts), func(t *tenant) bool { return !t.needsSlot() })
}

// canJoin reports whether there is a slot for t beside the tenants of some sequences.
func (t *tenant) canJoin(sequences []*sequence) bool {
	others := needingSlots(tenantsOf(sequences))
	return !t.needsSlot() || len(others) < maxSlots || slices.Contains(others, t)
}

// A mix is what a step runs under: one adapter, whose own Vars it reads, or the stack, or neither.
type mix struct {
	adapter *lora.Adapter
	stack   *lora.Stack
}

func (m mix) readLocked(ctx context.Context, f func() error) error {
	if m.stack != nil {
		return m.stack.ReadLocked(ctx, f)
	}
	return m.adapter.ReadLocked(ctx, f)
}

// tenants are those of one engine, with the stack in which they share steps.
type tenants struct {
	model    *pretrained.Model
	all      map[*lora.Adapter]*tenant
	versions int32

	active    []*tenant // of the running sequences and of those that are next, in that order
	stack     *lora.Stack
	occupants []*tenant // of its slots, from 0 on
}

func (ts *tenants) of(a *lora.Adapter) *tenant {
	if ts.all[a] == nil {
		if len(ts.all) >= maxTenants {
			ts.forget()
		}
		ts.versions++
		t := &tenant{adapter: a, vocabulary: ts.model.Vocabulary(a), stackable: ts.model.Base().Stackable(a), version: ts.versions}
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

// refresh makes those of some sequences the active tenants, and gives a new version to each
// whose weights have changed. Each version of a Var is a tensor of its own, so this sees
// every update, whoever ran it.
func (ts *tenants) refresh(sequences []*sequence) {
	ts.active = tenantsOf(sequences)
	for _, t := range ts.active {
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

// forget drops the tenants that are neither active nor in the stack. A sequence that waits
// far back in the queue keeps its tenant, and only shares no prefix with later requests.
func (ts *tenants) forget() {
	maps.DeleteFunc(ts.all, func(_ *lora.Adapter, t *tenant) bool { return t.slot == 0 && !slices.Contains(ts.active, t) })
}

// prepare returns the mix for a step, and brings the slots that it reads up to date.
//
// An adapter that has a step to itself is read in place, unless it has a slot already or is a
// DoRA, whose gains take a pass over all weights and are thus kept in the stack.
func (ts *tenants) prepare(ctx context.Context, dev *jit.Device, st *step) (mix, error) {
	present := tenantsOf(st.sequences())
	if t := present[0]; len(present) == 1 && (!t.needsSlot() || t.slot == 0 && !t.adapter.IsDoRA()) {
		return mix{adapter: t.adapter}, nil
	}
	present = needingSlots(present)
	if ts.dropFreed() || ts.stack == nil || slices.ContainsFunc(present, func(t *tenant) bool { return !ts.findSlot(t) }) {
		ts.newStack(present)
	}
	for _, t := range ts.occupants {
		if t == nil || t.loaded == t.version || !slices.Contains(ts.active, t) {
			continue
		}
		if err := t.adapter.ReadLocked(ctx, func() error { return ts.load(ctx, dev, t) }); err != nil {
			ts.occupy(t.slot, nil)
			ts.dropStack()
			return mix{}, tenantError{t, err}
		}
		t.loaded = t.version
	}
	return mix{stack: ts.stack}, nil
}

// load fills t's slot. It also brings to the device what steps will read in place, so that
// whatever is wrong with an adapter fails here, and not in a step that others share.
func (ts *tenants) load(ctx context.Context, dev *jit.Device, t *tenant) error {
	roots := ts.stack.Load(t.slot, t.adapter)
	for _, v := range t.adapter.Vars() {
		roots = append(roots, v.Value())
	}
	return dev.Run(ctx, roots...)
}

// A tenantError concerns only the sequences of one tenant.
type tenantError struct {
	culprit *tenant
	error
}

func (e tenantError) Unwrap() error { return e.error }

// findSlot gives t a slot that is empty, or else one of a tenant that is not active.
func (ts *tenants) findSlot(t *tenant) bool {
	for _, evict := range []bool{false, true} {
		for slot := 1; slot < len(ts.occupants) && t.slot == 0; slot++ {
			old := ts.occupants[slot]
			if (old == nil || evict && !slices.Contains(ts.active, old)) && ts.stack.Accepts(slot, t.adapter) {
				ts.occupy(slot, t)
			}
		}
	}
	return t.slot != 0
}

func (ts *tenants) occupy(slot int, t *tenant) {
	if old := ts.occupants[slot]; old != nil {
		old.slot, old.loaded = 0, 0
	}
	ts.occupants[slot] = t
	if t != nil {
		t.slot = slot
	}
}

// newStack makes one for some tenants. As far as there is room, it is also for the active ones and
// those of the last stack, so that a fixed set of adapters soon has one stack and its programs for good.
func (ts *tenants) newStack(needed []*tenant) {
	var members []*tenant
	var adapters []*lora.Adapter
	for i, t := range slices.Concat(needed, needingSlots(ts.active), ts.occupants) {
		if t != nil && len(members) < maxSlots && !slices.Contains(members, t) && (i < len(needed) || !t.adapter.Freed()) {
			members, adapters = append(members, t), append(adapters, t.adapter)
		}
	}
	ts.dropStack()
	ts.stack = ts.model.Base().NewStack(powerOfTwo(len(members)), adapters)
	ts.occupants = make([]*tenant, 1+ts.stack.Slots())
	for i, t := range members {
		ts.occupy(i+1, t)
	}
}

// clear gives the stack's memory back.
func (ts *tenants) clear() {
	if ts.stack != nil {
		ts.stack.Clear()
	}
	for _, t := range ts.occupants {
		if t != nil {
			t.loaded = 0
		}
	}
}

// dropFreed drops the stack if it reads an adapter that has been freed, and reports whether it did.
func (ts *tenants) dropFreed() bool {
	if ts.stack == nil || ts.stack.Usable() {
		return false
	}
	ts.dropStack()
	return true
}

func (ts *tenants) dropStack() {
	ts.clear()
	for slot := range ts.occupants {
		ts.occupy(slot, nil)
	}
	ts.stack, ts.occupants = nil, nil
}
