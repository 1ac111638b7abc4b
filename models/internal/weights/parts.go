package weights

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/tensor"
)

// PartPaths returns the paths of the linear layers that the experts of m stack, in the
// order of their rows: experts.0.gate_proj, experts.0.up_proj, experts.1.gate_proj and so on.
func (m *Module) PartPaths() (paths []string) {
	for expert := range m.Shape[0] {
		for _, part := range m.Parts {
			paths = append(paths, fmt.Sprintf("%s.%d.%s", m.Parent(), expert, part))
		}
	}
	return paths
}

// PartShape returns the shape of the weight of each of those layers.
func (m *Module) PartShape() []int { return []int{m.Shape[1] / len(m.Parts), m.Shape[2]} }

// A partReader takes a module's weight out of a checkpoint, whether that has one tensor
// for it or one for each expert and part. It reads no data, and keeps its first error.
type partReader struct {
	c      *Checkpoint
	m      *Module
	names  []string // of the parts' weights
	stack  []int    // the axes of a part before those of its matrices
	matrix []int
	err    error
}

// newPartReader also sets m.Unstacked.
func (c *Checkpoint) newPartReader(m *Module) *partReader {
	rank := len(m.Shape)
	r := &partReader{c: c, m: m, names: []string{m.WeightName()}, stack: m.Shape[:rank-2], matrix: m.Shape[rank-2:]}
	m.Unstacked = m.Parts != nil && c.find(m.WeightName(), []string{"", packedSuffix, mxfp4Codes}) == ""
	if m.Unstacked {
		r.names, r.stack, r.matrix = m.PartPaths(), nil, m.PartShape()
		for i := range r.names {
			r.names[i] += ".weight"
		}
	}
	return r
}

// sibling returns the name of a tensor that goes with a weight. A suffix such as _scale
// follows the weight's name, and one such as .qweight its layer's.
func sibling(weight, suffix string) string {
	if strings.HasPrefix(suffix, ".") {
		return strings.TrimSuffix(weight, ".weight") + suffix
	}
	return weight + suffix
}

// first returns the first part's tensor with a suffix, if there is one.
func (r *partReader) first(suffix string) (safetensors.Tensor, bool) {
	t, ok := r.c.Tensors[sibling(r.names[0], suffix)]
	return t, ok
}

func (r *partReader) has(suffix string) bool {
	_, ok := r.first(suffix)
	return ok
}

// drop removes the parts' tensors with a suffix, if they have any.
func (r *partReader) drop(suffix string) {
	for _, name := range r.names {
		delete(r.c.Tensors, sibling(name, suffix))
	}
}

var floatTypes = []safetensors.DType{"F32", "BF16", "F16"}

// An arraySpec says what a quantised layer stores under one suffix, for each of its matrices.
type arraySpec struct {
	suffix string
	dtypes []safetensors.DType
	shape  []int
}

// mismatch says how t differs from what spec asks for.
func (r *partReader) mismatch(t safetensors.Tensor, spec arraySpec) error {
	if !slices.Contains(spec.dtypes, t.DType) {
		return fmt.Errorf("is %s, not %s", t.DType, strings.ReplaceAll(strings.Trim(fmt.Sprint(spec.dtypes), "[]"), " ", " or "))
	}
	return checkShape(t.Shape, slices.Concat(r.stack, spec.shape))
}

// checkShape ignores axes of size 1, about which quantisers disagree.
func checkShape(stored, needed []int) error {
	squeezed := func(shape []int) []int {
		return slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 1 })
	}
	if !slices.Equal(squeezed(stored), squeezed(needed)) {
		return fmt.Errorf("has the shape %.100s, but this model needs %v", fmt.Sprint(stored), needed)
	}
	return nil
}

// fits reports whether the first part has the tensor that spec asks for.
func (r *partReader) fits(spec arraySpec) bool {
	t, ok := r.first(spec.suffix)
	return ok && r.mismatch(t, spec) == nil
}

