package dist

import (
	"context"
	"time"
)

// RankZeroFirst runs work on rank 0, and on the other ranks once it has succeeded there.
// They then find in the caches what it has downloaded or computed. work must make no call on w.
// The others wait for it without a time limit.
func (w *World) RankZeroFirst(ctx context.Context, work func() error) error {
	barrier := func() error {
		if w != nil { // a download can take any time
			defer func(timeout time.Duration) { w.timeout = timeout }(w.timeout)
			w.timeout = 0
		}
		_, err := Gather(ctx, w, true)
		return err
	}
	first, then := work, barrier
	if w.Rank() > 0 {
		first, then = barrier, work
	}
	if err := first(); err != nil {
		return err
	}
	return then()
}
