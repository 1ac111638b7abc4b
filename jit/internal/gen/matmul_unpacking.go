package gen

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A batch of decoding sequences multiplies a quantised matrix by some dozens of rows. That is still
// bound by dequantising, which every thread should thus do, straight into the first operand of the
// MMAs as in [matVecOnAtoms]. But the rows are too many to read again for each 16 columns, so a block
// takes 128 columns, and its warps share the rows through shared memory.

const (
	unpackingCols     = blockThreads / warpSize * atomCols
	unpackingMostRows = 128
	unpackingLanes    = 32 // the most consecutive elements of K that a thread takes in a step
	vectorElements    = 8  // of 16 bits, in the widest access
)

// unpacksBesideRows reports whether [matmulUnpacking] can compute a matmul, and is the best way to.
func unpacksBesideRows(pk *plan.Kernel, t ptx.Target) bool {
	first := pk.MatMuls[0]
	inWords := slices.ContainsFunc(loadsAlongK(first.B.Value), func(e *plan.Expr) bool { return e.RunsAlong(plan.K) && e.ConstantRun(plan.K) > 1 })
	if !inWords || !takesPairs(first.B, t) || len(pk.Reductions) > 0 || pk.Rows > unpackingMostRows {
		return false
	}
	if pk.Batch == 1 && pk.Rows <= 2*atomRows || pk.Batch > 1 && !first.B.Value.Uses.Has(plan.Batch) || pk.Cols < unpackingCols/2 {
		return false
	}
	return !slices.ContainsFunc(pk.MatMuls, func(p plan.MatMulSpec) bool {
		return p.K%vectorElements != 0 || p.A.K != p.B.K || p.B.DType != first.B.DType || runsAlong(plan.Reachable(p.B.Value), plan.Col, plan.K)
	})
}

type unpackingKernel struct {
	*kernel
	mma    *tile.MMA
	stages tile.Stages
	height int        // of the tile of rows
	sums   *tile.Frag // the transpose of the block's result

	batch, firstCol ptx.Reg
	split, splits   ptx.Reg
}

func matmulUnpacking(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	const (
		mostSplits      = 8  // one warp adds them up, one after the other
		fewUnpackingOps = 10 // which leave room for two blocks' registers, as those of NF4 and of integers do
	)
	first := pk.MatMuls[0]
	u := &unpackingKernel{kernel: newEarlyKernel("unpacking", pk, t), height: max(powerOfTwo(pk.Rows), 16)}
	loop := tile.Mainloop{Unit: t.UnitFor(operandType(first.B)), Elem: operandType(first.B)}
	u.Resident = 1
	if loop.Async() && u.height <= 64 && opsPerElement(first.B) <= fewUnpackingOps && elementLoads(first.A) <= 1 {
		u.Resident = 2
	}
	u.mma = u.NewMMA(loop, unpackingCols, u.height, blockThreads/warpSize, 1)
	u.stages = u.mma.NewStages(u.height, quad*unpackingLanes)

	across := ceilDiv(pk.Cols, unpackingCols)
	tiles, steps := pk.Batch*across, ceilDiv(first.K, quad*quarterOf(first))
	splits := max(min(u.Resident*t.SMs/(tiles*max(pk.Sharers, 1)), steps/2, mostSplits), 1)
	u.Why = fmt.Sprintf("up to %d rows: threads dequantise %d columns into the operands of %s", u.height, unpackingCols, loop.Unit)
	if splits > 1 {
		u.Why += fmt.Sprintf(", split-K by %d", splits)
	}
	reducer := newSplitReducer(u.Kernel, 0, tiles, splits, unpackingCols*u.height)
	which, split := reducer.locate(u.Block(0))
	batch, column := divMod(which.As(ptx.S32), u.Int(across))
	u.batch, u.firstCol, u.split, u.splits = batch, column.Mul(unpackingCols), split, reducer.splits.As(ptx.S32)

	u.sums = u.mma.Zeros(unpackingCols, u.height)
	u.add(first, u.enterAfter)
	for _, p := range pk.MatMuls[1:] {
		u.add(p, immediately)
	}
	u.AwaitLate()
	reducer.reduce(which, split, slices.Concat(u.sums.V...), u.storeSums)
	return u.Finish(tiles * splits)
}

// quarterOf returns the elements of K that a thread takes in each step of a matmul.
func quarterOf(p plan.MatMulSpec) int {
	return min(unpackingLanes, p.K&-p.K, max(powerOfTwo(p.K)/quad, vectorElements))
}

func (u *unpackingKernel) pointAt(along plan.Var, lanes int) *point {
	return u.point(along, lanes).at(plan.Batch, u.batch)
}

// stepsOf returns the block's range of a matmul's steps.
func (u *unpackingKernel) stepsOf(p plan.MatMulSpec) (from, to ptx.Reg) {
	steps := u.Int(ceilDiv(p.K, quad*quarterOf(p)))
	return u.split.Mul(steps).Div(u.splits), u.split.Add(1).Mul(steps).Div(u.splits)
}

