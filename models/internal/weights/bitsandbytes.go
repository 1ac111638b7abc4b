package weights

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/tensor"
)

// A blockFormat is bitsandbytes' 4-bit format, with the keys of its quant_state.
// An element is table[code] times the scale of its block. Blocks run over the
// flattened matrix, and so may cross rows. With double quantisation the scales,
// minus an offset, are in turn 8-bit codes in nested blocks.
//
// The arrays are the codes, the scales or their codes, and a vector of F32: the
// table and, with double quantisation, the scales' table, the offset and the
// scales of the nested blocks.
type blockFormat struct {
	Shape       []int   `json:"shape"`
	Block       int     `json:"blocksize"`
	NestedBlock int     `json:"nested_blocksize"` // or 0
	Offset      float32 `json:"nested_offset"`
	DType       string  `json:"dtype"` // that elements are rounded to, or ""
}

// The sizes of the two tables.
const (
	tableSize       = 1 << 4
	nestedTableSize = 1 << 8
)

func (f blockFormat) unpack(arrays []*tensor.Tensor) *tensor.Tensor {
	n, floats := ir.Size(f.Shape), arrays[2]
	next := func(count int) (part *tensor.Tensor) {
		part, floats = floats.Slice(0, 0, count), floats.Slice(0, count, floats.Size())
		return part
	}
	table, scales := next(tableSize), repeatInterleave(arrays[1], f.Block, n)
	if f.NestedBlock > 0 {
		nestedTable, offset := next(nestedTableSize), next(1)
		scales = nestedTable.Take(0, scales).Mul(repeatInterleave(floats, f.Block*f.NestedBlock, n)).Add(offset)
	}
	x := table.Take(0, arrays[0].Unpack(4).Slice(0, 0, n)).Mul(scales)
	return x.Cast(f.dtype()).Reshape(f.Shape...)
}

// TorchDTypes are PyTorch's names for the float types.
var TorchDTypes = map[tensor.DType]string{tensor.F32: "float32", tensor.BF16: "bfloat16", tensor.F16: "float16"}

func (f blockFormat) dtype() tensor.DType {
	for dtype, name := range TorchDTypes {
		if name == cmp.Or(f.DType, "float32") {
			return dtype
		}
	}
	return 0
}

func parseBitsAndBytes(q *Quantization) error {
	if q.EightBits {
		return errors.New("load_in_8bit is not supported; use the model's 16-bit checkpoint with --quant int8")
	}
	return nil
}

const bitsAndBytesMethod = "bitsandbytes"

var quantStates = []string{".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"}

func takeBitsAndBytes(r *partReader, _ *Quantization) (*Weight, error) {
	c, name := r.c, r.names[0]
	state := c.find(name, quantStates)
	switch {
	case state == "":
		return nil, nil
	case r.m.Unstacked:
		return nil, c.Errorf("experts that bitsandbytes quantised one by one are not supported; use the model's 16-bit checkpoint with --quant nf4")
	}
	f, err := c.takeBlockFormat(state, r.m.Shape)
	if err != nil {
		return nil, err
	}
	n := ir.Size(f.Shape)
	blocks := ceilDiv(n, f.Block)
	codes, err := c.remove(name) // bnb_4bit_quant_storage can give them any dtype
	if err == nil && codes.Data.Size() != int64(ceilDiv(n, 2)) {
		err = c.Errorf("tensor %q has %d bytes, but this model needs %d", name, codes.Data.Size(), ceilDiv(n, 2))
	}
	vector := func(suffix string, dtype tensor.DType, size int) func() *tensor.Tensor {
		s, failure := c.takeArray(name+suffix, dtype, size)
		err = cmp.Or(err, failure)
		return s.Whole
	}
	var scales func() *tensor.Tensor
	table := vector(".quant_map", tensor.F32, tableSize)
	floats := table
	if f.NestedBlock == 0 {
		scales = vector(".absmax", tensor.F32, blocks)
	} else {
		scales = vector(".absmax", tensor.U8, blocks)
		nestedTable := vector(".nested_quant_map", tensor.F32, nestedTableSize)
		nested := vector(".nested_absmax", tensor.F32, ceilDiv(blocks, f.NestedBlock))
		floats = func() *tensor.Tensor {
			return tensor.Concat(0, table(), nestedTable(), tensor.FromSlice([]float32{f.Offset}), nested())
		}
	}
	if err != nil {
		return nil, err
	}
	arrays := func() []*tensor.Tensor {
		// The file has the first of each two codes in the high half of their byte.
		words, low := tensor.FromReader(tensor.I32, zeroPadded{codes.Data}, ceilDiv(n, 8)), i32(0x0f0f0f0f)
		words = words.ShiftRight(i32(4)).And(low).Or(words.And(low).ShiftLeft(i32(4)))
		return []*tensor.Tensor{words, scales(), floats()}
	}
	return packedWeight(name, packing{arrays, f.unpack}, f.dtype(), f.Shape), nil
}

// takeBlockFormat reads the quant_state of the given name, which c must hold.
func (c *Checkpoint) takeBlockFormat(name string, shape []int) (*blockFormat, error) {
	const maxState = 1 << 16
	t, _ := c.remove(name)
	f := &blockFormat{}
	text, err := io.ReadAll(io.NewSectionReader(t.Data, 0, min(t.Data.Size(), maxState)))
	err = cmp.Or(err, pyjson.Unmarshal(text, f))
	switch {
	case err != nil:
	case !slices.Equal(f.Shape, shape):
		err = fmt.Errorf("the shape is %.100s, but this model needs %v", fmt.Sprint(f.Shape), shape)
	case f.Block < 1 || f.Block > MaxSize || f.NestedBlock < 0 || f.NestedBlock > MaxSize/f.Block:
		err = fmt.Errorf("blocksize %d and nested_blocksize %d are out of range", f.Block, f.NestedBlock)
	case !f.dtype().IsFloat():
		err = fmt.Errorf("the dtype %.50q is not supported", f.DType)
	default:
		return f, nil
	}
	return nil, c.Errorf("tensor %q: %w", name, err)
}

// zeroPadded reads zeros beyond the end of its section.
type zeroPadded struct{ section *io.SectionReader }

func (z zeroPadded) ReadAt(p []byte, offset int64) (int, error) {
	held := min(max(z.section.Size()-offset, 0), int64(len(p)))
	clear(p[held:])
	if n, err := z.section.ReadAt(p[:held], offset); n < int(held) {
		return n, err
	}
	return len(p), nil
}
