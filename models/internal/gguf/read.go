package gguf

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"
	"strconv"
)

// Magic is how a GGUF file starts.
const Magic = "GGUF"

// Limits on a header, which are many times what any published model needs.
const (
	maxHeaderBytes = 1 << 28
	maxEntries     = 1 << 20 // keys, or tensors
	maxElements    = 1 << 24 // of all arrays together
	maxRank        = 4
)

// Keys holds a file's values by name. Each is an int, a float64, a bool, a string, or a
// slice of int, float32 or string. An array of bools has the ints 0 and 1.
type Keys map[string]any

// Get returns a key's value, or otherwise if it has none of that type.
func Get[T any](keys Keys, name string, otherwise T) T {
	if v, ok := keys[name].(T); ok {
		return v
	}
	return otherwise
}

// A Tensor is a row-major array in a file.
type Tensor struct {
	Name  string
	Type  Type
	Shape []int
	Data  *io.SectionReader
}

// Read parses the header of a file of version 2 or 3, and checks that its tensors lie within it.
func Read(r io.ReaderAt, size int64) (Keys, []Tensor, error) {
	d := &decoder{r: bufio.NewReaderSize(io.NewSectionReader(r, 0, size), 1<<16), limit: min(size, maxHeaderBytes)}
	if string(d.bytes(4)) != Magic {
		return nil, nil, errors.New("it is not a GGUF file")
	}
	switch v := d.uint(4); {
	case v == version<<24:
		d.fail("it is big-endian, which is not supported")
	case v != 2 && v != version:
		d.fail("version %d of GGUF is not supported; only 2 and 3 are", v)
	}
	nTensors, nKeys, keys := d.count(maxEntries), d.count(maxEntries), Keys{}
	for i := 0; i < nKeys && d.err == nil; i++ {
		name := d.string()
		if _, ok := keys[name]; ok {
			d.fail("it has the key %.100q twice", name)
		}
		keys[name] = d.value(d.uint(4))
	}
	var tensors []Tensor
	var offsets []uint64
	for i := 0; i < nTensors && d.err == nil; i++ {
		tensors, offsets = append(tensors, d.tensor()), append(offsets, d.uint(8))
	}
	align := int64(Get(keys, "general.alignment", alignment))
	if align < 1 || align > maxHeaderBytes || align&(align-1) != 0 {
		d.fail("general.alignment is %d, which is no power of two", align)
	}
	if d.err != nil {
		return nil, nil, d.err
	}
	start, total := (d.offset+align-1)/align*align, int64(0)
	for i := range tensors {
		if err := tensors[i].locate(io.NewSectionReader(r, start, max(size-start, 0)), offsets[i]); err != nil {
			return nil, nil, fmt.Errorf("tensor %.100q %w", tensors[i].Name, err)
		}
		total += tensors[i].Data.Size()
		if total > size { // a small file could otherwise ask for any amount of memory
			return nil, nil, errors.New("its tensors overlap, so it is damaged")
		}
	}
	return keys, tensors, nil
}

func (t *Tensor) locate(data *io.SectionReader, offset uint64) error {
	values, _ := t.Type.Block()
	switch width := t.Shape[len(t.Shape)-1]; {
	case values == 0:
		return fmt.Errorf("has the type %v, which is not supported; these are: %s", t.Type, readable())
	case width%values != 0:
		return fmt.Errorf("has rows of %d elements, which the blocks of %v do not divide", width, t.Type)
	}
	size, available := uint64(t.Type.bytes(t.Shape[len(t.Shape)-1])), uint64(data.Size())
	overflow := false
	for _, n := range t.Shape[:len(t.Shape)-1] {
		high, low := bits.Mul64(size, uint64(n))
		size, overflow = low, overflow || high != 0
	}
	if overflow || offset > available || size > available-offset {
		return errors.New("ends beyond the end of the file, which is damaged or was not downloaded in full")
	}
	t.Data = io.NewSectionReader(data, int64(offset), int64(size))
	return nil
}