// add sums one matmul. start emits the loads of its tables and of its first weights. While a step is
// dequantised and multiplied, the next one's loads are in flight.
func (u *unpackingKernel) add(p plan.MatMulSpec, start func(load func())) {
	lanes := quarterOf(p)
	from, to := u.stepsOf(p)
	outer, lastK := u.pointAt(plan.K, lanes), u.Int(p.K-lanes)
	var columns []*point
	// weightsAt repeats the last elements past the end of K, where the rows are zeros.
	weightsAt := func(step ptx.Reg) (points []*point) {
		k := step.MulAdd(quad, u.Lane().And(quad-1)).Mul(lanes).Min(lastK)
		for _, column := range columns {
			points = append(points, column.fork().at(plan.K, k))
		}
		return points
	}
	var table *tabulator
	var codes *carriedLoads
	start(func() {
		outer.loadWarpTables(plan.Reachable(p.B.Value))
		for _, offset := range u.sums.RowAt {
			col := u.firstCol.Add(u.sums.Row).Add(offset).Min(u.Int(p.B.Extent - 1))
			columns = append(columns, outer.fork().at(plan.Col, col).hoistFrom(p.B.Value, 1<<plan.K))
		}
		codes, table = u.carryLoads(p.B.Value, weightsAt(from)), u.tabulate(p.B, lanes)
	})
	if guard := u.plan.Guard(); guard != nil {
		to = u.pointAt(plan.K, 1).value(guard, 0).Select(to, from)
	}
	// One of a thread's two columns uses the table, which spreads the work over different execution units.
	compute := func(at *point) []ptx.Reg { return at.pairs(p.B) }
	unpack := [2]func(*point) []ptx.Reg{compute, compute}
	if table != nil && !table.loads && !p.B.Value.Uses.Has(plan.Batch) {
		unpack[0] = table.pairs
	}
	tileAt := func(step ptx.Reg) tile.Shared { return u.stages.Tile(step, u.height, quad*lanes) }

	u.If(from.Lt(to), func() {
		u.loadRows(p, from)(tileAt(from))
		u.For(from, to, 1, func(step ptx.Reg) {
			u.mma.Publish()
			next := step.Add(1).Min(to.Sub(1))
			storeRows, keepCodes := u.loadRows(p, next), codes.load(weightsAt(next))
			var words [][]ptx.Reg
			for i, at := range codes.bind(weightsAt(step)) {
				words = append(words, unpack[i](at))
			}
			u.mma.Add(u.sums, u.mma.Quarters(u.sums, words), tileAt(step))
			storeRows(tileAt(step.Add(1)))
			keepCodes()
			u.mma.Wait(0)
		})
		u.Do(ptx.SyncBlock) // before the next matmul overwrites the stages
	})
}

// loadRows computes a step's tile of rows, and returns the function that stores it. Consecutive threads
// take consecutive vectors, since a load takes a cycle for each line that eight threads touch.
func (u *unpackingKernel) loadRows(p plan.MatMulSpec, step ptx.Reg) (store func(tile.Shared)) {
	lanes := quarterOf(p)
	vectors, lastRow, end := lanes/vectorElements, u.Int(p.A.Extent-1), u.Int(p.K)
	var stores []func(tile.Shared)
	for first := 0; first < u.height*vectors; first += blockThreads {
		item := u.Thread().Add(first)
		row, vector := divMod(item, vectors)
		var exists ptx.Reg
		if first+blockThreads > u.height*vectors {
			exists = item.Lt(u.height * vectors)
		}
		var quarters [quad][]ptx.Reg
		inRow := func(k ptx.Reg) *point {
			return u.pointAt(plan.K, vectorElements).at(plan.Row, row.Min(lastRow)).at(plan.K, k)
		}
		origin := inRow(step.MulAdd(quad*lanes, vector.Mul(vectorElements)))
		for i := range quarters {
			at := origin.shifted(i * lanes)
			k := at.vars[plan.K].To(ptx.S32)
			if p.K%(quad*lanes) != 0 {
				at = inRow(k.Min(end.Sub(vectorElements)))
			}
			u.When(exists, func() { quarters[i] = at.pairs(p.A) })
			for j := 0; p.K%(quad*lanes) != 0 && j < len(quarters[i]); j++ {
				quarters[i][j] = k.Lt(end).Select(quarters[i][j], 0)
			}
		}
		stores = append(stores, func(s tile.Shared) { u.When(exists, func() { s.StoreQuarters(row, vector, quarters) }) })
	}
	return func(s tile.Shared) {
		for _, store := range stores {
			store(s)
		}
	}
}

func (u *unpackingKernel) storeSums() {
	const inFlight = 8
	rows, cols := u.Int(u.plan.Rows), u.Int(u.plan.Cols)
	for i, sums := range u.sums.V {
		col := u.firstCol.Add(u.sums.Row).Add(u.sums.RowAt[i])
		var points strip
		for j, sum := range sums {
			row := u.sums.Col.Add(u.sums.ColAt[j])
			p := u.pointAt(plan.Col, 1).at(plan.Row, row).at(plan.Col, col)
			p.bindSums([]ptx.Reg{sum})
			points = append(points, guarded{p, row.Lt(rows).And(col.Lt(cols))})
		}
		for some := range slices.Chunk(points, inFlight) {
			some.store()
		}
	}
}
