package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
)

// A Source is a tensor to write. Its bytes need not exist until WriteData is
// called, so a file may be larger than memory.
type Source struct {
	Info
	WriteData func(w io.Writer) error
}

// Write writes a file. Tensors with wider elements come first, so that each
// is aligned to its element size. Tensors of equal element size keep their order.
func Write(w io.Writer, metadata map[string]string, tensors []Source) error {
	tensors = slices.Clone(tensors)
	slices.SortStableFunc(tensors, func(a, b Source) int { return cmp.Compare(dtypes[b.DType].bytes, dtypes[a.DType].bytes) })
	header, ends, err := encodeHeader(metadata, tensors)
	if err != nil {
		return err
	}
	if _, err := w.Write(header); err != nil {
		return err
	}
	data := &countingWriter{Writer: w}
	for i, t := range tensors {
		if err := t.WriteData(data); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		if data.n != ends[i] {
			return fmt.Errorf("tensor %q ends at byte %d of the data, not at %d", t.Name, data.n, ends[i])
		}
	}
	return nil
}

// encodeHeader returns all that precedes the data, and where each tensor ends.
func encodeHeader(metadata map[string]string, tensors []Source) (header []byte, ends []int64, err error) {
	entries := map[string]any{}
	if len(metadata) > 0 {
		entries[metadataKey] = metadata
	}
	var at int64
	for _, t := range tensors {
		size, err := t.Size()
		if err != nil {
			return nil, nil, err
		}
		if _, taken := entries[t.Name]; taken || t.Name == metadataKey {
			return nil, nil, fmt.Errorf("the name %q is taken", t.Name)
		}
		entries[t.Name] = entry{t.DType, append([]int{}, t.Shape...), []int64{at, at + size}}
		at += size
		ends = append(ends, at)
	}
	text, err := json.Marshal(entries)
	if err != nil {
		return nil, nil, err
	}
	text = append(text, bytes.Repeat([]byte(" "), -len(text)&7)...)
	if len(text) > maxHeader {
		return nil, nil, fmt.Errorf("the header needs %d bytes, and the limit is 100 MB", len(text))
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), ends, nil
}

type countingWriter struct {
	io.Writer
	n int64
}

func (c *countingWriter) Write(b []byte) (int, error) {
	n, err := c.Writer.Write(b)
	c.n += int64(n)
	return n, err
}
