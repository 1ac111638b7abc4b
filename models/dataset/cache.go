package dataset

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/heddle-ml/heddle/internal/cachedir"
	"github.com/heddle-ml/heddle/internal/scratch"
)

// cache is a folder of stores, each named by a digest of its data, tokenizer and options.
// If the folder's name is empty, nothing is kept.
type cache string

func (o *Options) cache() cache { return cache(cachedir.Resolve(o.CacheDir, "rows")) }

// scratch returns a temporary file. It prefers the cache's folder, because the system's may be in memory.
func (c cache) scratch() (scratch.File, error) { return scratch.New(string(c)) }

func (c cache) path(key string) string { return filepath.Join(string(c), key+".rows") }

// load returns the store with the given key, or nil if it is missing or damaged.
func (c cache) load(key string) *store {
	if c == "" {
		return nil
	}
	f, err := os.Open(c.path(key))
	if err != nil {
		return nil
	}
	s, err := openFile(f, f.Close)
	if err != nil {
		return nil
	}
	_ = os.Chtimes(f.Name(), time.Time{}, time.Now()) // so that prune sees it as recently used
	return s
}

// keep turns a finished scratch file into a store, which stays in the cache if it can.
func (c cache) keep(key string, f scratch.File) (*store, error) {
	if key == "" || c == "" || filepath.Dir(f.Name()) != filepath.Clean(string(c)) {
		f.Unlink()
		return openFile(f.File, f.Close)
	}
	c.prune()
	if err := f.File.Close(); err != nil { // Windows cannot rename an open file
		f.Unlink()
		return nil, err
	}
	// The rename can fail: another user may own that file, or on Windows another run may have it open.
	renamed := os.Rename(f.Name(), c.path(key)) == nil
	name := f.Name()
	if renamed {
		name = c.path(key)
	}
	reopened, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	f.File = reopened
	if renamed {
		return openFile(reopened, reopened.Close)
	}
	f.Unlink()
	return openFile(reopened, f.Close)
}

// openFile opens the store in f, and closes f if that fails.
func openFile(f *os.File, closeFile func() error) (s *store, err error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		s, err = openStore(f, size, closeFile)
	}
	if err != nil {
		return nil, errors.Join(err, closeFile())
	}
	return s, nil
}

var cacheFile = regexp.MustCompile(`^([0-9a-f]{64}\.rows|heddle-\d+\.tmp)$`)

// prune deletes the stores that no run has used for 30 days, and day-old temporary files from killed runs.
func (c cache) prune() {
	entries, _ := os.ReadDir(string(c))
	for _, entry := range entries {
		life := 30 * 24 * time.Hour
		if filepath.Ext(entry.Name()) == ".tmp" {
			life = 24 * time.Hour
		}
		if info, err := entry.Info(); err == nil && cacheFile.MatchString(entry.Name()) && time.Since(info.ModTime()) > life {
			_ = os.Remove(filepath.Join(string(c), entry.Name()))
		}
	}
}
