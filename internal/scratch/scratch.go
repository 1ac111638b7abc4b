// Package scratch makes temporary files that are deleted when they are closed.
package scratch

import (
	"fmt"
	"io"
	"io/fs"
	"os"
)

// A File is a temporary file.
type File struct{ *os.File }

// Named makes a file heddle-N.tmp in dir or, if dir is "" or cannot be written,
// in the system's folder for temporary files.
func Named(dir string) (File, error) {
	const pattern = "heddle-*.tmp"
	if dir != "" && os.MkdirAll(dir, 0o700) == nil {
		if f, err := os.CreateTemp(dir, pattern); err == nil {
			return File{f}, nil
		}
	}
	f, err := os.CreateTemp("", pattern)
	if err != nil {
		return File{}, fmt.Errorf("cannot create a temporary file: %w; set TMPDIR to one that can be written", err)
	}
	return File{f}, nil
}

// New is [Named] followed by [File.Unlink].
func New(dir string) (File, error) {
	f, err := Named(dir)
	if err == nil {
		f.Unlink()
	}
	return f, err
}

// Unlink removes f's name, on systems that allow it, so that not even a kill
// leaves the file behind.
func (f File) Unlink() { _ = os.Remove(f.Name()) }

// Close closes and deletes f.
func (f File) Close() error {
	defer f.Unlink()
	return f.File.Close()
}

// View returns a reader of f's contents, which is also an [io.ReaderAt]. It has a
// position of its own, and closing it leaves f open.
func (f File) View() (fs.File, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return view{io.NewSectionReader(f, 0, info.Size()), info}, nil
}

type view struct {
	*io.SectionReader
	info fs.FileInfo
}

func (v view) Stat() (fs.FileInfo, error) { return v.info, nil }
func (view) Close() error                 { return nil }
