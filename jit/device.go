package jit

import (
	"context"
	"errors"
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
	// ErrIndex means that a gather or a scatter met an index out of range. What
	// that run wrote, to Vars too, is undefined.
	ErrIndex = backend.ErrIndex
)

var errClosed = errors.New("the device is closed")

// A Device runs graphs, one at a time. It is safe for concurrent use.
type Device struct {
	id, note string
	backend  backend.Device
	budget   *backend.Budget
	options  plan.Options

	// turn is a lock that a context can give up waiting for. It guards the back
	// end and the fields that follow.
	turn   chan struct{}
	closed bool
	cache  cache
	heap   heap
	queue  queue

	choresMu sync.Mutex
	chores   []func() error // what to do once the turn is free
}

func newDevice(id string, b backend.Device, budget *backend.Budget, o Options) *Device {
	options := b.Planning()
	options.Unfused, options.Waves = o.Unfused, options.Waves && !o.knobs.Serial
	return &Device{
		id: id, backend: b, budget: budget, options: options,
		turn: make(chan struct{}, 1),
	}
}

// Run computes the given tensors and the updates that they depend on. Each then
// holds its value and forgets how it was made; an update becomes its Var's
// newest version. Run returns when the work is queued.
func (d *Device) Run(ctx context.Context, ts ...*tensor.Tensor) error {
	roots, err := nodes(ts)
	if err != nil {
		return wrap(err)
	}
	return wrap(d.do(ctx, func() error { return d.compute(ctx, roots) }))
}

// Sync waits for all queued work. It returns the error of the first run that
// has failed since the last Sync, unless a read has reported it.
func (d *Device) Sync(ctx context.Context) error {
	var runs []*run
	if err := d.do(ctx, func() error { runs = d.queue.all(); return nil }); err != nil {
		return wrap(err)
	}
	return wrap(firstFailure(ctx, runs))
}

// Close waits for queued work and releases all of d's memory, after which its
// tensors, Vars and programs cannot be used. A second call does nothing.
func (d *Device) Close() error {
	err := d.do(context.Background(), func() error {
		d.closed = true
		return errors.Join(d.freeAll(), d.backend.Close())
	})
	if errors.Is(err, errClosed) {
		return nil
	}
	return wrap(err)
}

// do calls f in its turn.
func (d *Device) do(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case d.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer d.endTurn()
	if d.closed {
		return errClosed
	}
	return f()
}

// later calls chore in d's turn: now if that is free, and without waiting if not.
func (d *Device) later(chore func() error) {
	d.choresMu.Lock()
	d.chores = append(d.chores, chore)
	d.choresMu.Unlock()
	select {
	case d.turn <- struct{}{}:
		d.endTurn()
	default:
	}
}

func (d *Device) endTurn() {
	for {
		d.doChores()
		// Giving up the turn under choresMu leaves no moment at which later could
		// add a chore and yet find the turn taken by one who has stopped looking.
		d.choresMu.Lock()
		if len(d.chores) == 0 {
			<-d.turn
			d.choresMu.Unlock()
			return
		}
		d.choresMu.Unlock()
	}
}

func (d *Device) doChores() {
	d.choresMu.Lock()
	chores := d.chores
	d.chores = nil
	d.choresMu.Unlock()
	for _, chore := range chores {
		if d.closed {
			return
		}
		if err := chore(); err != nil {
			d.queue.add(backend.Done(err)) // Sync is the only one left to tell
		}
	}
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
