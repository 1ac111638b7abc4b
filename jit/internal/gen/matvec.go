package gen

import (
	"fmt"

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

// A matVecKernel gives each team of threads a few columns of the result. They divide K among
// them, and dequantise the matrix in registers.
type matVecKernel struct {
	team
	cols int  // of a team
	held bool // whether all of the first matrix is loaded at once, and ahead of the wait

	col, sums []ptx.Reg
}

func matVec(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	k := &matVecKernel{team: team{kernel: newEarlyKernel("matvec", pk, t)}}
	k.chooseLayout()
	k.assignThreads(false)
	k.Why = fmt.Sprintf("one row: %d threads divide K for %d columns, %d elements at a time", k.size, k.cols, kLanes(pk.MatMuls[0]))
	if k.held {
		k.Why += ", and load them while the launch before runs"
	}
	if pk.TF32 {
		k.Why += matVecIsExact
	}

	first := k.number.To(k.index).MulAdd(k.cols, k.chooseColumns(k.teams*k.cols))
	for i := range k.cols {
		k.col = append(k.col, first.Add(i))
	}
	k.sums = k.zeros(ptx.F32, k.cols)
	result, looped := strip{{k.point(plan.Col, k.cols).at(plan.Col, first), k.member.Eq(0)}}, pk.MatMuls
	if k.held {
		k.addHeld(looped[0], result)
		looped = looped[1:]
	} else {
		k.Enter()
	}
	for _, p := range looped {
		k.add(p)
	}
	result[0].bindSums(k.combine(floatSum, k.sums, result[0].inside))
	if !k.held {
		k.AwaitLate()
	}
	k.If(result[0].inside, func() { result[0].evaluate(false)() })
	return k.Finish(pk.AllCols() / k.cols / k.teams)
}

func (k *matVecKernel) chooseLayout() {
	const (
		maxCols     = 4         // each element of the row is loaded once for that many
		heldCols    = 2         // of a team
		heldVectors = 4         // of each of those, in a thread
		heldThreads = 1024      // on a multiprocessor, so that each has 64 registers
		heldBytes   = 128 << 10 // on a multiprocessor, which is half of its registers
	)
	pk, t, first := k.plan, k.Target(), k.plan.MatMuls[0]
	vectors, all := first.K/kLanes(first), pk.AllCols()
	even := pk.Cols | atomCols // a power of two that divides the columns of every copy
	even &= -even
	k.held = launchesOverlap(t) && first.B.Matrix != nil && vectors <= heldVectors*blockThreads && all*first.K*first.B.DType.Bytes() <= heldBytes*t.SMs
	if k.held {
		k.cols, k.size = min(heldCols, even), max(powerOfTwo(ceilDiv(vectors, heldVectors)), warpSize)
		k.teams = min(blockThreads/k.size, even/k.cols)
		k.Resident = min(heldThreads/k.size/k.teams, maxResident)
		return
	}
	k.cols, k.teams, k.size = min(maxCols, even), 1, min(max(powerOfTwo(vectors), warpSize), blockThreads)
	for k.cols > 1 && all/k.cols < 4*t.SMs {
		k.cols /= 2
	}
	if packed(first.B) {
		k.size = warpSize * unpackingWarps(k.size/warpSize, all/k.cols, t)
	}
}

// add sums one matmul in a loop.
func (k *matVecKernel) add(p plan.MatMulSpec) {
	lanes := kLanes(p)
	outer := k.point(plan.K, lanes)
	outer.loadWarpTables(plan.Reachable(p.B.Value))
	k.loopK(p.K, k.member.To(k.index).Mul(lanes), k.size*lanes, func(_, kIndex, inside ptx.Reg) {
		at := outer.fork().at(plan.K, kIndex)
		k.When(inside, func() {
			a := at.rounded(p.A)
			for i, col := range k.col {
				k.addDot(i, a, at.fork().at(plan.Col, col).rounded(p.B))
			}
		})
	})
}

// addHeld enters the kernel and sums one matmul. What is left after the wait takes one round of loads:
// those of the row, and those of the epilogue at result.
func (k *matVecKernel) addHeld(p plan.MatMulSpec, result strip) {
	lanes := kLanes(p)
	var row, weights strip
	for start := 0; start < p.K; start += k.size * lanes {
		at := guarded{point: k.point(plan.K, lanes).at(plan.K, k.member.MulAdd(lanes, start))}
		if start+k.size*lanes > p.K {
			at.inside = at.vars[plan.K].Lt(p.K)
		}
		row = append(row, at)
		for _, col := range k.col {
			weights = append(weights, guarded{at.fork().at(plan.Col, col), at.inside})
		}
	}
	k.enterHolding(weights, []*plan.Expr{p.B.Value})
	k.AwaitLate()
	result.load(directLoads(k.epilogueExprs()))
	row.load(directLoads(plan.Reachable(p.A.Value)))
	for i, b := range weights {
		k.When(b.inside, func() { k.addDot(i%k.cols, row[i/k.cols].rounded(p.A), b.rounded(p.B)) })
	}
}

func (k *matVecKernel) addDot(col int, a, b []ptx.Reg) {
	total := k.sums[col]
	for lane := range a {
		total = a[lane].MulAdd(b[lane], total)
	}
	k.sums[col].Set(total)
}

var floatSum = &plan.Expr{Op: ir.OpReduceSum, DType: ir.F32}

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

// loopK visits a thread's places along a K of some size, from first on. All threads run every
// iteration. inside is valid if some places may be past the end.
func (k *kernel) loopK(size int, first ptx.Reg, step int, visit func(start, kIndex, inside ptx.Reg)) {
	end := k.extent(size)
	k.For(0, end, step, func(start ptx.Reg) {
		kIndex, inside := first.Add(start), ptx.Reg{}
		if size%step != 0 {
			inside = kIndex.Lt(end)
		}
		visit(start, kIndex, inside)
	})
}

// kLanes returns how many elements of the matrix make a 16-byte load from the array that
// supplies most of its bytes.
func kLanes(p plan.MatMulSpec) int {
	const limit = 32
	lanes := limit
	for _, e := range directLoads(plan.Reachable(p.B.Value)) {
		if e.Uses.Has(plan.K) {
			lanes = min(lanes, powerOfTwo(e.ConstantRun(plan.K))*maxAccess/e.DType.Bytes())
		}
	}
	return min(lanes, p.K&-p.K)
}
