// Package atomicfile writes files so that a reader, a failure or a kill finds
// either the old content or the new, and locks the folders that hold results.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
)

// temporaryName returns a new name in dir. It is not from [os.CreateTemp], which
// would ignore the umask.
func temporaryName(dir string) string { return filepath.Join(dir, ".partial-"+rand.Text()) }

// temporaryPattern matches those names, and the numbered ones of earlier versions.
var temporaryPattern = regexp.MustCompile(`^\.partial-([A-Z2-7]{26,}|[0-9]{1,10})$`)

// Write replaces the file at path with what write writes, through a buffer. The
// new file is on the disk when Write returns. If it fails, the old one stays.
// The file's folder must exist.
func Write(path string, write func(io.Writer) error) error { return replace(path, write, true) }

// WriteBytes is [Write] for content that is in memory.
func WriteBytes(path string, data []byte) error { return replace(path, Bytes(data), true) }

// WriteUnsynced is [WriteBytes] without the wait for the disk. A power failure
// can leave the file damaged, so it suits caches that check what they read.
func WriteUnsynced(path string, data []byte) error { return replace(path, Bytes(data), false) }

// Bytes returns a function that writes data.
func Bytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

func replace(path string, write func(io.Writer) error, sync bool) error {
	temporary := temporaryName(filepath.Dir(path))
	defer os.Remove(temporary)
	if err := create(temporary, write, sync); err != nil {
		return err
	}
	if err := os.Rename(temporary, path); err != nil {
		return err
	}
	if sync {
		syncFolder(filepath.Dir(path))
	}
	return nil
}

func create(path string, write func(io.Writer) error, sync bool) (err error) {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	w := bufio.NewWriterSize(f, 1<<16)
	if err := write(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil || !sync {
		return err
	}
	return f.Sync()
}

func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// syncFolder puts renames on the disk where it can. Windows cannot sync a folder.
func syncFolder(dir string) {
	if f, err := os.Open(dir); err == nil {
		_ = errors.Join(f.Sync(), f.Close())
	}
}

// Sweep removes from dir, if it can, the temporary files and folders that a killed
// process left. The caller must know that nobody is writing there, as it does when
// it holds the [Lock] of dir or of a folder above it.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if temporaryPattern.MatchString(entry.Name()) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

// A Batch is a set of files that belong together. None replaces its namesake until
// all are written, so a failure, even a full disk, leaves the folder as it was.
type Batch struct {
	dir, staging string
	names        []string
}

// NewBatch starts a batch of files in dir, which it creates if need be. The caller
// must defer [Batch.Discard].
func NewBatch(dir string) (*Batch, error) {
	b := &Batch{dir: dir, staging: temporaryName(dir)}
	if err := os.MkdirAll(b.staging, 0o777); err != nil {
		return nil, err
	}
	return b, nil
}

// Write adds a file to the batch. Its name is relative to the batch's folder, and
// may hold slashes.
func (b *Batch) Write(name string, write func(io.Writer) error) error {
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%q is not the name of a file inside %s", name, b.dir)
	}
	path := filepath.Join(b.staging, name)
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if err == nil {
		err = create(path, write, false)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", filepath.Join(b.dir, name), err)
	}
	b.names = append(b.names, name)
	return nil
}

// Commit waits until all the files are on the disk, which [Batch.Write] does not. It then
// gives them their names, in the order in which they were written.
func (b *Batch) Commit() error {
	for _, name := range b.names {
		if err := syncFile(filepath.Join(b.staging, name)); err != nil {
			return fmt.Errorf("writing %s: %w", filepath.Join(b.dir, name), err)
		}
	}
	for _, name := range b.names {
		path := filepath.Join(b.dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(b.staging, name), path); err != nil {
			return err
		}
	}
	syncFolder(b.dir)
	return nil
}

// Discard removes whatever has not been committed.
func (b *Batch) Discard() { _ = os.RemoveAll(b.staging) }
