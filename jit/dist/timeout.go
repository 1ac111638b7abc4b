package dist

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"
)

// ErrNoAnswer is in the error of a rank that has given up waiting for the others: for 30 seconds
// if it has failed, and otherwise for 30 minutes, or as long as HEDDLE_RANK_TIMEOUT says. No other
// rank will report that. The caller must print the error of [World.Close], and then call
// [World.Abort] to end the others.
var ErrNoAnswer = errors.New("the other ranks did not answer")

// failureTimeout is how long a rank that knows of a failure waits for the others.
var failureTimeout = 30 * time.Second

const (
	timeoutVariable = "HEDDLE_RANK_TIMEOUT"
	defaultTimeout  = 30 * time.Minute
)

// timeoutFromEnv returns how long a rank waits for the others, or 0 for no limit.
func timeoutFromEnv() (time.Duration, error) {
	text := os.Getenv(timeoutVariable)
	if text == "" {
		return defaultTimeout, nil
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < 0 {
		return 0, fmt.Errorf("dist: %s must be a time such as 90s or 2h, or 0 for no limit, not %q", timeoutVariable, text)
	}
	return timeout, nil
}

// answered ends the world unless ok, which says whether the other ranks have answered in time.
func (w *World) answered(ok bool) error {
	if !ok {
		w.ended = fmt.Errorf("%s gives up, since %w within %v; %s sets that limit", w.name(w.Rank()), ErrNoAnswer, w.timeout, timeoutVariable)
		w.abortCards()
	}
	return w.ended
}

// allGather returns every rank's bytes. A rank that knows of a failure waits less long.
func (w *World) allGather(mine []byte, failure error) ([]byte, error) {
	if failure == nil || errors.Is(failure, context.Canceled) {
		all, ok := w.comm.AllGather(mine, w.timeout)
		if !ok {
			return nil, w.answered(false)
		}
		return all, nil
	}
	all, ok := w.comm.AllGather(mine, failureTimeout)
	if !ok {
		return nil, fmt.Errorf("%s gives up, since %w within %v: %w", w.name(w.Rank()), ErrNoAnswer, failureTimeout, failure)
	}
	return all, nil
}

// watchCards covers a rank that falls silent after the round before a collective of NCCL. The
// other ranks then wait for their cards, and not in MPI. If a card is still in its collectives
// when the time is up, they are aborted, and the rank's next round fails.
func (w *World) watchCards() {
	if w.watchdog != nil {
		w.watchdog.Stop()
	}
	if len(w.cards) == 0 || w.timeout == 0 {
		return
	}
	cards := slices.Collect(maps.Values(w.cards))
	w.watchdog = time.AfterFunc(w.timeout, func() {
		for _, c := range cards {
			if c.Busy() {
				w.stalled.Store(true)
				_ = c.Abort() // the next round says more
			}
		}
	})
}
