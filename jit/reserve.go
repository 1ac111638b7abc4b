package jit

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// A Reservation sets a device's memory aside for a [Workload], without allocating it. Any
// other run that would take that memory fails with [ErrOutOfMemory], so the workload's own
// runs never do. It is safe for concurrent use.
type Reservation struct {
	device *Device
	claim  *claim
	_      [0]func() // not comparable, so that it can gain any field
}

// A claim is the part of a Reservation that its device refers to. The Reservation itself can
// thus be garbage collected.
type claim struct{ demand }

// NewReservation returns a Reservation that holds nothing yet.
func (d *Device) NewReservation() *Reservation {
	r := &Reservation{device: d, claim: new(claim)}
	runtime.AddCleanup(r, d.dropClaim, r.claim)
	return r
}

// Set makes r hold the memory of w, in place of what it held. If w does not fit
// beside all that the device holds and has set aside, the error is
// [ErrOutOfMemory] and r stays as it was. Vars and the workspace, which workloads
// share, count once. The programs may be closed afterwards.
func (r *Reservation) Set(ctx context.Context, w Workload) error {
	d := r.device
	return wrap(d.withLock(ctx, func() error {
		t, err := d.demand(w)
		if err != nil {
			return err
		}
		old, capacity, isNew := r.claim.demand, d.capacity, !slices.Contains(d.claims, r.claim)
		r.claim.demand, d.capacity = *t, d.Info().Capacity
		if isNew {
			d.claims = append(d.claims, r.claim)
		}
		err = d.checkReservations()
		if err != nil {
			r.claim.demand, d.capacity = old, capacity
			if isNew {
				d.dropClaim(r.claim)
			}
		}
		return err
	}))
}

type reservationKey struct{}

// Context returns a context whose runs are those of r's workload.
func (r *Reservation) Context(parent context.Context) context.Context {
	return context.WithValue(parent, reservationKey{}, r)
}

// Free makes r hold nothing. The garbage collector eventually does the same.
func (r *Reservation) Free() { r.device.dropClaim(r.claim) }

func (d *Device) dropClaim(c *claim) {
	d.cleanUpLater(func() error {
		d.claims = slices.DeleteFunc(d.claims, func(other *claim) bool { return other == c })
		c.demand = demand{}
		return nil
	})
}

// reserved reports whether the runs of ctx have had their memory set aside.
func (d *Device) reserved(ctx context.Context) bool {
	r, _ := ctx.Value(reservationKey{}).(*Reservation)
	return r != nil && slices.Contains(d.claims, r.claim)
}

// claimed reports whether a reservation includes v, whichever run initialises it.
func (d *Device) claimed(v *ir.Var) bool {
	return slices.ContainsFunc(d.claims, func(c *claim) bool {
		return slices.ContainsFunc(c.kept, func(w neededBlock) bool { return w.variable == v })
	})
}

// checkReservations fails unless the reserved memory fits beside what d holds now.
func (d *Device) checkReservations() error {
	if len(d.claims) == 0 || d.capacity == 0 || d.forecast() <= d.capacity {
		return nil
	}
	if err := d.reclaim(); err != nil { // which may withdraw claims too
		return err
	}
	d.capacity = max(d.capacity, d.Info().Capacity) // another process may have freed memory
	if need := d.forecast(); need > d.capacity {
		return fmt.Errorf("%w: with what is in use and set aside, the device would need %s, and has %s",
			ErrOutOfMemory, bytesize.Format(need), bytesize.Format(d.capacity))
	}
	return nil
}

// forecast returns d's peak memory if the reserved workloads run, in any order.
func (d *Device) forecast() int {
	var all []neededBlock
	workspace, overhead := 0, backend.Overhead{}
	for _, c := range d.claims {
		c.forgetAllocated()
		all = append(all, c.kept...)
		workspace, overhead = max(workspace, c.workspace), overhead.Plus(c.overhead)
	}
	most := d.backend.Forecast(sizes(distinct(all), workspace), overhead)
	first := 0
	for _, c := range d.claims {
		end := first + len(c.kept)
		most = max(most, d.backend.Forecast(c.initPeak(slices.Concat(all[:first], all[end:])), overhead))
		first = end
	}
	return most
}

// forgetAllocated drops the Vars that have their memory by now, or were freed.
func (c *claim) forgetAllocated() {
	c.kept = slices.DeleteFunc(c.kept, func(w neededBlock) bool {
		if w.variable == nil {
			return false
		}
		_, init := w.variable.Storage()
		return init == nil
	})
}
