package dataset

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// Open reads the rows of source, which is one of:
//
//   - a file, or "-" for standard input
//   - a folder, or the Hub data set ORG/NAME[@REV]: all the files of one split
//   - hf://datasets/ORG/NAME[@REV]/PATH: a file, a folder or a pattern on the Hub
//   - an http or https URL
//   - random:N, for seeded rows of exactly N tokens, or random:N-M for N to M
//
// It fails if no row has a target.
func Open(ctx context.Context, source string, tok *tokenizer.Tokenizer, o Options) (*Dataset, error) {
	return OpenAll(ctx, []string{source}, tok, o)
}

// OpenAll reads several sources, each as [Open] does, and gives all their rows one
// wording. It joins them in order, or with [Options.Weights] interleaves them in those
// proportions, repeating the rows of the smaller ones so that no row is left out.
func OpenAll(ctx context.Context, sources []string, tok *tokenizer.Tokenizer, o Options) (*Dataset, error) {
	if len(sources) == 0 {
		return nil, errors.New("dataset: OpenAll has no source")
	}
	loaders := make([]loader, len(sources))
	for i, source := range sources {
		loaders[i] = func(tok *tokenizer.Tokenizer) (*loaded, error) { return loadSource(ctx, source, tok, &o) }
	}
	return assemble(ctx, tok, &o, loaders...)
}

func loadSource(ctx context.Context, source string, tok *tokenizer.Tokenizer, o *Options) (*loaded, error) {
	if lengths, ok := strings.CutPrefix(source, "random:"); ok {
		rows, err := openRandom(lengths, tok.Len(), *o)
		if err != nil {
			return nil, err
		}
		return &loaded{name: source, rows: rows, release: func() {}}, nil
	}
	if source == "-" {
		return loadStream(ctx, "standard input", os.Stdin, tok, o)
	}
	return loadOnce(ctx, redact.URL(source), tok, o, func() ([]file, error) { return locate(ctx, source, o) })
}

// Read reads one file's contents from r. The name appears in messages, and
// its extension helps to tell the format.
func Read(ctx context.Context, name string, r io.Reader, tok *tokenizer.Tokenizer, o Options) (*Dataset, error) {
	return assemble(ctx, tok, &o, func(tok *tokenizer.Tokenizer) (*loaded, error) {
		return loadStream(ctx, redact.URL(name), r, tok, &o)
	})
}

func loadStream(ctx context.Context, name string, r io.Reader, tok *tokenizer.Tokenizer, o *Options) (*loaded, error) {
	o.noticeUnsplit(name)
	return loadOnce(ctx, name, tok, o, func() ([]file, error) { return spool(ctx, name, r, o) })
}

// load returns the rows of the files that find gives.
func load(ctx context.Context, name string, tok *tokenizer.Tokenizer, o *Options, find func() ([]file, error)) (_ *loaded, err error) {
	e, err := newEncoder(tok, o)
	if err != nil {
		return nil, err
	}
	files, err := find()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			release(files)
		}
	}()
	contents, size, err := hashFiles(ctx, files)
	if err != nil {
		return nil, err
	}
	encode := func(e *encoder) (*store, error) {
		key := digest(e.key(), contents)
		if s := o.cache().load(key); s != nil {
			return s, nil
		}
		return encodeFiles(ctx, name, key, e, files, size)
	}
	s, err := encodeDetecting(e, encode)
	if err != nil {
		return nil, err
	}
	return &loaded{name: name, rows: s.dataset(), encodeAgain: encode, release: func() { release(files) }}, nil
}

// hashFiles returns a digest of the files' names and contents, and their total size.
// The cache goes by contents because a file can change and keep its size and its time.
func hashFiles(ctx context.Context, files []file) (sum string, size int64, err error) {
	for _, f := range files {
		err := f.read(ctx, new(atomic.Int64), func(r *io.SectionReader) error {
			h := sha256.New()
			_, err := io.Copy(h, r)
			sum, size = digest(sum, f.name, h.Sum(nil)), size+r.Size()
			return err
		})
		if err != nil {
			return "", 0, err
		}
	}
	return sum, size, nil
}

// encodeFiles tokenises files of the given total size into a store, and reports its progress.
func encodeFiles(ctx context.Context, name, key string, e *encoder, files []file, size int64) (*store, error) {
	var done atomic.Int64
	read := func(out sink) error {
		for _, f := range files {
			err := f.read(ctx, &done, func(r *io.SectionReader) error { return readFile(f.name, r, e.headers(), e.options.TextRows, out) })
			if err != nil {
				return err
			}
		}
		return nil
	}
	reported := int64(0)
	s, err := build(ctx, name, key, e, read, func() {
		if n := min(done.Load(), size-1); n > reported {
			reported = n
			e.options.report("tokenising", n, size)
		}
	})
	if err == nil {
		e.options.report("tokenising", size, size)
	}
	return s, err
}
