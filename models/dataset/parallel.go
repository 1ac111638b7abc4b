package dataset

import (
	"cmp"
	"context"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"
)

// batch is a run of records that one worker encodes.
type batch struct {
	records []record
	bytes   int
	rows    []encoded
	err     error // of the first record that is not in rows
	done    chan struct{}
}

const (
	batchBytes     = 64 << 10
	recordOverhead = 64 // bytes counted for each record, so that empty ones fill a batch too
)

// encodeAll encodes the records from read in parallel, and calls use for each in order,
// on the caller's goroutine. If several records have errors, it returns the earliest one's.
func encodeAll(ctx context.Context, e *encoder, read func(func(record) error) error, use func(record, encoded) error) error {
	ctx, cancel := context.WithCancel(ctx)
	workers := runtime.GOMAXPROCS(0)
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()

	ordered := make(chan *batch, 2*workers)
	memory := semaphore.NewWeighted(maxRow) // bounds the bytes in flight, so that huge rows are encoded one at a time
	next := new(batch)
	send := func() error {
		b := next
		next, b.bytes, b.done = new(batch), min(b.bytes, maxRow), make(chan struct{})
		if err := memory.Acquire(ctx, int64(b.bytes)); err != nil {
			return err
		}
		select {
		case ordered <- b:
		case <-ctx.Done():
			return ctx.Err()
		}
		group.Go(func() { b.encode(ctx, e) })
		return nil
	}
	group.Go(func() {
		defer close(ordered)
		err := read(func(r record) error {
			next.records = append(next.records, r)
			next.bytes += r.bytes + recordOverhead
			if next.bytes < batchBytes {
				return nil
			}
			return send()
		})
		next.err = err
		_ = send() // it fails only if ctx is done, which is reported below
	})

	for b := range ordered {
		<-b.done
		for i, row := range b.rows {
			if err := use(b.records[i], row); err != nil {
				return err
			}
		}
		if b.err != nil {
			return b.err
		}
		memory.Release(int64(b.bytes))
	}
	return ctx.Err()
}

func (b *batch) encode(ctx context.Context, e *encoder) {
	defer close(b.done)
	b.rows = make([]encoded, 0, len(b.records))
	for _, r := range b.records {
		row, err := e.encode(r)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			b.err = err
			return
		}
		b.rows = append(b.rows, row)
	}
}
