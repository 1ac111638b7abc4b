// Package gguf reads and writes llama.cpp's file format: typed keys, then a
// list of tensors, then their data.
package gguf

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

const (
	version   = 3
	alignment = 32
)

// The types of a key's value.
const (
	valueU32    = 4
	valueI32    = 5
	valueF32    = 6
	valueBool   = 7
	valueString = 8
	valueArray  = 9
	valueF64    = 12
)

var le = binary.LittleEndian

// A File gathers keys and tensors. The zero value is empty.
type File struct {
	keys    []byte
	nKeys   int
	tensors []tensor
}

type tensor struct {
	name      string
	element   Type
	shape     []int
	writeData func(w io.Writer) error
}

func (t tensor) bytes() int { return t.element.bytes(ir.Size(t.shape)) }

// Set adds a key. Its value is an int or a float64, which are stored in 32 bits, a
// bool, a string, or a slice of int32, float32 or string. Set panics on any other.
func (f *File) Set(key string, value any) {
	b := appendString(f.keys, key)
	switch v := value.(type) {
	case int:
		b = appendFixed(le.AppendUint32(b, valueU32), uint32(v))
	case float64:
		b = appendFixed(le.AppendUint32(b, valueF32), float32(v))
	case bool:
		b = appendFixed(le.AppendUint32(b, valueBool), v)
	case string:
		b = appendString(le.AppendUint32(b, valueString), v)
	case []int32:
		b = appendFixed(appendArray(b, valueI32, len(v)), v)
	case []float32:
		b = appendFixed(appendArray(b, valueF32, len(v)), v)
	case []string:
		b = appendArray(b, valueString, len(v))
		for _, s := range v {
			b = appendString(b, s)
		}
	default:
		panic(fmt.Sprintf("gguf: key %s cannot be a %T", key, value))
	}
	f.keys, f.nKeys = b, f.nKeys+1
}

// Add adds a row-major tensor, whose rows must be whole blocks of its type.
// Its data need not exist until Write calls writeData.
func (f *File) Add(name string, element Type, shape []int, writeData func(w io.Writer) error) {
	f.tensors = append(f.tensors, tensor{name, element, shape, writeData})
}

// Write writes the file.
func (f *File) Write(w io.Writer) error {
	out := &paddedWriter{Writer: w}
	if _, err := out.Write(f.header()); err != nil {
		return err
	}
	for _, t := range f.tensors {
		if err := out.pad(); err != nil {
			return err
		}
		start := out.n
		if err := t.writeData(out); err != nil {
			return fmt.Errorf("tensor %s: %w", t.name, err)
		}
		if out.n-start != t.bytes() {
			return fmt.Errorf("tensor %s has %d bytes, not %d", t.name, out.n-start, t.bytes())
		}
	}
	return out.pad()
}

func (f *File) header() []byte {
	b := le.AppendUint32([]byte(Magic), version)
	b = append(appendCount(appendCount(b, len(f.tensors)), f.nKeys), f.keys...)
	offset := 0
	for _, t := range f.tensors {
		b = le.AppendUint32(appendString(b, t.name), uint32(len(t.shape)))
		for _, n := range slices.Backward(t.shape) {
			b = appendCount(b, n)
		}
		b = appendCount(le.AppendUint32(b, uint32(t.element)), offset)
		offset += t.bytes() + padding(t.bytes())
	}
	return b
}

func appendCount(b []byte, n int) []byte     { return le.AppendUint64(b, uint64(n)) }
func appendString(b []byte, s string) []byte { return append(appendCount(b, len(s)), s...) }

func appendArray(b []byte, element uint32, n int) []byte {
	return appendCount(le.AppendUint32(le.AppendUint32(b, valueArray), element), n)
}

func appendFixed(b []byte, v any) []byte {
	b, _ = binary.Append(b, le, v) // callers pass types of a fixed size
	return b
}

func padding(n int) int { return -n & (alignment - 1) }

type paddedWriter struct {
	io.Writer
	n int
}

func (w *paddedWriter) Write(b []byte) (int, error) {
	n, err := w.Writer.Write(b)
	w.n += n
	return n, err
}

func (w *paddedWriter) pad() error {
	_, err := w.Write(make([]byte, padding(w.n)))
	return err
}
