package jit

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// A run is work that was queued on a device.
type run struct {
	await    backend.Await
	reported atomic.Bool // whether the user has been given its error
}

// maxQueued bounds how far the host gets ahead of the device.
const maxQueued = 16

// A queue remembers runs until they are known to have succeeded or their errors
// have been reported.
type queue struct {
	failed, recent []*run
}

func (q *queue) add(await backend.Await) *run {
	r := &run{await: await}
	if q.recent = append(q.recent, r); len(q.recent) > maxQueued {
		oldest := q.recent[0]
		q.recent = slices.Delete(q.recent, 0, 1)
		q.failed = slices.DeleteFunc(q.failed, func(r *run) bool { return r.reported.Load() })
		if _, err := oldest.await(); err != nil && len(q.failed) < maxQueued {
			q.failed = append(q.failed, oldest)
		}
	}
	return r
}

func (q *queue) all() []*run { return slices.Concat(q.failed, q.recent) }

// firstFailure waits for runs, and returns the first error not yet reported.
func firstFailure(ctx context.Context, runs []*run) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, r := range runs {
			_, _ = r.await() // the error is fetched below, unless nobody waits for it
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	var first error
	for _, r := range runs {
		if _, err := r.await(); err != nil && !r.reported.Swap(true) && first == nil {
			first = err
		}
	}
	return first
}
