package plan

import "github.com/heddle-ml/heddle/internal/ir"

// Options describes what the back end can do and what it needs.
type Options struct {
	// Unfused gives every op a kernel of its own, for tests to compare with.
	Unfused bool
	// TF32 lets the back end round the operands of F32 matmuls to TF32.
	TF32 bool
	// WholeRow is the largest N for which one tile holds whole rows of a matmul's result, so that
	// reductions along them can fuse into the epilogue.
	WholeRow int
	// HostMemory means that the host's memory is separate from the device's.
	HostMemory bool
	// Waves means that the device can run independent kernels concurrently; see Kernel.Beside.
	Waves bool
	// SortScatters means that a scatter with many indices needs them sorted to run in parallel.
	SortScatters bool
	// AlignMatMuls means that large matmuls need rows that are aligned to 16 bytes.
	AlignMatMuls bool
	// MiddleReductions means that a Map can reduce the middle axis of [outer, cols, inner]; see
	// reduce.go.
	MiddleReductions bool
	// PitchedAttention means that attention can read q, k and v in place from a fused QKV array.
	PitchedAttention bool
	// PageMultiple, if not 0, means that attention can read pages in place if it divides their size.
	PageMultiple int
	// KMajorInt8 means that matrices of I8 must be K-major. ContinuesInt8, if not nil, reports whether
	// the device can add matmuls of some floats to their scaled sum, in one kernel; see Kernel.Factors.
	KMajorInt8    bool
	ContinuesInt8 func(floats ir.DType) bool
	// MasksSums, if not nil, reports whether a mask may be among the Factors of matmuls of some floats.
	MasksSums func(ir.DType) bool
	// BatchesMatMul, if not nil, reports whether a MatMul may have Copies.
	BatchesMatMul func(*Kernel) bool
	// MaxEpilogue, if not 0, limits the cost of the arithmetic that fuses into a matmul's epilogue.
	// Beyond it, a separate kernel is faster than leaving the tensor cores idle.
	MaxEpilogue int
	// Tiled tells that the device computes one op at a time over tiles, as the CPU does. Arithmetic
	// and reads out of order then take time. Such a device unrolls short reductions itself, and
	// reads the fp32 A of a matmul in place if that is Separable, and then a Permuted B too.
	Tiled bool
	// Write, if not nil, returns the device's code for a user's op, or nil for none.
	Write func(*ir.Call) any
}

// passes turn a graph into a plan. The passes before fuse rewrite the graph, those from fuse to emit
// work on groups of nodes, and the rest work on kernels.
var passes = []struct {
	name string
	run  func(*planner)
}{
	{"simplify", (*planner).simplify},
	{"sums", (*planner).joinTerms},
	{"matmuls", (*planner).mergeMatMuls},
	{"align", (*planner).alignMatMuls},
	{"isolate", (*planner).isolate},
	{"choose", (*planner).chooseStored},
	{"halves", (*planner).inlineHalves},
	{"widen", (*planner).widenSums},
	{"recompute", (*planner).recomputeOperands},
	{"borrow", (*planner).borrowCopies},
	{"hadamard", (*planner).anchorHadamards},
	{"fuse", (*planner).fuse},
	{"schedule", (*planner).schedule},
	{"buffers", (*planner).assignBuffers}, // after schedule, which decides what may be overwritten
	{"emit", (*planner).emit},
	{"batch", (*planner).batch}, // before arrange, whose reuse of memory makes independent kernels conflict
	{"arrange", (*planner).arrange},
}

// New plans g.
func New(g *ir.Graph, o Options) *Plan {
	p := &planner{Options: o, graph: g}
	for _, pass := range passes {
		pass.run(p)
	}
	return new(p.plan) // a copy, so that the planner can be collected
}

type planner struct {
	Options
	graph *ir.Graph

	nodes   []*node // in topological order, which is the order in which the user made them
	params  []*node
	outputs []*node
	updates []update

	groups []*group
	plan   Plan
}

type update struct{ param, value *node }
