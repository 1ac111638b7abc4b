package dataset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/internal/scratch"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// maxRow is the limit on one row of a file, in bytes.
const maxRow = 64 << 20

var errLongRow = errors.New("the row passes the limit of 64 MiB")

// record is a row of a file, before it is tokenised.
type record struct {
	place
	json   string         // the row's JSON, which a worker parses if fields is nil
	fields *pyjson.Object // the row, if the reader has parsed it
	bytes  int            // about how much memory it holds
}

// sink receives a reader's records and notices.
type sink struct {
	record func(record) error
	notice func(format string, args ...any)
	change func(change string) // for [Dataset.Changes]
}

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

// build tokenises the records from read into a store. Unless key is empty, the cache keeps the store under it.
func build(ctx context.Context, name, key string, e *encoder, read func(sink) error, progress func()) (*store, error) {
	c := e.options.cache()
	file, err := scratch.Named(string(c))
	if err != nil {
		return nil, err
	}
	if err := writeStore(ctx, name, file, e, read, progress); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return c.keep(key, file)
}

func writeStore(ctx context.Context, name string, file scratch.File, e *encoder, read func(sink) error, progress func()) error {
	index, err := e.options.cache().scratch()
	if err != nil {
		return err
	}
	defer index.Close()

	w := newStoreWriter(file, index)
	if e.options.Prompts != NoPrompts {
		records, err := e.options.cache().scratch()
		if err != nil {
			return err
		}
		defer records.Close()
		w.records, w.onlyPrompts = newRecordWriter(records), e.options.Prompts == OnlyPrompts
		if w.onlyPrompts {
			w.content.Write([]byte(e.options.AnswerField)) // which decides the rewards
		}
	}
	var ofReader summary // the reader runs on another goroutine, so its findings are kept apart until it has finished
	notice := func(format string, args ...any) {
		ofReader.Notices = appendNew(ofReader.Notices, fmt.Sprintf(format, args...))
	}
	change := func(change string) { ofReader.Changes = appendNew(ofReader.Changes, change) }
	var notes noteCounts
	var ignored []string
	err = encodeAll(ctx, e, func(take func(record) error) error { return read(sink{take, notice, change}) },
		func(r record, out encoded) error {
			progress()
			for _, note := range out.notes {
				notes.add(note, r.place)
			}
			ignored = appendNew(ignored, out.ignored...)
			return w.add(out)
		})
	if err != nil {
		return err
	}
	w.Changes = appendNew(ofReader.Changes, w.Changes...)
	w.Notices = slices.Concat(ofReader.Notices, notes.notices())
	stats := w.Stats
	switch {
	case stats.Rows+stats.Dropped == 0:
		return fmt.Errorf("%s has no rows", name)
	case stats.Rows == 0:
		return fmt.Errorf("%s has no row to learn from: %s", name, strings.Join(w.Notices, "; "))
	}
	if lost, all := stats.LostTargets, stats.LostTargets+stats.Targets; lost > 0 {
		w.Notices = append(w.Notices, fmt.Sprintf("rows cut or dropped for their length lost %.1f%% of all targets (%d of %d); a larger --max-length keeps them",
			100*float64(lost)/float64(all), lost, all))
	}
	if len(ignored) > 0 {
		w.Notices = append(w.Notices, "columns not used: "+sample(ignored))
	}
	return w.finish()
}
