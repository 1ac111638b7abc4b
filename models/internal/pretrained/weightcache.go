package pretrained

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/internal/cachedir"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// The cache of streamed weights that are computed on load has a folder for each model and way of
// storing it. Its name is that of the model, a digest of which model and way it is, and a digest
// of the versions of the model's files and of heddle.
var weightFolder = regexp.MustCompile(`^([\w.-]+-[0-9a-f]{16})-[0-9a-f]{16}$`)

var unsafeInName = regexp.MustCompile(`[^\w.-]`)

// release is the version of heddle in this executable.
var release = func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == "github.com/heddle-ml/heddle" {
				return cmp.Or(m.Replace, m).Version
			}
		}
	}
	return ""
}()

// weightCache returns m's folder in that cache, or "" for none. Random weights are not worth keeping.
func (m *Model) weightCache() (string, error) {
	root := cachedir.Resolve(m.loader.WeightCacheDir, "weights")
	if root == "" || m.random {
		return "", nil
	}
	version, err := m.Fingerprint()
	if err != nil {
		return "", err
	}
	// A file's name covers only the graph that computes it, and that may start from other Vars, as the
	// scales of an int8 matmul do. So all that decides those must be in the folder's name, heddle's release too.
	model := fmt.Sprintln(m.source.PinnedName(), m.loader.DType, m.loader.Quant, m.loader.MatMul)
	if m.source.Revision != "" { // which never changes, but may have several GGUFs
		model += version
	} else {
		files, err := m.describeFiles()
		if err != nil {
			return "", err
		}
		version += files
	}
	name := fmt.Sprintf("%.100s-%.8x-%.8x",
		unsafeInName.ReplaceAllString(filepath.Base(m.source.Name), "_"), digest(model), digest(version+release))
	pruneWeightCache(root, name)
	return filepath.Join(root, name), nil
}

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:]
}

// describeFiles returns m's config, and the sizes and times of the files of weights that it has open.
// The fingerprint reads only a little of each tensor, and so can miss an edit.
func (m *Model) describeFiles() (string, error) {
	config, err := m.source.ReadFile(weights.ConfigName)
	if err != nil {
		return "", err
	}
	open := m.files
	if m.source.GGUF != nil {
		open = slices.Concat(open, m.source.GGUF.Closers)
	}
	for _, closer := range open {
		file, ok := closer.(fs.File)
		if !ok {
			continue
		}
		info, err := file.Stat()
		if err != nil {
			return "", err
		}
		config = fmt.Appendln(config, info.Size(), info.ModTime().UnixNano())
	}
	return string(config), nil
}

// pruneWeightCache marks a folder as used. It deletes those of other versions of its model, those that
// no run has used for 30 days, and the day-old temporary files that killed runs have left in it.
func pruneWeightCache(root, used string) {
	const day = 24 * time.Hour
	isOlder := func(path string, age time.Duration) bool {
		info, err := os.Stat(path)
		return err == nil && time.Since(info.ModTime()) > age
	}
	_ = os.Chtimes(filepath.Join(root, used), time.Time{}, time.Now())
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		parts, path := weightFolder.FindStringSubmatch(entry.Name()), filepath.Join(root, entry.Name())
		if parts != nil && entry.Name() != used && (parts[1] == weightFolder.FindStringSubmatch(used)[1] || isOlder(path, 30*day)) {
			_ = os.RemoveAll(path)
		}
	}
	entries, _ = os.ReadDir(filepath.Join(root, used))
	for _, entry := range entries {
		if path := filepath.Join(root, used, entry.Name()); filepath.Ext(path) == ".tmp" && isOlder(path, day) {
			_ = os.Remove(path)
		}
	}
}
