package ir

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// A Var is storage that runs overwrite. Each version of it is an OpVar node,
// of which only the newest may be used.
type Var struct {
	// No field is exported, because it would be a field of tensor.Var too.
	_      [0]func() // not comparable, so that it can gain any field
	name   string
	id     uint64 // the sequence number of its first version
	onHost atomic.Bool

	mu     sync.Mutex
	value  *Node
	init   *Node  // the initialiser, until a device has run it
	buffer Buffer // the storage after that
	stream *Stream
}

// NewVar returns a Var whose first version has the value of init.
func NewVar(name string, init *Node) *Var {
	v := &Var{name: name, init: init}
	v.value = New(init.dtype, init.shape, Def{Op: OpVar, Var: v})
	v.id = v.value.seq
	return v
}

// Name is what messages call v.
func (v *Var) Name() string { return v.name }

// OnHost reports whether v is in the host's memory. Before v has storage, it reports whether that was
// requested.
func (v *Var) OnHost() bool { return v.onHost.Load() }

// SetOnHost requests host memory for v. The device calls it again with where v ended up.
func (v *Var) SetOnHost(on bool) { v.onHost.Store(on) }

// Value is the newest version.
func (v *Var) Value() *Node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Storage returns v's buffer or, while it has none, its initialiser. Both are
// nil after Free.
func (v *Var) Storage() (Buffer, *Node) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.buffer, v.init
}

// Bind gives v the buffer that holds its initial value. It reports false, and
// does nothing, if v was bound or freed in the meantime.
func (v *Var) Bind(b Buffer) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.init == nil {
		return false
	}
	v.buffer, v.init = b, nil
	return true
}

// Evaluate returns the value of a Var's initialiser, computed on the host. Package
// jit sets it, because the packages that read Vars come before every device.
var Evaluate func(init *Node) ([]byte, error)

// ReplaceInit makes value the initialiser of v, if that is still init.
func (v *Var) ReplaceInit(init, value *Node) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.init == init {
		v.init = value
	}
}

// Reset releases v's storage, and gives it a new version with the value of init.
func (v *Var) Reset(init *Node) {
	v.mu.Lock()
	b := v.buffer
	v.buffer, v.init, v.stream = nil, init, nil // a stream's file holds the old value
	v.value = New(init.dtype, init.shape, Def{Op: OpVar, Var: v})
	v.mu.Unlock()
	if b != nil {
		b.Free()
	}
}

// Advance records that a run has overwritten v. If assign is not nil, that OpAssign node becomes the
// new version.
func (v *Var) Advance(assign *Node) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if assign == nil {
		v.value = New(v.value.dtype, v.value.shape, Def{Op: OpVar, Var: v})
		return
	}
	assign.def.Store(&Def{Op: OpVar, Var: v})
	v.value = assign
}

// Check returns an error unless version is v's newest.
func (v *Var) Check(version *Node) error {
	if v.Value() != version {
		return fmt.Errorf("variable %q was updated after this value was taken; call Value again", v.name)
	}
	return nil
}

// Free releases v's storage.
func (v *Var) Free() {
	v.mu.Lock()
	b := v.buffer
	v.buffer, v.init = nil, nil
	v.mu.Unlock()
	if b != nil {
		b.Free()
	}
}
