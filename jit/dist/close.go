package dist

import (
	"cmp"
	"context"
	"errors"
)

var errClosed = errors.New("dist: the world is closed")

// Close ends this rank's part, and waits for the others to end theirs. cause is
// the error that has stopped it, or nil. Close returns that, or else the error of
// another rank. If it gives up waiting, the error is also an [ErrNoAnswer].
func (w *World) Close(cause error) error {
	if w == nil || errors.Is(w.ended, errClosed) {
		return cause
	}
	defer func() {
		w.ended, w.cards, w.staged = errClosed, nil, nil
		w.watchCards() // which stops the watchdog
	}()
	if w.ended == nil {
		w.leave(cause)
	}
	if errors.Is(w.ended, ErrNoAnswer) {
		return w.ended
	}
	cause = cmp.Or(cause, w.ended)
	// A launcher kills all ranks once one exits with a failure. So no rank exits before all
	// are here, with their messages printed and their checkpoints saved.
	if w.comm != nil {
		if _, err := w.allGather([]byte{0}, cause); err != nil {
			return err
		}
	}
	for _, c := range w.cards {
		cause = cmp.Or(cause, c.Close())
	}
	if w.comm != nil {
		w.comm.Finalize()
	}
	return cause
}

// Abort has MPI end all ranks, this one too, with the given status. It is for a rank whose
// [World.Close] has returned [ErrNoAnswer], once it has printed that. It does nothing in a
// single rank, or after the ranks have closed in order.
func (w *World) Abort(status int) {
	if w != nil && w.comm != nil {
		w.comm.Abort(status)
	}
}

// leave runs this rank's last round.
func (w *World) leave(cause error) {
	intent, message := done, ""
	if cause != nil {
		intent, message = failed, cause.Error()
		if errors.Is(cause, context.Canceled) {
			intent = interrupted
		}
	}
	_, _ = w.round(intent, nil, []byte(message), cause) // which leaves its error in w.ended
}
