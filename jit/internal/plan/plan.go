// Package plan turns a graph into a list of fused kernels, and assigns memory to every value that
// passes between them. It is independent of the device: a kernel is a loop nest around scalar
// expressions, which each back end lowers its own way. One iteration of the loop nest is called a
// point.
package plan

import "github.com/heddle-ml/heddle/internal/ir"

// Alignment divides the address of every buffer.
const Alignment = 256

// A Plan computes a graph when its kernels run in order.
type Plan struct {
	Kernels []*Kernel

	// Buffers holds the graph's parameters, then its outputs, then temporaries.
	// No two share memory while both are in use. Updates are written in place.
	Buffers         []Buffer
	Params, Outputs int
	Arena           int  // bytes that the temporaries need on the device
	HostArena       int  // bytes that the OnHost temporaries need
	Streamed        int  // bytes that a run fetches of its streamed parameters
	Interleaved     bool // whether it came from Interleave

	// sequence is the plan before its transfers were overlapped and its temporaries placed.
	sequence *Plan
	late     bool // whether its kernels may be Late
}

// A Buffer is a contiguous array. Only parameters and outputs may be empty or, unless the plan is
// interleaved, unused.
type Buffer struct {
	DType  ir.DType
	Size   int // elements
	Offset int // of a temporary in its arena, in bytes
	OnHost bool
	// Group and Ranks are those of an ir.StreamedParam, or 0. Only a Transfer reads such a parameter.
	Group, Ranks int
}

// Bytes is the buffer's size in memory.
func (b Buffer) Bytes() int { return b.Size * b.DType.Bytes() }

// Kind is the family of a kernel.
type Kind uint8

// The kernel families.
const (
	// Map evaluates Stores for each Row < Rows and Col < Cols. Without
	// Reductions, Rows is 1.
	Map Kind = iota
	// MatMul sums MatMuls in fp32 or 32 bits for each Batch, Row and Col, and evaluates
	// Stores with that sum as OpAccumulator. It has Reductions only if Cols is at most
	// Options.WholeRow.
	MatMul
	// Transpose evaluates its one store of bytes for each Batch, Row and Col, and writes it at
	// [Batch, Col, Row]. 16 divides Rows and Cols. It occurs only with Options.KMajorInt8.
	Transpose
	// Scatter is described by Kernel.Scatter.
	Scatter
	// Sort orders each of Rows rows of Cols keys by their low Kernel.SortBits.
	Sort
	// Attention has the slots q, k, v, lo, hi, out, lse, and perhaps a table of pages.
	Attention
	// AttentionGrad has the slots q, k, v, lo, hi, dOut, lse, delta, dq, dk, dv.
	AttentionGrad
	// Scan is described by Kernel.Scan.
	Scan
	// ScanGrad is the backward pass of Scan, and is described by Kernel.Scan.
	ScanGrad
	// ChunkScan is described by Kernel.ChunkScan.
	ChunkScan
	// ChunkGrad is described by Kernel.ChunkGrad.
	ChunkGrad
	// Inverse is ir.OpInverse of Rows matrices, from slot 0 to slot 1.
	Inverse
	// Call is described by Kernel.Call. It occurs only with Options.Write.
	Call
	// Transfer starts to move slot 0 to slot 1 by Kernel.Route, and lets later kernels run meanwhile.
	// The buffer in slot 1 is its tag, which no other Transfer has.
	Transfer
	// Join waits for the Transfer that has the same slots.
	Join
)

func (k Kind) String() string {
	return [...]string{"map", "matmul", "transpose", "scatter", "sort", "attention", "attention-grad", "scan", "scan-grad", "chunk-scan", "chunk-grad", "inverse", "call", "transfer", "join"}[k]
}

