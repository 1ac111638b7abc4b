package jit

import (
	"cmp"
	"context"
)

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

// later calls chore in d's turn: now, unless a call of do has it, and then without
// waiting. It does wait for another call of later, which may be the collector's, so
// that memory freed on an idle device is back on return. A chore must not call it.
func (d *Device) later(chore func() error) {
	d.choresMu.Lock()
	d.chores = append(d.chores, chore)
	d.choresMu.Unlock()
	d.laterMu.Lock()
	defer d.laterMu.Unlock()
	select {
	case d.turn <- struct{}{}:
		d.endTurn()
	default:
	}
}

func (d *Device) endTurn() {
	for {
		d.doChores()
		if d.untidy && !d.closed {
			d.untidy, d.queue.fault = false, cmp.Or(d.queue.fault, d.tidy())
		}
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
		d.queue.fault = cmp.Or(d.queue.fault, chore()) // Sync is the only one left to tell
	}
}

// abandonable returns what f does, or ctx's error if that comes first. Then f
// still goes on to its end, in a goroutine of its own.
func abandonable(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