// A decoder keeps its first error, and from then on returns zeros.
type decoder struct {
	r             io.Reader
	offset, limit int64
	elements      int // of the arrays so far
	buffer        []byte
	err           error
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// fits reports whether n more bytes are within the header, and fails if they are not.
func (d *decoder) fits(n int) bool {
	if int64(n) > d.limit-d.offset {
		d.fail("its header is cut off or damaged at byte %d", d.offset)
	}
	return d.err == nil
}

// bytes returns the next n bytes, which last until the next call, or nil.
func (d *decoder) bytes(n int) []byte {
	if !d.fits(n) {
		return nil
	}
	d.buffer = slices.Grow(d.buffer[:0], n)[:n]
	_, d.err = io.ReadFull(d.r, d.buffer)
	d.offset += int64(n)
	return d.buffer
}

func (d *decoder) uint(size int) uint64 {
	var word [8]byte
	copy(word[:], d.bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

func (d *decoder) count(limit int) int {
	n := d.uint(8)
	if n > uint64(limit) {
		d.fail("its header is damaged: the count before byte %d is %d", d.offset, n)
		return 0
	}
	return int(n)
}

func (d *decoder) string() string { return string(d.bytes(d.count(maxHeaderBytes))) }

// integerSizes gives the bytes of each type of integer. They are negative if it has a sign.
var integerSizes = map[uint64]int{0: 1, 1: -1, 2: 2, 3: -2, valueU32: 4, valueI32: -4, valueBool: 1, 10: 8, 11: -8}

func (d *decoder) integer(size int) int {
	if size > 0 {
		return int(d.uint(size))
	}
	unused := 64 + 8*size
	return int(int64(d.uint(-size)<<unused) >> unused) // which extends the sign
}

func (d *decoder) float(kind uint64) float64 {
	if kind == valueF64 {
		return math.Float64frombits(d.uint(8))
	}
	return float64(math.Float32frombits(uint32(d.uint(4))))
}

func (d *decoder) value(kind uint64) any {
	switch size := integerSizes[kind]; {
	case kind == valueBool:
		return d.uint(1) != 0
	case size != 0:
		return d.integer(size)
	case kind == valueF32: // as the shortest decimal that rounds to it, which is what config.json had
		x, _ := strconv.ParseFloat(strconv.FormatFloat(d.float(kind), 'g', -1, 32), 64)
		return x
	case kind == valueF64:
		return d.float(kind)
	case kind == valueString:
		return d.string()
	case kind == valueArray:
		return d.array(d.uint(4))
	}
	d.fail("its header is damaged: the value at byte %d has the type %d", d.offset, kind)
	return nil
}

func (d *decoder) array(kind uint64) any {
	switch size := integerSizes[kind]; {
	case size != 0:
		return repeat(d, func() int { return d.integer(size) })
	case kind == valueF32, kind == valueF64:
		return repeat(d, func() float32 { return float32(d.float(kind)) })
	case kind == valueString:
		return repeat(d, d.string)
	}
	d.fail("its header is damaged: the array at byte %d has the type %d", d.offset, kind)
	return nil
}

// repeat reads a count and as many elements. It allocates only for those that are there.
func repeat[T any](d *decoder, element func() T) (list []T) {
	n := d.count(maxElements - d.elements)
	d.elements += n
	for len(list) < n && d.err == nil {
		list = append(list, element())
	}
	return list
}

func (d *decoder) tensor() Tensor {
	t := Tensor{Name: d.string()}
	rank := d.uint(4)
	if rank > maxRank {
		d.fail("tensor %.100q has %d axes", t.Name, rank)
	}
	for range min(rank, maxRank) {
		t.Shape = slices.Insert(t.Shape, 0, d.count(math.MaxInt32))
	}
	if rank == 0 {
		t.Shape = []int{1}
	}
	t.Type = Type(d.uint(4))
	return t
}
