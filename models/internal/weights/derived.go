package weights

import (
	"io"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// FromBytes returns the tensor whose row-major elements are in data.
func FromBytes(data io.ReaderAt, dtype tensor.DType, shape []int) Stored {
	rowBytes := int64(ir.Size(shape[1:]) * dtype.Bytes())
	return Stored{dtype, shape, func(start, end int) *tensor.Tensor {
		part := io.NewSectionReader(data, int64(start)*rowBytes, int64(end-start)*rowBytes)
		return tensor.FromReader(dtype, part, append([]int{end - start}, shape[1:]...)...)
	}}
}

// Derived returns a weight whose floats each pass computes from v, as it would unpack codes.
func Derived(v *tensor.Var, dtype tensor.DType, shape []int, floats func(*tensor.Tensor) *tensor.Tensor) *Weight {
	return &Weight{
		Var:    v,
		Stored: Stored{dtype, shape, func(start, end int) *tensor.Tensor { return floats(v.Value()).Slice(0, start, end) }},
		unpack: func(arrays []*tensor.Tensor) *tensor.Tensor { return floats(arrays[0]) },
	}
}

// Take removes a tensor of floats of the given shape. It is read when a run needs it, so c must stay open.
func (c *Checkpoint) Take(name string, shape []int) (Stored, error) { return c.take(name, shape...) }
