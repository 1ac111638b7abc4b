package hub

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

func exists(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// create opens a file for update, making it and its folders if need be.
func create(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
}

// remember writes a small file in one step. It only saves later requests, so
// a cache that cannot be written is no error.
func remember(path string, data []byte) {
	if old, err := os.ReadFile(path); path == "" || err == nil && bytes.Equal(old, data) {
		return
	}
	temp := path + "." + rand.Text()
	if os.MkdirAll(filepath.Dir(path), 0o777) != nil || os.WriteFile(temp, data, 0o666) != nil || os.Rename(temp, path) != nil {
		_ = os.Remove(temp)
	}
}

// link makes a blob appear at path.
func link(blob, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil || exists(path) {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) { // a link whose blob was deleted
		return err
	}
	if os.Symlink(target, path) == nil || os.Link(blob, path) == nil {
		return nil
	}
	return os.Rename(blob, path) // as the Python tools do where there are no links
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
	// Some network file systems have no locks. A clash there fails the checksum.
	if _, err := l.TryLockContext(ctx, 50*time.Millisecond); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	return l, nil
}
