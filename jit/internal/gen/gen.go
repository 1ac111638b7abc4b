// Package gen generates the PTX of a plan's kernels. Every kernel family evaluates the plan's
// expressions with the same type, point, so any elementwise graph can fuse into any family.
package gen

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// Planning returns the options with which to plan for a target.
func Planning(t ptx.Target) plan.Options {
	return plan.Options{
		WholeRow: 128, MaxEpilogue: 18, Waves: launchesOverlap(t),
		SortScatters: true, AlignMatMuls: true, MiddleReductions: true, PitchedAttention: true, PageMultiple: attnPageMultiple,
		KMajorInt8: true, ContinuesInt8: func(floats ir.DType) bool { return tile.CanContinue(t, memoryTypes[floats]) },
		MasksSums: func(d ir.DType) bool { // other kernels have too few registers
			return d.Class() == ir.F32 && tile.FastestMainloop(t, memoryTypes[d]).Roles == tile.Specialised
		},
		BatchesMatMul: func(k *plan.Kernel) bool { return isMatVec(k) && k.Cols%atomCols == 0 },
		Write:         func(c *ir.Call) any { return writeUserKernel(c, t) },
	}
}

// Generate returns the launches that, in order, compute k on target t. Their slots are indices into
// k.Buffers. Apart from its names, the result depends only on k.Key and t.
func Generate(k *plan.Kernel, t ptx.Target) ([]*tile.Launch, error) {
	var family func(*plan.Kernel, ptx.Target) (*tile.Launch, error)
	switch {
	case k.Moves():
		return nil, nil // the driver copies
	case k.Call != nil:
		w := k.Call.Code.(userKernel)
		return []*tile.Launch{w.launch}, w.err
	case k.Attention != nil:
		return attention(k, t)
	case k.Scan != nil:
		return scan(k, t)
	case k.Kind == plan.ChunkScan:
		family = chunkScan
	case k.Kind == plan.ChunkGrad:
		return chunkGrad(k, t)
	case k.Kind == plan.Inverse:
		family = inverse
	case k.Kind == plan.MatMul && unpacksBesideRows(k, t):
		family = matmulUnpacking
	case k.Kind == plan.MatMul && unpacksIntoAtoms(k, t):
		family = matVecOnAtoms
	case k.Kind == plan.MatMul && isMatVec(k):
		family = matVec
	case k.Kind == plan.MatMul && isSkinny(k, t):
		family = skinny
	case k.Kind == plan.MatMul:
		family = matmul
	case k.Kind == plan.Transpose:
		family = transposeBytes
	case k.Kind == plan.Sort:
		return sortRows(k, t)
	case k.Kind == plan.Scatter && k.Scatter.Sorted:
		return scatterSorted(k, t)
	case k.Kind == plan.Scatter:
		family = scatter
	case len(k.Reductions) > 0:
		family = reduce
	default:
		family = pointwise
	}
	return single(family(k, t))
}

func single(launch *tile.Launch, err error) ([]*tile.Launch, error) {
	if err != nil {
		return nil, err
	}
	return []*tile.Launch{launch}, nil
}
