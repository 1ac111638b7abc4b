package dataset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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
		w.Notices = append(w.Notices, "columns not used: "+quoteFew(ignored))
	}
	return w.finish()
}
