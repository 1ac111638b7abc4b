package jit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/exp/mmap"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/scratch"
	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// inFile returns a buffer that reads the Var's own data if that needs no computing, and otherwise
// a memory-mapped file, which it writes unless dir has it already.
func (d *Device) inFile(ctx context.Context, value *firstValue, dir, name string) (*buffer, error) {
	size := value.init.Bytes()
	if isUpload(value.init) {
		// The section hides any Close method, since the data belongs to the caller.
		return d.hostBuffer(backend.Block{File: io.NewSectionReader(value.init.Def().Data, 0, int64(size)), Size: size}), nil
	}
	if path := cachedFile(dir, name, size); path != "" {
		mapping, err := mmap.Open(path)
		if err != nil {
			return nil, err
		}
		return d.hostBuffer(backend.Block{File: mapping, Size: size}), nil
	}
	data, err := value.open(ctx)
	if err != nil {
		return nil, err
	}
	mapping, err := writeAndMap(dir, name, io.NewSectionReader(data, 0, int64(size)))
	if err != nil {
		return nil, fmt.Errorf("keeping it on disk, since it does not fit in memory: %w", err)
	}
	return d.hostBuffer(backend.Block{File: mapping, Size: size}), nil
}

// A newMapping is that of a file which this process has written.
type newMapping struct {
	*mmap.ReaderAt
	file scratch.File
}

// Close deletes the file if it is temporary. Windows allows that only once it is unmapped.
func (m newMapping) Close() error {
	defer m.file.Unlink()
	return m.ReaderAt.Close()
}

// writeAndMap writes data to a file that only the user can read. The file gets its name in dir once
// it is whole and on the disk. It stays temporary if dir is "" or cannot be written.
func writeAndMap(dir, name string, data *io.SectionReader) (newMapping, error) {
	file, err := scratch.Named(dir)
	if err != nil {
		return newMapping{}, err
	}
	defer file.Unlink()
	const chunk = 16 << 20 // each is a copy from the device
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, data, make([]byte, chunk))
	if err == nil && dir != "" {
		err = file.Sync()
	}
	if err := errors.Join(err, file.File.Close()); err != nil {
		return newMapping{}, err
	}
	// Another rank may have written the file meanwhile. Sharing that spares the disk and the system's cache a copy.
	path := filepath.Join(dir, name)
	if dir == "" || cachedFile(dir, name, int(data.Size())) == "" && os.Rename(file.Name(), path) != nil {
		path = file.Name()
	}
	mapping, err := mmap.Open(path)
	return newMapping{mapping, file}, err
}

// fileName returns the name under which v's value is cached. It covers the graph that computes
// the value and the device that does, since the order of a sum can change a quantised weight.
func (d *Device) fileName(v *ir.Var, init *ir.Node) (string, error) {
	g, _, err := ir.Capture([]*ir.Node{init})
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", v.Name(), d.model, g.Key()))
	return hex.EncodeToString(sum[:16]), nil
}

// cachedFile returns the path of the file in dir if it has that size, and otherwise "".
func cachedFile(dir, name string, size int) string {
	path := filepath.Join(dir, name)
	if info, err := os.Stat(path); dir == "" || err != nil || info.Size() != int64(size) {
		return ""
	}
	return path
}