// A Kernel is a group of ops that are fused into one loop nest. None of its extents is 0.
type Kernel struct {
	Kind Kind
	// Key identifies the code. Kernels that differ only in Buffers, Offsets, Beside and Late have
	// equal keys.
	Key string
	// Ops names the graph's ops that were fused into the kernel, for Explain and for errors.
	Ops string

	// Slots describes the kernel's array arguments, which expressions refer to by number. Buffers has
	// the plan's buffer for each slot. A Map or a MatMul may stand for Copies independent kernels that
	// share one launch; Buffers then lists the buffers of each copy in turn.
	Slots   []Slot
	Buffers []int
	Copies  int
	// OtherCols has the Cols of each copy of a MatMul after the first. None is larger.
	OtherCols []int
	// Offsets has, for each of Buffers, the bytes into it at which the slot starts.
	// They are multiples of 16.
	Offsets []int

	// Beside means that the kernel may run concurrently with the kernels before it, back to the
	// nearest one that is not Beside. None of them writes memory that another uses.
	Beside bool
	// Late means that a MatMul's main loop may run concurrently with those kernels, and only its
	// epilogue must wait for them. The next kernel is not Beside, and the previous one is not Late.
	Late bool
	// Sharers is the number of concurrent MatMuls that share the GPU, including this one. 0 means 1.
	Sharers int

	Batch, Rows, Cols int

	// Exprs lists every expression in topological order. An expression's ID is its position here.
	Exprs []*Expr
	// Reductions holds the OpReduceSum and OpReduceMax expressions, which reduce over Col. They are
	// grouped by the pass over the row that computes them, and each uses only the results of earlier
	// passes.
	Reductions [][]*Expr
	// A store may overwrite the element that a load at the same point reads, so all values of a point
	// must be computed before any is stored.
	Stores []Store

	// MatMuls has those of I8 first. If there are Factors, the sum of the first ScaledMatMuls is cast
	// to F32 and multiplied by each in turn, and the other matmuls are added to that. No factor depends
	// on both Row and Col, except a mask of Bool, which makes the sum 0 where it is false.
	MatMuls []MatMulSpec
	Factors []*Expr
	Sum     ir.DType // to which the sum may be rounded

	TF32      bool // the operands of MatMuls are F32, and may be rounded to TF32
	Scatter   *ScatterSpec
	SortBits  int
	Attention *AttentionSpec
	Scan      *ScanSpec
	ChunkScan *ChunkScanSpec
	ChunkGrad *ChunkGradSpec
	Call      *CallSpec
	Route     Route

	restores []int // the slots that it reads through an OpOffload
}

// A Slot is an array that a kernel reads or writes.
type Slot struct {
	DType   ir.DType
	Written bool
	Param   bool // whether it holds a parameter of the graph, and not a kernel's result
}

// A Store rounds Value to the slot's dtype and writes it. Value has the Class of that dtype.
type Store struct {
	Slot  int
	Value *Expr
	// At is (Batch·Rows + Row)·Cols + Col. If PerRow is set, it is Batch·Rows + Row, and Value does
	// not depend on Col. With Options.MiddleReductions, a Map may store its points in another order.
	At     *Index
	PerRow bool
}

// A MatMulSpec is the sum over K of A(Batch, Row, K)·B(Batch, Col, K).
type MatMulSpec struct {
	K    int
	A, B Operand
}

// An Operand is one input of a MatMulSpec, rounded to DType. Both inputs have the same type.
// For I8, 16 divides K, and with Options.KMajorInt8 it is a Matrix of aligned vectors along K.
type Operand struct {
	DType ir.DType
	Value *Expr
	// Outer is Row for A and Col for B. The operand is Extent by K elements. With Options.AlignMatMuls
	// these sizes may differ from the matmul's, and missing elements count as zero.
	Outer     Var
	Extent, K int
	// Matrix is not nil if Value only loads a strided matrix.
	Matrix *Matrix
}

// A Matrix has its element (i, K), where i is Row or Col, at Start + i·Stride + K·KStride. One of the
// strides is 1. An axis of size 1 gets the stride that it would have in a dense matrix.
type Matrix struct {
	Slot            int
	Start           *Index // depends on Batch alone, perhaps through an index that is loaded
	Stride, KStride int
}

// A ScatterSpec modifies a slot of shape [Rows, Extent, Cols]: for each K in
// turn, it sets the element (Row, Target, Col) to Value, or adds Value to it.
type ScatterSpec struct {
	Slot          int
	K, Extent     int
	Target, Value *Expr // of Row, K and Col; Target is an OpCheck
	Add           bool
	// Sorted means that Target never decreases as K grows. Sums into 16-bit floats are always sorted,
	// so that each element is rounded only once.
	Sorted bool
}

// The slots of a Sort kernel.
const (
	SlotKeys = iota
	SlotOrder
	SlotSortedKeys
)
