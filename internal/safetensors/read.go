package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A File is the validated header of a safetensors file.
type File struct {
	Metadata map[string]string
	Tensors  []Tensor // in the order of their bytes
}

// A Tensor is a part of a file that has not been read yet.
type Tensor struct {
	Info
	Data *io.SectionReader
}

// Read reads the header of the size bytes in r, and checks that its tensors
// cover the rest exactly. Memory use is bounded by the header's real size,
// not by the sizes that it claims.
func Read(r io.ReaderAt, size int64) (*File, error) {
	var length [8]byte
	if _, err := io.ReadFull(io.NewSectionReader(r, 0, size), length[:]); err != nil {
		return nil, fmt.Errorf("no safetensors header in %d bytes: %w", size, err)
	}
	n := binary.LittleEndian.Uint64(length[:])
	switch {
	case string(length[:]) == "version ":
		return nil, errors.New("this is a Git LFS pointer, not the weights; run git lfs pull")
	case n > maxHeader:
		return nil, fmt.Errorf("the header claims %d bytes, and the limit for a safetensors header is 100 MB", n)
	case int64(n) > size-8:
		return nil, fmt.Errorf("the file is cut short: it has %d bytes, and its header alone needs %d", size, n+8)
	}
	f, err := readHeader(r, int64(n))
	if err != nil {
		return nil, fmt.Errorf("bad header: %w", err)
	}
	return f, f.checkLayout(8+int64(n), size)
}

func readHeader(r io.ReaderAt, n int64) (*File, error) {
	d := json.NewDecoder(io.NewSectionReader(r, 8, n))
	d.DisallowUnknownFields()
	if open, err := d.Token(); err != nil || open != json.Delim('{') {
		return nil, errors.New("it is not a JSON object")
	}
	f, seen := &File{}, map[string]bool{}
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return nil, err
		}
		name, _ := key.(string)
		if seen[name] {
			return nil, fmt.Errorf("%.100q appears twice", name)
		}
		seen[name] = true
		if name == metadataKey {
			if err := d.Decode(&f.Metadata); err != nil {
				return nil, fmt.Errorf("%s: %w", metadataKey, err)
			}
			continue
		}
		var e entry
		if err := d.Decode(&e); err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", name, err)
		}
		t, err := e.locate(name, r, 8+n)
		if err != nil {
			return nil, err
		}
		f.Tensors = append(f.Tensors, t)
	}
	if _, err := d.Token(); err != nil {
		return nil, fmt.Errorf("the object is not closed: %w", err)
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("something follows the object")
	}
	return f, nil
}

func (e entry) locate(name string, r io.ReaderAt, dataStart int64) (Tensor, error) {
	info := Info{name, e.DType, e.Shape}
	size, err := info.Size()
	if err != nil {
		return Tensor{}, err
	}
	const maxOffset = 1 << 62 // so that no sum overflows
	o := e.Offsets
	if len(o) != 2 || o[0] < 0 || o[1] < o[0] || o[1] > maxOffset || o[1]-o[0] != size {
		return Tensor{}, fmt.Errorf("the offsets of tensor %.100q do not span its %d bytes", name, size)
	}
	return Tensor{info, io.NewSectionReader(r, dataStart+o[0], size)}, nil
}

func (t Tensor) start() int64 {
	_, start, _ := t.Data.Outer()
	return start
}

func (f *File) checkLayout(at, size int64) error {
	slices.SortStableFunc(f.Tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.start(), b.start()), cmp.Compare(a.Data.Size(), b.Data.Size()))
	})
	for _, t := range f.Tensors {
		if t.start() != at {
			return fmt.Errorf("tensor %.100q starts at byte %d, but what comes before it ends at %d", t.Name, t.start(), at)
		}
		at += t.Data.Size()
	}
	switch {
	case at > size:
		return fmt.Errorf("the file is cut short: it has %d bytes of %d; download or copy it again", size, at)
	case at < size:
		return fmt.Errorf("%d bytes follow the last tensor", size-at)
	}
	return nil
}
