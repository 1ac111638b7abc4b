package weights

import (
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/tensor"
)

// A GGUFLayout says how a GGUF holds one of a module's tensors.
type GGUFLayout struct {
	Names  []string
	Shapes [][]int // of the tensors with those names
	Conversion
	// Join makes the module's tensor of their values. If it is nil, they hold equal ranges of the module's outputs.
	Join func(pieces []*tensor.Tensor) *tensor.Tensor
}

// IsQuantized reports whether c is a GGUF with quantised tensors.
func (c *Checkpoint) IsQuantized() bool {
	for _, t := range c.Tensors {
		if _, ok := ggmlTypes[typeOf(t)]; ok {
			return true
		}
	}
	return false
}

// LoadGGUF is [Modules.Load] for a GGUF. The weights get the order and the values that
// they have in transformers, so an adapter fits the model that the GGUF was made of.
func (ms *Modules) LoadGGUF(c *Checkpoint, place func(Tensor) GGUFLayout, o Options) error {
	for _, t := range ms.Tensors() {
		g := ggufWeight{Tensor: t, GGUFLayout: place(t)}
		for i, name := range g.Names {
			piece, err := c.remove(name)
			if err != nil {
				return err
			}
			if err := checkShape(piece.Shape, g.Shapes[i]); err != nil {
				return c.Errorf("tensor %q %w", name, err)
			}
			if block, _ := typeOf(piece).Block(); g.Shapes[i][len(g.Shapes[i])-1]%block != 0 || block > 1 && len(t.Shape) == 1 {
				return c.Errorf("tensor %q is %s, which only a matrix may be", name, piece.DType)
			}
			g.pieces = append(g.pieces, piece)
		}
		*t.Weight = g.weight(o)
	}
	ms.finish(o)
	return c.CheckAllTaken()
}

func typeOf(t safetensors.Tensor) gguf.Type { return gguf.TypeNamed(string(t.DType)) }

// A ggufWeight is a module's tensor with the pieces of a GGUF that hold it.
type ggufWeight struct {
	Tensor
	GGUFLayout
	pieces []safetensors.Tensor
}

// weight keeps g packed, unless its pieces have different types or must be computed with.
func (g ggufWeight) weight(o Options) *Weight {
	kind := typeOf(g.pieces[0])
	_, quantized := ggmlTypes[kind]
	alike := !slices.ContainsFunc(g.pieces, func(piece safetensors.Tensor) bool { return typeOf(piece) != kind })
	if !quantized || !alike || !g.isMatrices() || g.Join != nil || g.changesValues() {
		dtype := tensor.F32
		if element, ok := g.pieces[0].DType.IR(); ok && alike && !g.changesValues() {
			dtype = tensor.DType(element)
		}
		return o.newWeight(g.Tensor, Stored{dtype, g.Shape, func(start, end int) *tensor.Tensor { return g.floats(start, end).Cast(dtype) }})
	}
	f, arrays := ggmlFormat(kind, g.Shape, g.Inputs.inverse())
	rows := f.matrices() / g.Shape[0] // for each index of the first axis
	return f.weight(g.Name, tensor.BF16, func(start, end int) scaledArrays {
		return arrays(blocksOf(kind, func(dtype tensor.DType) *tensor.Tensor {
			return g.gather(start/rows, end/rows, func(_ safetensors.Tensor, data *io.SectionReader) *tensor.Tensor {
				return readVector(dtype, data)
			})
		}))
	})
}

// readVector returns all of data as a vector.
func readVector(dtype tensor.DType, data *io.SectionReader) *tensor.Tensor {
	return tensor.FromReader(dtype, data, int(data.Size())/dtype.Bytes())
}

// blocksOf returns the blocks that read returns the bytes of. It reads them once for each dtype.
func blocksOf(kind gguf.Type, read func(tensor.DType) *tensor.Tensor) ggmlBlocks {
	_, size := kind.Block()
	views := map[tensor.DType]func() *tensor.Tensor{}
	for _, dtype := range []tensor.DType{tensor.U8, tensor.F16} {
		views[dtype] = sync.OnceValue(func() *tensor.Tensor { return read(dtype).Reshape(-1, size/dtype.Bytes()) })
	}
	return func(dtype tensor.DType) *tensor.Tensor { return views[dtype]() }
}

