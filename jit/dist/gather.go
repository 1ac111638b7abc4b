package dist

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
)

// Gather returns the value of every rank, in the order of the ranks, once all have called it.
// Values are encoded by package gob. ctx is checked only before waiting.
func Gather[T any](ctx context.Context, w *World, value T) ([]T, error) {
	if err := w.usable(ctx); err != nil {
		return nil, err
	}
	if w.Size() == 1 {
		return []T{value}, nil
	}
	type box struct{ Value T } // because gob refuses a nil pointer at the top level
	var message bytes.Buffer
	if err := gob.NewEncoder(&message).Encode(box{value}); err != nil {
		return nil, fmt.Errorf("dist: %w", err)
	}
	messages, err := w.round(gathering, fmt.Sprintf("%T", value), message.Bytes(), nil)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(messages))
	for rank, m := range messages {
		var b box
		if err := gob.NewDecoder(bytes.NewReader(m)).Decode(&b); err != nil {
			return nil, fmt.Errorf("dist: the value of %s: %w", w.name(rank), err)
		}
		values[rank] = b.Value
	}
	return values, nil
}

// Broadcast overwrites data with that of the rank root. It must be equally long on all ranks. Unlike
// [Gather] it neither encodes nor allocates, so it suits much data. ctx is checked only before waiting.
func (w *World) Broadcast(ctx context.Context, data []byte, root int) error {
	if root < 0 || root >= w.Size() {
		return fmt.Errorf("dist: there is no rank %d among %d", root, w.Size())
	}
	if err := w.usable(ctx); err != nil || w.Size() == 1 {
		return err
	}
	if _, err := w.round(broadcasting, []int{root, len(data)}, nil, nil); err != nil {
		return err
	}
	return w.answered(w.comm.Broadcast(data, root, w.timeout))
}
