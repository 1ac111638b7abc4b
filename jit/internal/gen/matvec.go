package gen

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// isMatVec reports whether a matmul is one row by a K-major matrix, as in decoding. It is
// bound by reading that matrix, so tiles in shared memory would gain nothing.
func isMatVec(pk *plan.Kernel) bool { return readsAlongK(pk) && pk.Rows == 1 }

func readsAlongK(pk *plan.Kernel) bool {
	for _, p := range pk.MatMuls {
		if runsAlong(plan.Reachable(p.B.Value), plan.Col, plan.K) {
			return false
		}
	}
	return pk.Batch == 1 && len(pk.Reductions) == 0 && pk.IntegerMatMuls() == 0
}

// packed reports whether several elements of o along K come from one word, as quantised
// weights do.
func packed(o plan.Operand) bool {
	return slices.ContainsFunc(contiguousLoads(plan.Reachable(o.Value), plan.K), func(e *plan.Expr) bool { return e.ConstantRun(plan.K) > 1 })
}

// matVec gives each block a few columns of the result. Its threads divide K among them, and
// dequantise the matrix in registers.
func matVec(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	const maxCols = 4 // each element of the row is loaded once for that many
	k := &team{kernel: newKernel("matvec", pk, t), teams: 1}
	first := pk.MatMuls[0]
	cols := min(maxCols, pk.Cols&-pk.Cols)
	for cols > 1 && pk.Cols/cols < 4*t.SMs {
		cols /= 2
	}
	k.size = min(max(powerOfTwo(first.K/kLanes(first)), warpSize), blockThreads)
	if packed(first.B) {
		k.size = warpSize * unpackingWarps(k.size/warpSize, pk.Cols/cols, t)
	}
	k.assignThreads(false)
	k.Why = fmt.Sprintf("one row: %d threads divide K for %d columns, %d elements at a time", k.size, cols, kLanes(first))
	if pk.TF32 {
		k.Why += matVecIsExact
	}

	col, sums := make([]ptx.Reg, cols), k.zeros(cols)
	for i := range col {
		col[i] = k.Block(0).To(k.index).MulAdd(cols, i)
	}
	for _, p := range pk.MatMuls {
		k.loopK(p, kLanes(p), k.member.To(k.index), k.size, func(at *point, inside ptx.Reg) {
			k.When(inside, func() {
				a := at.rounded(p.A)
				for i, sum := range sums {
					total := sum
					for lane, b := range at.fork().at(plan.Col, col[i]).rounded(p.B) {
						total = a[lane].MulAdd(b, total)
					}
					sum.Set(total)
				}
			})
		})
	}
	sums = k.combine(floatSum, sums, k.member.Eq(0))
	k.AwaitLate()
	k.If(k.member.Eq(0), func() {
		p := k.point(plan.Col, cols).at(plan.Col, col[0])
		p.bindSums(sums)
		p.evaluate(false)()
	})
	return k.Finish(pk.Cols / cols)
}

var floatSum = &plan.Expr{Op: ir.OpReduceSum, DType: ir.F32}

func (k *kernel) zeros(n int) (sums []ptx.Reg) {
	for range n {
		sums = append(sums, k.Var(ptx.F32, 0))
	}
	return sums
}

// unpackingWarpsOnSM leaves each thread 72 registers.
const unpackingWarpsOnSM = 28

// unpackingWarps halves the warps of a block until all blocks are resident at once. Each warp
// then runs more iterations for the same fixed cost of starting and of summing across warps.
func unpackingWarps(warps, blocks int, t ptx.Target) int {
	for warps > 1 && blocks*warps > unpackingWarpsOnSM*t.SMs {
		warps /= 2
	}
	return warps
}

// loopK divides a matmul's K among some threads, in vectors of lanes, and visits the vectors
// of the thread with the given index. All threads run every iteration. inside is valid if some
// vectors may be past the end.
func (k *kernel) loopK(p plan.MatMulSpec, lanes int, thread ptx.Reg, threads int, visit func(at *point, inside ptx.Reg)) {
	step, end, outer := threads*lanes, k.extent(p.K), k.point(plan.K, lanes)
	outer.loadWarpTables()
	k.For(0, end, step, func(start ptx.Reg) {
		kIndex := thread.MulAdd(lanes, start)
		var inside ptx.Reg
		if p.K%step != 0 {
			inside = kIndex.Lt(end)
		}
		visit(outer.fork().at(plan.K, kIndex), inside)
	})
}

// kLanes returns how many elements of the matrix make a 16-byte load from the array that
// supplies most of its bytes.
func kLanes(p plan.MatMulSpec) int {
	const limit = 32
	lanes := limit
	for _, e := range plan.Reachable(p.B.Value) {
		if e.Op == plan.OpLoad && len(e.Inputs()) == 0 && e.Uses.Has(plan.K) {
			lanes = min(lanes, powerOfTwo(e.ConstantRun(plan.K))*maxAccess/e.DType.Bytes())
		}
	}
	return min(lanes, p.K&-p.K)
}

// rounded returns an operand's value in every lane, rounded to its dtype.
func (p *point) rounded(o plan.Operand) []ptx.Reg {
	if o.Value.DType == o.DType || o.DType == ir.F32 {
		return p.all(o.Value)
	}
	return p.all(&plan.Expr{Op: ir.OpCast, DType: o.DType, In: []*plan.Expr{o.Value}, Uses: o.Value.Uses})
}
