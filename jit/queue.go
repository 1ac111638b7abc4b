package jit

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// A run is work that was queued on a device.
type run struct {
	// await also fails if a run that wrote one of this one's operands has.
	await     backend.Await
	succeeded atomic.Bool // as far as anybody has waited to see
}

// maxQueued bounds how far the host gets ahead of the device.
const maxQueued = 16

// A queue remembers the newest runs, and whether the device has failed.
type queue struct {
	recent []*run
	fault  error
}

// add records work that reads what the given runs wrote. Every run is awaited by
// the time that it leaves the queue, which ends the chain of those.
func (q *queue) add(await backend.Await, writers ...*run) *run {
	r := new(run)
	r.await = sync.OnceValues(func() (map[int][]byte, error) {
		copies, err := await()
		for i := 0; i < len(writers) && err == nil; i++ {
			_, err = writers[i].await()
		}
		r.succeeded.Store(err == nil)
		return copies, err
	})
	if q.recent = append(q.recent, r); len(q.recent) > maxQueued {
		q.fault = cmp.Or(q.fault, q.recent[0].fault())
		q.recent = slices.Delete(q.recent, 0, 1)
	}
	return r
}

// fault waits for r, and returns its error if that is the whole device's.
func (r *run) fault() error {
	if _, err := r.await(); !errors.Is(err, ErrIndex) {
		return err
	}
	return nil
}

// wait returns the device's first fault once q's runs have ended.
func (q *queue) wait() error {
	first := q.fault
	for _, r := range q.recent {
		first = cmp.Or(first, r.fault())
	}
	return first
}
