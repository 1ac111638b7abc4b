package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// Fill reads all of dst from src at offset.
func Fill(dst []byte, src io.ReaderAt, offset int) error {
	n, err := src.ReadAt(dst, int64(offset))
	switch {
	case n == len(dst):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return fmt.Errorf("its data is too short to reach byte %d: %w", offset+len(dst), io.ErrUnexpectedEOF)
	}
	return err
}

// FillLarge reads all of dst from the start of src. It reads pieces in parallel, and checks ctx
// before each.
func FillLarge(ctx context.Context, dst []byte, src io.ReaderAt) error {
	const piece = 8 << 20
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(runtime.GOMAXPROCS(0))
	for at := 0; at < len(dst); at += piece {
		g.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return Fill(dst[at:min(at+piece, len(dst))], src, at)
		})
	}
	return g.Wait()
}
