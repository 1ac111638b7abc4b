package dataset

import (
	"context"
	"errors"
	"io"

	"github.com/heddle-ml/heddle/internal/scratch"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// loadOnce is load for the ranks of o.World. Rank 0 goes first, so that the others on
// its machine find its downloads and its tokens in the caches. It sends them a stream,
// which is in no cache and, if it is standard input, reaches no other rank.
func loadOnce(ctx context.Context, name string, tok *tokenizer.Tokenizer, o *Options, find func() ([]file, error)) (source *loaded, err error) {
	if o.World.Size() == 1 {
		return load(ctx, name, tok, o, find)
	}
	files, err := shareStream(ctx, o, find)
	if files != nil {
		find = func() ([]file, error) { return files, nil } //nolint:unparam // it has the type of find
	}
	if err == nil {
		err = o.World.RankZeroFirst(ctx, func() (err error) {
			source, err = load(ctx, name, tok, o, find)
			return err
		})
	}
	if err == nil {
		return source, nil
	}
	release(files)
	if source != nil {
		source.release()
		_ = source.rows.Close() // it has only been read
	}
	return nil, err
}

// shareStream returns the source's files on rank 0. On the other ranks it returns
// a copy if the source is a stream, and otherwise nil.
func shareStream(ctx context.Context, o *Options, find func() ([]file, error)) ([]file, error) {
	if o.World.Rank() > 0 {
		return receive(ctx, o)
	}
	files, err := find()
	if err != nil {
		return nil, err
	}
	return files, send(ctx, o.World, files)
}

// A chunk is a part of a stream. The last chunk is empty. A source that is no stream
// sends only that one, without a name.
type chunk struct {
	Name string
	Data []byte
}

const chunkBytes = 16 << 20

func send(ctx context.Context, w *dist.World, files []file) error {
	if len(files) != 1 || !files[0].stream {
		_, err := dist.Gather(ctx, w, chunk{})
		return err
	}
	contents, err := files[0].open()
	if err != nil {
		return err
	}
	defer contents.Close()
	for data := make([]byte, chunkBytes); ; {
		n, err := contents.Read(data)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if _, err := dist.Gather(ctx, w, chunk{files[0].name, data[:n]}); err != nil || n == 0 {
			return err
		}
	}
}

// receive returns the stream that rank 0 sends, or nil if it has none.
func receive(ctx context.Context, o *Options) (files []file, err error) {
	var spooled scratch.File
	for {
		chunks, err := dist.Gather(ctx, o.World, chunk{})
		if err != nil || chunks[0].Name == "" {
			return files, err
		}
		if files == nil {
			spooled, err = o.cache().scratch()
			if err != nil {
				return nil, err
			}
			files = []file{streamFile(chunks[0].Name, spooled)}
		}
		if n, err := spooled.Write(chunks[0].Data); err != nil || n == 0 {
			return files, err
		}
	}
}
