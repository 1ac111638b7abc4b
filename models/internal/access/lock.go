package access

import (
	"context"
	"math"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A Lock lets an adapter be used while a job trains it. A graph names one version
// of each weight, so no update may come between building it and running or
// compiling it.
type Lock struct {
	// Trained is set while a job has the adapter. Two would undo each other's steps.
	Trained atomic.Bool
	turns   *semaphore.Weighted
}

// NewLock returns a free one.
func NewLock() *Lock { return &Lock{turns: semaphore.NewWeighted(math.MaxInt64)} }

// Read calls f while the weights hold still. A nil Lock is that of no adapter.
func (l *Lock) Read(ctx context.Context, f func() error) error { return l.with(ctx, 1, f) }

// Write calls f, which changes the weights, while nobody reads them.
func (l *Lock) Write(ctx context.Context, f func() error) error { return l.with(ctx, math.MaxInt64, f) }

func (l *Lock) with(ctx context.Context, share int64, f func() error) error {
	if l == nil {
		return f()
	}
	// With the lock free, it is for f to notice that ctx is done: ranks must still meet.
	if !l.turns.TryAcquire(share) {
		if err := l.turns.Acquire(ctx, share); err != nil {
			return err
		}
	}
	defer l.turns.Release(share)
	return f()
}
