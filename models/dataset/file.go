package dataset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/heddle-ml/heddle/internal/scratch"
)

// file is a data file on this machine's disk.
type file struct {
	name   string                  // appears in messages, and its extension hints at the format
	open   func() (fs.File, error) // returns a file that is also an [io.ReaderAt]
	holder io.Closer               // deletes the temporary copy, or is nil
	stream bool                    // it came from a source that cannot be read again
}

func diskFile(path string) file {
	return file{name: path, open: func() (fs.File, error) { return os.Open(path) }}
}

func streamFile(name string, spooled scratch.File) file {
	return file{name: name, open: spooled.View, holder: spooled, stream: true}
}

func release(files []file) {
	for _, f := range files {
		if f.holder != nil {
			_ = f.holder.Close() // nothing in it is needed again
		}
	}
}

// read calls use with the contents, and adds the number of bytes read to done.
func (f file) read(ctx context.Context, done *atomic.Int64, use func(*io.SectionReader) error) error {
	contents, err := f.open()
	if err != nil {
		return err
	}
	defer contents.Close()
	info, err := contents.Stat()
	if err != nil {
		return err
	}
	return use(io.NewSectionReader(readerAt(func(p []byte, offset int64) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		n, err := contents.(io.ReaderAt).ReadAt(p, offset)
		done.Add(int64(n))
		return n, err
	}), 0, info.Size()))
}

type readerAt func(p []byte, offset int64) (int, error)

func (f readerAt) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

// spool copies a stream to disk, because it is read twice and Parquet's footer is read first.
func spool(ctx context.Context, name string, r io.Reader, o *Options) ([]file, error) {
	spooled, err := o.cache().scratch()
	if err != nil {
		return nil, err
	}
	copied := make(chan error, 1)
	go func() { // nothing interrupts a read from a terminal or a pipe
		_, err := io.Copy(spooled, r)
		copied <- err
	}()
	select {
	case err = <-copied:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), spooled.Close())
	}
	return []file{streamFile(name, spooled)}, nil
}
