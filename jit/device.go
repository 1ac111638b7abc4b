package jit

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/tensor"
)

// These errors, which [errors.Is] finds, leave the device usable.
var (
	// ErrOutOfMemory means that the device, or Options.MaxMemory, is exhausted.
	ErrOutOfMemory = backend.ErrOutOfMemory
	// ErrIndex means that a gather or a scatter met an index out of range. Its message names the
	// op and the bound. It is the error of reading what that run wrote, Vars too, and whatever
	// is computed from that. A Var recovers when it is set to a valid value.
	ErrIndex = backend.ErrIndex
)

var errClosed = errors.New("the device is closed")

// A Device runs graphs, one at a time. It is safe for concurrent use.
type Device struct {
	handle
	id, note string
	model    string // the product and the target, which together decide how the device rounds
	backend  backend.Device
	budget   *backend.Budget
	options  plan.Options

	// lock is a mutex that a context can give up waiting for. It guards the back end and the
	// fields that follow.
	lock    chan struct{}
	closed  bool
	cache   cache
	heap    heap
	queue   queue
	history history

	open      map[*executable]bool // of the Programs that have run and are not closed
	scratch   scratchSizes         // the most that runs have needed since the last trim
	needsTrim bool                 // whether a Var or a Program has been released since the last trim

	claims   []*claim
	capacity int // the largest Info.Capacity since the last reservation was set; 0 if unknown

	cleanupsMu sync.Mutex
	cleanups   []func() error // to run before the lock is next released
	idleMu     sync.Mutex     // held while the lock is taken only to run those
}

func newDevice(id string, b backend.Device, budget *backend.Budget, o Options) *Device {
	options, info := b.Planning(), b.Info()
	options.Unfused, options.TF32, options.Waves = o.Unfused, o.TF32, options.Waves && !o.Serial
	d := &Device{
		id: id, model: info.Name + " " + info.Target, backend: b, budget: budget, options: options,
		lock: make(chan struct{}, 1), open: map[*executable]bool{}, heap: heap{live: map[*allocation]struct{}{}},
	}
	d.handle = backend.NewHandle(backend.Access{Device: b, Budget: budget, Overwrite: d.overwrite, Borrow: d.borrow})
	return d
}

// Run computes the given tensors and the updates that they depend on. Each then
// holds its value, and an update becomes its Var's newest version. Run returns
// when the work is queued.
//
// A result keeps its history, so that autograd.Grad can pass through it, until the
// device has run 16 more graphs or runs short of memory. It keeps none if its run
// updates a Var. The inputs that history keeps alive, other than Vars, take at most
// 64 MiB in all.
func (d *Device) Run(ctx context.Context, ts ...*tensor.Tensor) error {
	roots, err := nodes(ts)
	if err != nil {
		return wrap(err)
	}
	return wrap(d.runGraph(ctx, roots))
}

// Sync waits for all queued work. It fails only if the device itself has failed, and never
// for another goroutine's mistake. [ErrIndex] comes from reading a result instead.
func (d *Device) Sync(ctx context.Context) error {
	var q queue
	if err := d.withLock(ctx, func() error { q = queue{slices.Clone(d.queue.recent), d.queue.fault}; return nil }); err != nil {
		return wrap(err)
	}
	return wrap(cancellable(ctx, q.wait))
}

// Close waits for queued work and releases all of d's memory, after which its
// tensors, Vars and programs cannot be used. A second call does nothing.
func (d *Device) Close() error {
	err := d.withLock(context.Background(), func() error {
		d.closed, d.cache, d.open, d.claims = true, nil, nil, nil
		return errors.Join(d.freeAll(), d.backend.Close())
	})
	if errors.Is(err, errClosed) {
		return nil
	}
	return wrap(err)
}

func nodes(ts []*tensor.Tensor) ([]*ir.Node, error) {
	ns := make([]*ir.Node, len(ts))
	for i, t := range ts {
		if t == nil {
			return nil, errors.New("a tensor is nil")
		}
		ns[i] = (*ir.Node)(t)
	}
	return ns, nil
}
