package dist

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"slices"
)

// Every call on a World starts with a round: an all-gather in which each rank says what it is
// about to do. All rounds look alike to MPI, so a rank that is leaving can tell the others,
// whichever call they are in.

// A header is what a rank says in a round.
type header struct {
	Intent intent
	Terms  uint64 // a hash of what the ranks must agree on
	Bytes  uint64 // of the message that follows
}

type intent uint64

const (
	gathering intent = iota
	broadcasting
	summing
	running
	// The ways to leave, from the least to the most serious.
	done
	interrupted
	failed
)

var intents = [...]string{"gathers values", "broadcasts bytes", "sums tensors", "runs collectives", "has ended", "was interrupted", "failed"}

// round returns the message of every rank, or the error that ends the world. A rank that has
// failed passes its error as failure, and then waits only until a timeout.
func (w *World) round(intent intent, terms any, message []byte, failure error) ([][]byte, error) {
	if w.ended != nil {
		return nil, w.ended
	}
	if w.stalled.Load() {
		return nil, w.answered(false)
	}
	if w.comm == nil {
		return [][]byte{message}, nil
	}
	defer w.watchCards()
	hash := fnv.New64a()
	fmt.Fprint(hash, terms)
	mine, _ := binary.Append(nil, binary.LittleEndian, header{intent, hash.Sum64(), uint64(len(message))})
	all, err := w.allGather(mine, failure)
	if err != nil {
		w.ended = err
		return nil, err
	}
	headers, messages := make([]header, w.Size()), make([][]byte, w.Size())
	_, _ = binary.Decode(all, binary.LittleEndian, headers) // their size is fixed
	for rank, h := range headers {
		messages[rank] = message
		if rank != w.Rank() {
			messages[rank] = make([]byte, h.Bytes)
		}
		if h.Bytes > 0 && !w.comm.Broadcast(messages[rank], rank, w.timeout) {
			return nil, w.answered(false)
		}
	}
	w.ended = w.check(headers, messages)
	if w.ended != nil {
		if slices.ContainsFunc(headers, func(h header) bool { return h.Intent == failed }) {
			w.abortCards()
		}
		return nil, w.ended
	}
	return messages, nil
}

// check returns the reason why ranks with these headers cannot go on, or nil. It is the same
// on every rank.
func (w *World) check(headers []header, messages [][]byte) error {
	worst := 0
	for rank, h := range headers {
		if h.Intent > headers[worst].Intent {
			worst = rank
		}
	}
	if intent := headers[worst].Intent; intent > done {
		return &rankError{fmt.Sprintf("%s %s: %s", w.name(worst), intents[intent], messages[worst]), intent == interrupted}
	}
	first := headers[0]
	switch odd := slices.IndexFunc(headers, func(h header) bool { return h.Intent != first.Intent || h.Terms != first.Terms }); {
	case odd < 0:
		return nil
	case headers[odd].Intent == first.Intent:
		return fmt.Errorf("dist: %s %s of other types or sizes than rank 0", w.name(odd), intents[first.Intent])
	default:
		return fmt.Errorf("dist: %s %s while rank 0 %s", w.name(odd), intents[headers[odd].Intent], intents[first.Intent])
	}
}

// A rankError is the error with which a rank has left.
type rankError struct {
	text        string
	interrupted bool
}

func (e *rankError) Error() string { return e.text }

// Is makes every rank treat a signal to one of them as its own.
func (e *rankError) Is(target error) bool { return e.interrupted && target == context.Canceled }

// abortCards stops any collective that waits for a rank that has failed.
func (w *World) abortCards() {
	for dev, c := range w.cards {
		_ = c.Abort() // w.ended says more
		delete(w.cards, dev)
	}
}
