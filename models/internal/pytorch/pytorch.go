// Package pytorch reads the state dict in a file that torch.save wrote, such as
// pytorch_model.bin: a zip archive of one pickle and the arrays that it refers to.
// It executes nothing.
package pytorch

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/safetensors"
)

// maxPickle holds some 30,000 tensors, and bounds the memory of building them.
const maxPickle = 4 << 20

// Read lists the tensors in the size bytes of r, by name, and reads none of their
// elements. Tied tensors share theirs.
func Read(r io.ReaderAt, size int64) ([]safetensors.Tensor, error) {
	a, err := openArchive(r, size)
	if err != nil {
		return nil, err
	}
	code, err := a.readAll("data.pkl")
	if err != nil {
		return nil, err
	}
	if a.files["byteorder"] != nil { // older files have none
		if order, err := a.readAll("byteorder"); err != nil || string(order) != "little" {
			return nil, errors.Join(err, errors.New("the tensors are not little-endian"))
		}
	}
	value, err := unpickle(code)
	if err != nil {
		return nil, err
	}
	state, ok := value.(dict)
	if !ok {
		return nil, errors.New("it holds no state dict")
	}
	var tensors []safetensors.Tensor
	for _, key := range slices.Sorted(maps.Keys(state)) {
		v, ok := state[key].(*view)
		if !ok {
			return nil, fmt.Errorf("%.100q is no tensor; the file must hold a model's state dict alone", key)
		}
		data, err := a.elements(v)
		if err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", key, err)
		}
		tensors = append(tensors, safetensors.Tensor{Info: safetensors.Info{Name: key, DType: v.dtype, Shape: v.shape}, Data: data})
	}
	return tensors, nil
}

type archive struct {
	r     io.ReaderAt
	size  int64
	files map[string]*zip.File // by their names within the top folder, which may have any name
}

func openArchive(r io.ReaderAt, size int64) (*archive, error) {
	z, err := zip.NewReader(r, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // no name is used as a path
		start := make([]byte, 8)
		_, _ = r.ReadAt(start, 0) // what a short file lacks matches nothing
		switch {
		case string(start) == "version ":
			return nil, errors.New("this is a Git LFS pointer, not the weights; run git lfs pull")
		case start[0] == opProto:
			return nil, errors.New("this is the format of PyTorch before 1.6; load it with a newer one and save it again")
		case bytes.HasPrefix(start, []byte("PK")):
			return nil, fmt.Errorf("the archive is cut short or damaged; download it again: %w", err)
		}
		return nil, fmt.Errorf("torch.save did not write this: %w", err)
	}
	a := &archive{r, size, map[string]*zip.File{}}
	for _, f := range z.File {
		_, name, _ := strings.Cut(f.Name, "/")
		a.files[name] = f
	}
	return a, nil
}

// open returns a file in place. torch.save compresses none.
func (a *archive) open(name string) (*io.SectionReader, error) {
	f := a.files[name]
	switch {
	case f == nil:
		return nil, fmt.Errorf("the archive has no %.100q", name)
	case f.Method != zip.Store:
		return nil, fmt.Errorf("the archive's %.100q is compressed; load the file with PyTorch and save it again", name)
	}
	start, err := f.DataOffset()
	if err != nil {
		return nil, fmt.Errorf("the archive's %.100q: %w", name, err)
	}
	size := int64(f.CompressedSize64)
	if start < 0 || size < 0 || size > a.size-start {
		return nil, fmt.Errorf("the archive's %.100q is cut short", name)
	}
	return io.NewSectionReader(a.r, start, size), nil
}

func (a *archive) readAll(name string) ([]byte, error) {
	f, err := a.open(name)
	if err != nil {
		return nil, err
	}
	if f.Size() > maxPickle {
		return nil, fmt.Errorf("the archive's %s has %d bytes, and the limit is 4 MiB", name, f.Size())
	}
	return io.ReadAll(f)
}

func (a *archive) elements(v *view) (*io.SectionReader, error) {
	f, err := a.open(path.Join("data", v.key))
	switch {
	case err != nil:
		return nil, err
	case !v.contiguous && v.size > 0:
		return nil, errors.New("it is not contiguous; save it after .contiguous()")
	case (v.offset+v.size)*v.bytes > f.Size():
		return nil, fmt.Errorf("it reaches past the %d bytes of its storage", f.Size())
	}
	_, start, _ := f.Outer()
	return io.NewSectionReader(a.r, start+v.offset*v.bytes, v.size*v.bytes), nil
}