// take removes a tensor of each part.
func (r *partReader) take(spec arraySpec) (a partArray) {
	a.shape = spec.shape
	for _, name := range r.names {
		if r.err != nil {
			break
		}
		var t safetensors.Tensor
		name = sibling(name, spec.suffix)
		t, r.err = r.c.remove(name)
		switch err := r.mismatch(t, spec); {
		case r.err != nil:
		case err != nil:
			r.err = r.c.Errorf("tensor %q %w", name, err)
		case a.data != nil && t.DType != a.dtype:
			r.err = r.c.Errorf("tensor %q is %s, but the experts before it are %s", name, t.DType, a.dtype)
		default:
			a.data, a.dtype, a.bytes = append(a.data, t.Data), t.DType, t.Data.Size()/int64(ir.Size(r.stack))
		}
	}
	return a
}

// takeFloats removes a weight that is not quantised.
func (r *partReader) takeFloats() (Stored, error) {
	shape := r.m.Shape
	switch {
	case r.m.Unstacked:
		a, parts := r.take(arraySpec{"", floatTypes, r.matrix}), len(r.m.Parts)
		return Stored{a.element(), shape, func(start, end int) *tensor.Tensor {
			return a.read(start*parts, end*parts).Reshape(end-start, shape[1], shape[2])
		}}, r.err
	case r.m.Transposed:
		s, err := r.c.Take(r.names[0], shape[0], shape[2], shape[1])
		return Stored{s.DType, shape, func(start, end int) *tensor.Tensor { return s.Rows(start, end).T() }}, err
	}
	return r.c.Take(r.names[0], shape...)
}

// A partArray holds an array for each matrix of a weight.
type partArray struct {
	data  joined
	dtype safetensors.DType
	shape []int // of one array
	bytes int64 // of one array
}

// element returns the dtype that a is read as. The floats of 8 bits are read as bytes.
func (a partArray) element() tensor.DType {
	if element, ok := a.dtype.IR(); ok {
		return tensor.DType(element)
	}
	return tensor.U8
}

func (a partArray) section(start, end int) *io.SectionReader {
	return io.NewSectionReader(a.data, int64(start)*a.bytes, int64(end-start)*a.bytes)
}

// read returns the arrays of a range of matrices, stacked.
func (a partArray) read(start, end int) *tensor.Tensor {
	return tensor.FromReader(a.element(), a.section(start, end), slices.Concat([]int{end - start}, a.shape)...)
}

// words returns their bytes as a vector of I32.
func (a partArray) words(start, end int) *tensor.Tensor {
	s := a.section(start, end)
	return tensor.FromReader(tensor.I32, zeroPadded{s}, ceilDiv(int(s.Size()), 4))
}

// takeGroups removes g_idx, which gives each input its block of a row. It returns nil if
// the blocks are contiguous, as they are unless the quantiser reordered the inputs.
func (r *partReader) takeGroups(suffix string, f scaledFormat) func(start, end int) *tensor.Tensor {
	if !r.has(suffix) {
		return nil
	}
	a := r.take(arraySpec{suffix, []safetensors.DType{"I32"}, []int{1, f.in}})
	if r.err != nil {
		return nil
	}
	var groups []int32
	groups, r.err = tensor.ToSlice[int32](a.read(0, f.matrices()))
	if r.err != nil || slices.Max(groups) == -1 { // compressed-tensors' mark for no order
		return nil
	}
	_, count := f.grid()
	contiguous := true
	for i, g := range groups {
		if g < 0 || int(g) >= count {
			name := sibling(r.names[i/f.in/ir.Size(r.stack)], suffix)
			r.err = r.c.Errorf("tensor %q puts input %d into group %d of %d", name, i%f.in, g, count)
			return nil
		}
		contiguous = contiguous && int(g) == i%f.in/f.block[1]
	}
	if contiguous {
		return nil
	}
	return a.read
}

// joined reads sections of one size as if they lay end to end.
type joined []*io.SectionReader

func (j joined) ReadAt(p []byte, offset int64) (n int, _ error) {
	size := j[0].Size()
	for n < len(p) {
		i, start := (offset+int64(n))/size, (offset+int64(n))%size
		if i >= int64(len(j)) {
			return n, io.EOF
		}
		wanted := int(min(int64(len(p)-n), size-start))
		read, err := j[i].ReadAt(p[n:n+wanted], start)
		n += read
		if read < wanted {
			return n, err
		}
	}
	return n, nil
}
