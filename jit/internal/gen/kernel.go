package gen

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A kernel holds the state for generating the code of one plan.Kernel.
type kernel struct {
	*tile.Kernel
	plan *plan.Kernel

	index        ptx.Type  // U32, or U64 if some index may reach 2^31
	slots        []ptx.Reg // addresses, declared at their first use
	used         []bool    // whether the code so far accesses each slot
	fault        ptx.Reg
	constantRuns map[runKey]int
}

func newKernel(family string, pk *plan.Kernel, t ptx.Target) *kernel {
	k := newEarlyKernel(family, pk, t)
	k.enter()
	return k
}

func (k *kernel) enter() {
	k.Enter()
	if k.plan.Copies > 1 {
		k.chooseCopy(func(other int) ptx.Reg { return k.Block(1).Lt(other) })
	}
}

// newEarlyKernel is newKernel as [tile.NewEarlyKernel] is [tile.NewKernel].
func newEarlyKernel(family string, pk *plan.Kernel, t ptx.Target) *kernel {
	// Profilers show the name, so it includes the first few fused ops, without repeating a word.
	ops := strings.FieldsFunc(pk.Ops, func(r rune) bool { return r == ' ' || r == '-' })
	name := strings.Split(family, "_")
	for _, op := range ops {
		if op != "cast" && op != "copy" && !slices.Contains(name, op) && len(name) < 5 {
			name = append(name, op)
		}
	}
	k := &kernel{
		Kernel: tile.NewEarlyKernel(strings.Join(name, "_"), t), plan: pk,
		index: ptx.U32, slots: make([]ptx.Reg, len(pk.Slots)), used: make([]bool, len(pk.Slots)), constantRuns: map[runKey]int{},
	}
	if largestIndex(pk) >= 1<<31-1<<24 { // with room for the threads past the end
		k.index = ptx.U64
	}
	return k
}

func largestIndex(pk *plan.Kernel) int {
	largest := pk.Batch * pk.Rows * pk.AllCols()
	if pk.Kind == plan.Sort {
		largest *= 2 // its threads and counts can outnumber its keys
	}
	if s := pk.Scatter; s != nil {
		largest = max(largest*max(s.K, s.Extent), pk.Rows*s.K*warpSize)
	}
	for _, p := range pk.MatMuls {
		largest = max(largest, pk.Batch*max(pk.Rows, pk.Cols)*p.K)
	}
	var visit func(*plan.Index)
	visit = func(x *plan.Index) {
		largest = max(largest, x.Max)
		for _, t := range x.Terms {
			if t.Of != nil {
				visit(t.Of)
			}
		}
	}
	for _, e := range pk.Exprs {
		if e.Index != nil {
			visit(e.Index)
		}
	}
	return largest
}

// chooseCopy selects the buffers of the block's copy, by a binary search that is uniform across the
// block. before tells whether that copy comes before another.
func (k *kernel) chooseCopy(before func(other int) ptx.Reg) {
	for slot := range k.slots {
		k.slots[slot] = k.Var(ptx.U64, 0)
	}
	var search func(first, end int)
	search = func(first, end int) {
		if mid := (first + end) / 2; mid > first {
			k.IfElse(before(mid), func() { search(first, mid) }, func() { search(mid, end) })
			return
		}
		for slot, address := range k.slots {
			address.Set(k.Buffer(first*len(k.slots) + slot))
		}
	}
	search(0, k.plan.Copies)
}

// chooseColumns lays the columns of a matmul's copies end to end, and gives each block the next n. It
// selects the block's copy, and returns its first column there.
func (k *kernel) chooseColumns(n int) ptx.Reg {
	col := k.Block(0).To(k.index).Mul(n)
	if k.plan.Copies == 1 {
		return col
	}
	starts, start, own := make([]ptx.Reg, k.plan.Copies), k.plan.Cols, col
	for i, cols := range k.plan.OtherCols {
		starts[i+1], start = k.extent(start), start+cols
		own = col.Lt(starts[i+1]).Select(own, col.Sub(starts[i+1]))
	}
	k.chooseCopy(func(other int) ptx.Reg { return col.Lt(starts[other]) })
	return own
}

// slot returns the address of a slot's array.
func (k *kernel) slot(i int) ptx.Reg {
	k.used[i] = true
	if !k.slots[i].Valid() {
		k.slots[i] = k.Buffer(i)
	}
	return k.slots[i]
}

// threadOfGrid returns the global thread index, for blocks of blockThreads.
func (k *kernel) threadOfGrid() ptx.Reg {
	return k.Block(0).To(k.index).MulAdd(blockThreads, k.Thread().To(k.index))
}

// extent returns n as a kernel argument of the index type, so that the code does not depend on it.
func (k *kernel) extent(n int) ptx.Reg {
	if k.index == ptx.U64 {
		return k.Long(n).As(k.index)
	}
	return k.Int(n).As(k.index)
}

// vector returns how many consecutive points a thread takes at once. That is enough for 16-byte
// accesses to the narrowest float array, or the largest power of two that divides extent if that is
// less.
func (k *kernel) vector(extent int) int {
	n := 4
	for _, s := range k.plan.Slots {
		if s.DType.Bytes() < 4 {
			n = 8
		}
	}
	return min(n, extent&-extent)
}

// vectorWithTail is vector for a loop that handles the elements after its last whole vector one by
// one.
func (k *kernel) vectorWithTail(extent int) int { return k.vector(powerOfTwo(extent+1) / 2) }

// zeros returns n accumulators of a type, set to 0.
func (k *kernel) zeros(t ptx.Type, n int) (sums []ptx.Reg) {
	for range n {
		sums = append(sums, k.Var(t, 0))
	}
	return sums
}

var memoryTypes = [...]ptx.Type{
	ir.F32: ptx.F32, ir.BF16: ptx.BF16, ir.F16: ptx.F16,
	ir.I32: ptx.S32, ir.I8: ptx.S8, ir.U8: ptx.U8, ir.Bool: ptx.U8,
}

const (
	warpSize     = 32
	wordBytes    = 4
	blockThreads = 256 // the default block size
	maxResident  = 16  // blocks on a multiprocessor, which every target allows
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// powerOfTwo returns the smallest power of two that is at least n.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

// scratchAt returns the argument for an address in the workspace.
func scratchAt(offset int) tile.Arg { return tile.Arg{Kind: tile.ArgScratch, Value: int64(offset)} }
