package dist

import (
	"context"
	"time"
)

// RankZeroFirst runs work on rank 0, and on the other ranks once it has succeeded there.
// They then find in the caches what it has downloaded or computed. work must make no call on w.
// The ranks wait for each other's work without a time limit, since a download can take any time,
// and each machine may need its own.
func (w *World) RankZeroFirst(ctx context.Context, work func() error) error {
	if w != nil {
		defer func(timeout time.Duration) { w.timeout = timeout }(w.timeout)
		w.timeout = 0
	}
	for _, mine := range []bool{w.Rank() == 0, w.Rank() > 0} {
		if mine {
			if err := work(); err != nil {
				return err
			}
		}
		if _, err := Gather(ctx, w, true); err != nil {
			return err
		}
	}
	return nil
}
