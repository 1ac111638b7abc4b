package dist

import (
	"fmt"
	"unsafe"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/tensor"
)

// AllGather returns every rank's x, joined along the first axis in the order of the ranks. Its
// gradient is [World.ReduceScatter], summed in fp32.
//
// It is an op of the graph, which must run on a device from [World.Open]. Running it is a call
// on w, so all ranks must run the same graph. With NCCL it starts early, and overlaps the kernels
// before its first use. A recomputed block gathers again instead of keeping the result.
func (w *World) AllGather(x *tensor.Tensor) *tensor.Tensor {
	if x.Rank() == 0 {
		panic(&tensor.ShapeError{Op: "AllGather", Reason: "it needs an axis"})
	}
	return w.collective(ir.OpAllGather, x, x.Dim(0)*w.Size())
}

// ReduceScatter sums the F32 x over the ranks, cuts the sum into equal parts along its first
// axis, and returns this rank's part. It is an op of the graph, as [World.AllGather] is.
func (w *World) ReduceScatter(x *tensor.Tensor) *tensor.Tensor {
	if x.Rank() == 0 || x.DType() != tensor.F32 || x.Dim(0)%w.Size() != 0 {
		panic(&tensor.ShapeError{Op: "ReduceScatter", Reason: fmt.Sprintf("it needs F32 with a first axis that %d divides, not %v%v", w.Size(), x.DType(), x.Shape())})
	}
	return w.collective(ir.OpReduceScatter, x, x.Dim(0)/w.Size())
}

func (w *World) collective(op ir.Op, x *tensor.Tensor, rows int) *tensor.Tensor {
	if w == nil {
		return x
	}
	in, shape := (*ir.Node)(x), x.Shape()
	shape[0] = rows
	return (*tensor.Tensor)(ir.New(in.DType(), shape, ir.Def{Op: op, In: []*ir.Node{in}}))
}

// ranks is a World as its devices see it. It implements [backend.Ranks].
type ranks struct{ *World }

func (w ranks) Agree(all backend.Collectives) error {
	_, err := w.round(running, all, nil, nil)
	return err
}

// Exchange has a round of its own, since a rank can fail in the middle of a run.
func (w ranks) Exchange(route plan.Route, dst, src []byte) error {
	if _, err := w.round(running, []int{int(route), len(dst), len(src)}, nil, nil); err != nil {
		return err
	}
	switch {
	case w.comm == nil:
		copy(dst, src)
		return nil
	case route == plan.AllGather:
		return w.answered(w.comm.GatherParts(dst, src, w.timeout))
	}
	return w.answered(w.comm.SumParts(floats(dst), floats(src), w.timeout))
}

func floats(b []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/4)
}
