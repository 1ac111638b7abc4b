package gen

import (
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A reduceKernel emits a kernel with reductions. A team of threads shares each row. It makes one pass over
// the row for each level of reductions, and one for the stores.
type reduceKernel struct {
	team
	along plan.Var // the contiguous axis, along which lanes and thread indices run
	lanes int

	vectors  int  // how many vectors a thread takes at once
	resident bool // they cover the row, and stay in registers between passes
}

func reduce(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	r := &reduceKernel{team: team{kernel: newEarlyKernel("reduce", pk, t)}}
	r.chooseLayout()
	rowsEach, colsEach := 1, r.lanes
	if r.along == plan.Row {
		rowsEach, colsEach = r.lanes, 1
	}
	blocks := ceilDiv(pk.Rows, r.teams*rowsEach)
	// So few blocks are bound by latency. They load all that they can at once, and the weights ahead.
	const eagerLoads = 16
	eager := r.resident && blocks <= t.SMs && pk.Copies == 1 && len(directLoads(pk.Exprs))*r.vectors <= eagerLoads
	if !eager {
		r.enter()
	}
	r.assignThreads(r.along == plan.Row)
	// A team past the end repeats the last row, so that shuffles and barriers stay
	// out of divergent code.
	row := r.Block(0).To(r.index).MulAdd(r.teams, r.number.To(r.index)).Mul(rowsEach)
	lastRow := r.extent(pk.Rows - rowsEach)
	outer := r.point(r.along, r.lanes).at(plan.Row, row.Min(lastRow))

	walk, exists := r.walker(outer, r.member.Mul(colsEach).To(r.index), r.size*colsEach), row.Le(lastRow)
	if eager {
		loads := directLoads(pk.Exprs)
		walk(func(s strip) {
			r.enterHolding(s, slices.DeleteFunc(slices.Clone(loads), func(e *plan.Expr) bool { return !pk.Slots[e.Slot].Param }))
			s.load(loads)
		})
	}
	passes := len(pk.Reductions)
	// If no store needs a result of the last pass, the stores join that pass, which saves reading the
	// row again.
	storesEarly := !r.resident && !slices.ContainsFunc(pk.Stores, func(s plan.Store) bool { return !s.PerRow && s.Value.Pass == passes })
	for pass, reductions := range pk.Reductions {
		outer.hoist(1<<plan.Col, pass)
		r.pass(outer, reductions, func(fold func(strip)) {
			walk(func(s strip) {
				fold(s)
				if storesEarly && pass == passes-1 {
					s.storeIf(exists)
				}
			})
		})
	}
	outer.hoist(1<<plan.Col, passes)
	r.If(exists, func() {
		if !storesEarly {
			walk(strip.store)
		}
		r.When(r.member.Eq(0), outer.evaluate(true))
	})
	return r.Finish(blocks, pk.Copies)
}

// chooseLayout chooses how threads cover the rows.
func (r *reduceKernel) chooseLayout() {
	const (
		preferred, most = 16, 32 // elements of a row in one thread's registers
		mostVectors     = 8
		residentTeam    = 512 // which leaves each thread 128 registers
		loopingTeam     = 1024
	)
	pk := r.plan
	exchanges := hasHadamard(pk)
	if runsAlong(pk.Exprs, plan.Row, plan.Col) && !exchanges {
		r.chooseLayoutStrided()
		return
	}
	r.along, r.lanes = plan.Col, r.vector(pk.Cols)
	count := pk.Cols / r.lanes
	r.size = min(powerOfTwo(ceilDiv(count, min(preferred/r.lanes, mostVectors))), residentTeam)
	if len(contiguousLoads(pk.Exprs, plan.Col)) > 0 {
		r.size = max(r.size, min(powerOfTwo(count), 4)) // so that a team reads whole 32-byte sectors
	} else if pk.Cols <= most && count <= mostVectors {
		r.size = 1 // which computes the values of a row only once, such as its random key
	}
	if exchanges {
		r.size = max(r.size, warpSize)
	}
	r.vectors = ceilDiv(count, r.size)
	// The length of a single row is often a number of tokens, unless the row is normalised. It must
	// then stay an argument, so that all lengths share one kernel.
	normalises := slices.ContainsFunc(pk.Stores, func(s plan.Store) bool { return !s.PerRow && s.Value.Pass > 0 })
	r.resident = (pk.Rows > 1 || normalises) && r.vectors <= min(most/r.lanes, mostVectors)
	if r.resident && !normalises && !exchanges && pk.Rows > r.Target().SMs && count > 2*warpSize && storesActivations(pk) {
		r.chooseLayoutStoringEarly(count)
		return
	}
	if r.resident {
		r.teams = max(blockThreads/r.size, 1)
		if pk.Rows == 1 {
			r.teams = max(warpSize/r.size, 1)
		}
		r.Why = "each row stays in the registers of " + threads(r.size)
		return
	}
	r.lanes = r.vectorWithTail(pk.Cols)
	if exchanges { // threads leave the loop at different times
		r.lanes = ir.HadamardBlock
	}
	r.size, r.teams, r.vectors = loopingTeam, 1, r.unroll(r.lanes)
	if len(pk.Exprs) > smallCode || exchanges {
		r.size = blockThreads // so that each thread can have the most registers
	}
	r.Why = threads(r.size) + " loop over a row, once for each level of reductions"
}

// storesActivations reports whether pk has one pass, and stores values that take an exponential to compute.
func storesActivations(pk *plan.Kernel) bool {
	exponential := func(e *plan.Expr) bool {
		return e.Uses.Has(plan.Col) && (e.Op == ir.OpExp || e.Op == ir.OpSigmoid || e.Op == ir.OpTanh)
	}
	return len(pk.Reductions) == 1 && slices.ContainsFunc(pk.Stores, func(s plan.Store) bool {
		return !s.PerRow && slices.ContainsFunc(plan.Reachable(s.Value), exponential)
	})
}

// chooseLayoutStoringEarly is chooseLayout for a costly map that also reduces its rows of count vectors.
// Holding its values in registers until the reduction ends would lower occupancy, and about halve its speed.
func (r *reduceKernel) chooseLayoutStoringEarly(count int) {
	const vectorsEach = 6 // with fewer, combining the threads' results takes much of the time
	r.size = min(max(powerOfTwo(ceilDiv(count, vectorsEach)), warpSize), blockThreads)
	r.teams, r.vectors, r.resident = blockThreads/r.size, 1, false
	r.Why = threads(r.size) + " loop over a row, and store as they reduce it"
}

func threads(n int) string {
	if n == 1 {
		return "1 thread"
	}
	return fmt.Sprint(n, " threads")
}

// chooseLayoutStrided is chooseLayout for rows whose elements are strided, as in a column sum.
func (r *reduceKernel) chooseLayoutStrided() {
	const (
		lineBytes   = 256 // contiguous bytes that a block reads
		eachAtLeast = 8   // elements of a row for each thread; with fewer, combining takes longer than reading
	)
	pk := r.plan
	r.along, r.lanes = plan.Row, r.vector(pk.Rows)
	count := pk.Rows / r.lanes
	blocks := func() int { return pk.Copies * ceilDiv(count, r.teams) }
	r.teams = min(max(lineBytes/2/r.lanes, 16), 64, powerOfTwo(count))
	for r.teams < blockThreads && blockThreads/r.teams*eachAtLeast > pk.Cols && blocks() > 4*r.Target().SMs {
		r.teams *= 2
	}
	for r.teams > 2 && blockThreads/r.teams*4 < pk.Cols && blocks() < r.Target().SMs/2 {
		r.teams /= 2 // with few rows, the time is the latency of one thread's loads
	}
	r.size, r.vectors = blockThreads/r.teams, min(2*r.unroll(r.lanes), 4)
	if len(pk.Exprs) > smallCode/2 {
		r.vectors = r.unroll(r.lanes)
	}
	r.Why = fmt.Sprintf("the reduced axis is strided, so a block computes %d of the results at once", r.teams*r.lanes)
}

// walker returns a function that visits the thread's part of its row.
func (r *reduceKernel) walker(outer *point, first ptx.Reg, step int) func(visit func(strip)) {
	if !r.resident {
		return r.loopingWalker(outer, first, step)
	}
	s := outer.vectors(first, ptx.Reg{}, r.vectors, step)
	if last := &s[len(s)-1]; r.vectors*step > r.plan.Cols {
		last.inside = last.vars[plan.Col].Lt(r.plan.Cols)
	}
	return func(visit func(strip)) {
		for _, p := range s {
			maps.Copy(p.values, outer.values)
		}
		visit(s)
	}
}

// loopingWalker loops over a row of any length in vectors. If the rows of the main array are not
// aligned, the loop starts at the first aligned element. The few elements before and after the vectors
// are handled one per thread.
func (r *reduceKernel) loopingWalker(outer *point, first ptx.Reg, step int) func(visit func(strip)) {
	cols := r.extent(r.plan.Cols)
	start, end, skew := r.Const(r.index, 0), cols, (*plan.Index)(nil)
	ragged := r.along == plan.Col && r.plan.Cols%r.lanes != 0
	if ragged {
		skew = r.misalignedRows()
		if skew != nil {
			start = start.Sub(outer.fork().at(plan.Col, start).position(skew, 0)).And(r.lanes - 1)
		}
		end = cols.Sub(cols.Sub(start).And(r.lanes - 1))
	}
	return func(visit func(strip)) {
		body := outer.fork()
		body.skew = skew
		r.For(first.Add(start), end, r.vectors*step, func(col ptx.Reg) { visit(body.vectors(col, end, r.vectors, step)) })
		if ragged {
			member := r.member.To(r.index)
			visit(outer.oneLane().vectors(member.Lt(start).Select(member, member.Sub(start).Add(end)), cols, 1, 0))
		}
	}
}

// misalignedRows returns the index of the first load that is contiguous along whole rows, or nil if
// those rows are aligned.
func (r *reduceKernel) misalignedRows() *plan.Index {
	for _, e := range contiguousLoads(r.plan.Exprs, plan.Col) {
		if walk := e.Index.Along(plan.Col); e.Uses.Has(plan.Row) && walk.Stride == 1 && walk.Run == 0 {
			if walk.Vector(r.lanes) {
				break
			}
			return e.Index
		}
	}
	return nil
}

// pass makes one pass over the row to compute reductions, and binds their results in outer.
func (r *reduceKernel) pass(outer *point, reductions []*plan.Expr, walk func(func(strip))) {
	rows := 1
	if r.along == plan.Row {
		rows = r.lanes
	}
	totals := make([][]ptx.Reg, len(reductions))
	for i, e := range reductions {
		for range rows {
			totals[i] = append(totals[i], r.Var(registerTypes[e.DType], r.identity(e)))
		}
	}
	walk(func(s strip) {
		for _, p := range s {
			r.When(p.inside, func() {
				for i, e := range reductions {
					values := p.all(e.In[0])
					for row, total := range totals[i] {
						total.Set(r.fold(e, total, r.foldAll(e, values[row*len(values)/rows:][:len(values)/rows])))
					}
				}
			})
		}
	})
	for i, e := range reductions {
		outer.bind(e, 0, r.combine(e, totals[i], ptx.Reg{})...)
	}
}
