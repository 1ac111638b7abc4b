package hub

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/heddle-ml/heddle/internal/atomicfile"
)

func exists(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// writeIfPossible writes a small file atomically. It only saves later requests, so
// a cache that cannot be written is no error.
func writeIfPossible(path string, data []byte) {
	if old, err := os.ReadFile(path); path == "" || err == nil && bytes.Equal(old, data) {
		return
	}
	if os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		_ = atomicfile.WriteUnsynced(path, data)
	}
}

// link makes a blob appear at path. The link is renamed into place, so it replaces
// one whose blob was deleted, and a process that does the same never finds it missing.
func link(blob, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil || exists(path) {
		return err
	}
	temp := partialName(blob + "-link")
	if os.Symlink(target, temp) != nil && os.Link(blob, temp) != nil {
		return os.Rename(blob, path) // as the Python tools do where there are no links
	}
	defer os.Remove(temp)
	return os.Rename(temp, path)
}

// On Lustre, GPFS and some NFS mounts a lock does not hold across machines. So each
// download writes a partial file of its own, and a failed lock costs only bandwidth.

func partialName(blob string) string { return blob + ".heddle-" + rand.Text() + ".incomplete" }

// partialFiles returns the partial downloads of a blob: heddle's, and any that the Python tools have left.
func partialFiles(blob string) (files []fs.FileInfo) {
	dir, etag := filepath.Split(blob)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name == etag+".incomplete" || strings.HasPrefix(name, etag+".heddle-") {
			if info, err := entry.Info(); err == nil {
				files = append(files, info)
			}
		}
	}
	return files
}

// createPartial returns a new partial file, which starts as a copy of the longest
// earlier one. It cannot take that one over, whose process may still be running.
func createPartial(blob string) (*os.File, error) {
	dir := filepath.Dir(blob)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	earlier := partialFiles(blob)
	partial, err := os.OpenFile(partialName(blob), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil || len(earlier) == 0 {
		return partial, err
	}
	longest := slices.MaxFunc(earlier, func(a, b fs.FileInfo) int { return cmp.Compare(a.Size(), b.Size()) })
	if source, err := os.Open(filepath.Join(dir, longest.Name())); err == nil {
		defer source.Close()
		_, _ = io.Copy(partial, source) // whatever is not copied is downloaded
	}
	for _, file := range earlier {
		if time.Since(file.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
	return partial, nil
}

// abandonedAfter is longer than a running download can go without writing, with the default timeout.
const abandonedAfter = (retries + 1) * longestWait

// publish renames a verified partial file to blob, and deletes the other partial files.
// Their processes, if any still run, find the blob instead.
func publish(partial *os.File, blob string) error {
	if err := errors.Join(partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if !exists(blob) { // on NFS, replacing a file breaks the reads of other machines
		if err := os.Rename(partial.Name(), blob); err != nil {
			return err
		}
	}
	for _, file := range partialFiles(blob) {
		_ = os.Remove(filepath.Join(filepath.Dir(blob), file.Name()))
	}
	return nil
}

// lock waits for the lock that the Python tools also take.
func lock(ctx context.Context, path string) (*flock.Flock, error) {
	if path == "" {
		return nil, errors.New("there is no home folder")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	l := flock.New(path, flock.SetPermissions(0o664))
	// Some network file systems have no locks.
	if _, err := l.TryLockContext(ctx, 50*time.Millisecond); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	return l, nil
}