// gather returns a range of the first axis, with the module's outputs in their order, as
// [experts or 1, outputs, any]. read turns whole rows of a piece into a tensor.
func (g ggufWeight) gather(start, end int, read func(safetensors.Tensor, *io.SectionReader) *tensor.Tensor) *tensor.Tensor {
	n, stacked := g.Shape[0], g.Module.Kind == Experts
	first, last := start, end
	if !stacked && (len(g.pieces) > 1 || g.Outputs.moves()) { // the rows may be anywhere
		first, last = 0, n
	}
	shape := []int{1, (last - first) / len(g.pieces), -1}
	if stacked {
		shape = []int{last - first, g.Shape[1] / len(g.pieces), -1}
	}
	var parts []*tensor.Tensor
	for _, piece := range g.pieces {
		size := piece.Data.Size()
		from, to := size*int64(first)/int64(n), size*int64(last)/int64(n)
		parts = append(parts, read(piece, io.NewSectionReader(piece.Data, from, to-from)).Reshape(shape...))
	}
	all := g.Outputs.inverse().Apply(tensor.Concat(1, parts...), 1)
	if stacked {
		return all
	}
	return all.Slice(1, start-first, end-first)
}

// floats returns a range of the first axis in F32.
func (g ggufWeight) floats(start, end int) *tensor.Tensor {
	if g.Join != nil {
		var pieces []*tensor.Tensor
		for i, piece := range g.pieces {
			pieces = append(pieces, dequantize(piece, piece.Data).Reshape(g.Shapes[i]...))
		}
		return g.Join(pieces).Slice(0, start, end)
	}
	w := g.Inputs.inverse().Apply(g.gather(start, end, dequantize), 2)
	return g.restoreValues(w).Reshape(slices.Concat([]int{end - start}, g.Shape[1:])...)
}

// dequantize returns the F32 values of some whole rows of t.
func dequantize(t safetensors.Tensor, data *io.SectionReader) *tensor.Tensor {
	if element, ok := t.DType.IR(); ok {
		return readVector(tensor.DType(element), data).Cast(tensor.F32)
	}
	kind := typeOf(t)
	values, size := kind.Block()
	f, arrays := ggmlFormat(kind, []int{int(data.Size()) / size, values}, Swap{})
	return f.unpack(f.complete(arrays(blocksOf(kind, func(dtype tensor.DType) *tensor.Tensor { return readVector(dtype, data) }))))
}

// SplitRows replaces the tensor stack+suffix, if c has it, by one for each of some names,
// which have that suffix too and the given numbers of its rows.
func (c *Checkpoint) SplitRows(stack, suffix string, names []string, rows []int) error {
	t, ok := c.Tensors[stack+suffix]
	if !ok {
		return nil
	}
	total, start := 0, int64(0)
	for _, n := range rows {
		total += n
	}
	if t.Shape[0] != total {
		return c.Errorf("tensor %q has %d rows, but this model needs %d", stack+suffix, t.Shape[0], total)
	}
	delete(c.Tensors, stack+suffix)
	for i, name := range names {
		size := t.Data.Size() / int64(total) * int64(rows[i])
		info := safetensors.Info{Name: name + suffix, DType: t.DType, Shape: slices.Concat(rows[i:i+1], t.Shape[1:])}
		c.Tensors[info.Name] = safetensors.Tensor{Info: info, Data: io.NewSectionReader(t.Data, start, size)}
		start += size
	}
	return nil
}

// TakeVector removes a vector of floats from a GGUF and reads it. It returns nil if there is none.
func (c *Checkpoint) TakeVector(name string) ([]float32, error) {
	if !c.Has(name) {
		return nil, nil
	}
	n := ir.Size(c.Tensors[name].Shape)
	if n < 1 || n > MaxSize {
		return nil, fmt.Errorf("tensor %q has %d elements", name, n)
	}
	s, err := c.Take(name, n)
	if err != nil {
		return nil, err
	}
	return tensor.ToSlice[float32](s.Whole())
}
