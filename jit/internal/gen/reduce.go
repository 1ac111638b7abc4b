package gen

import (
	"fmt"
	"maps"
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A reducer emits a kernel with reductions. A team of threads shares each row,
// and makes one pass over it for each level of reductions and one for the stores.
type reducer struct {
	*kernel
	along plan.Var // the axis on which memory, and so lanes and thread numbers, run
	lanes int

	team, teams int  // threads to a row, and teams to a block
	vectors     int  // that a thread takes at once
	resident    bool // those are all that it has, and stay in registers between passes

	member, which ptx.Reg // the thread's number in its team, and the team's
	partials      ptx.Reg // shared memory, where the warps of a team meet
}

func reduce(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	r := &reducer{kernel: newKernel("reduce", pk, t)}
	r.arrange()
	r.Threads = r.team * r.teams
	rowsEach, colsEach := 1, r.lanes
	r.member, r.which = r.Thread().And(r.team-1), r.Thread().Div(r.team)
	if r.along == plan.Row {
		rowsEach, colsEach = r.lanes, 1
		r.member, r.which = r.Thread().Div(r.teams), r.Thread().And(r.teams-1)
	}
	// A team past the end repeats the last row, so that shuffles and barriers stay
	// out of divergent code.
	row := r.Block(0).To(r.index).MulAdd(r.teams, r.which.To(r.index)).Mul(rowsEach)
	lastRow := r.extent(pk.Rows - rowsEach)
	outer := r.point(r.along, r.lanes).at(plan.Row, row.Min(lastRow))

	walk := r.walker(outer, r.member.Mul(colsEach).To(r.index), r.team*colsEach)
	for pass, reductions := range pk.Reductions {
		outer.hoist(1<<plan.Col, pass)
		r.pass(outer, reductions, walk)
	}
	outer.hoist(1<<plan.Col, len(pk.Reductions))
	r.If(row.Le(lastRow), func() {
		walk(strip.store)
		r.When(r.member.Eq(0), outer.evaluate(true))
	})
	return r.Finish(ceilDiv(pk.Rows, r.teams*rowsEach), pk.Copies)
}

// arrange chooses how threads cover the rows.
func (r *reducer) arrange() {
	const (
		preferred, most = 16, 32 // elements of a row in one thread's registers
		mostVectors     = 8
		residentTeam    = 512 // which leaves each thread 128 registers
		loopingTeam     = 1024
		teamsAcross     = 16 // with 16-byte accesses, 256 bytes of each line
	)
	pk := r.plan
	if runsAlong(pk.Exprs, plan.Row, plan.Col) {
		r.along, r.lanes = plan.Row, r.vector(pk.Rows)
		r.teams = min(teamsAcross, powerOfTwo(pk.Rows/r.lanes))
		r.team, r.vectors = blockThreads/r.teams, r.unroll(r.lanes)
		r.Why = fmt.Sprintf("memory runs across the rows, so a block folds %d at once", r.teams*r.lanes)
		return
	}
	r.along, r.lanes = plan.Col, r.vector(pk.Cols)
	count := pk.Cols / r.lanes
	r.team = min(powerOfTwo(ceilDiv(count, min(preferred/r.lanes, mostVectors))), residentTeam)
	r.team = max(r.team, min(powerOfTwo(count), 4)) // whole sectors
	r.vectors = ceilDiv(count, r.team)
	// The length of a single row is often a number of tokens, which must not be in the code.
	if r.resident = pk.Rows > 1 && r.vectors <= min(most/r.lanes, mostVectors); r.resident {
		r.teams = max(blockThreads/r.team, 1)
		r.Why = fmt.Sprintf("%d threads keep a row in registers", r.team)
		return
	}
	r.team, r.teams, r.vectors = loopingTeam, 1, r.unroll(r.lanes)
	if len(pk.Exprs) > 64 {
		r.team = blockThreads // with all the registers that a thread can have
	}
	r.Why = fmt.Sprintf("%d threads read a row once in each pass", r.team)
}

// walker returns a function that visits the thread's part of its row.
func (r *reducer) walker(outer *point, first ptx.Reg, step int) func(visit func(strip)) {
	if !r.resident {
		end := r.extent(r.plan.Cols)
		return func(visit func(strip)) {
			r.For(first, end, r.vectors*step, func(col ptx.Reg) { visit(outer.vectors(col, end, r.vectors, step)) })
		}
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

// pass computes some reductions, and binds them in outer.
func (r *reducer) pass(outer *point, reductions []*plan.Expr, walk func(func(strip))) {
	rows := 1
	if r.along == plan.Row {
		rows = r.lanes
	}
	totals := make([][]ptx.Reg, len(reductions))
	for i, e := range reductions {
		for range rows {
			totals[i] = append(totals[i], r.Var(registerTypes[e.DType], r.neutral(e)))
		}
	}
	walk(func(s strip) {
		for _, p := range s {
			r.When(p.inside, func() {
				for i, e := range reductions {
					values := p.all(e.In[0])
					for row, total := range totals[i] {
						total.Set(fold(e, total, foldAll(e, values[row*len(values)/rows:][:len(values)/rows])))
					}
				}
			})
		}
	})
	for i, e := range reductions {
		outer.bind(e, 0, r.acrossTeam(e, totals[i])...)
	}
}

func (r *reducer) neutral(e *plan.Expr) ptx.Reg {
	if e.Op == ir.OpReduceSum {
		return r.constant(e.DType, 0)
	}
	return r.constant(e.DType, e.DType.Round(math.Inf(-1)))
}

func fold(e *plan.Expr, a, b ptx.Reg) ptx.Reg {
	if e.Op == ir.OpReduceSum {
		return a.Add(b)
	}
	return extreme(a.Gt(b), a, b)
}

// foldAll folds pairwise, which is more accurate than in turn and has a shorter
// chain of dependencies.
func foldAll(e *plan.Expr, values []ptx.Reg) ptx.Reg {
	if half := len(values) / 2; half > 0 {
		return fold(e, foldAll(e, values[:half]), foldAll(e, values[half:]))
	}
	return values[0]
}

// acrossTeam folds each value over the threads of a team, and gives all of them
// the result.
func (r *reducer) acrossTeam(e *plan.Expr, values []ptx.Reg) []ptx.Reg {
	apart := 1 // the distance between two members' thread numbers
	if r.along == plan.Row {
		apart = r.teams
	}
	inWarp := min(r.team, warpSize/apart)
	for i := range values {
		for n := inWarp / 2; n > 0; n /= 2 {
			values[i] = fold(e, values[i], r.Do(ptx.ShuffleXor, values[i], n*apart))
		}
	}
	warps := r.team / inWarp
	if warps == 1 {
		return values
	}
	const word = 4
	if r.partials.Valid() {
		r.Do(ptx.SyncBlock) // the reduction before this one has been read
	} else {
		r.partials = r.Shared(r.teams*len(values)*warps*word, maxAccess)
	}
	mine := r.partials.Index(r.which, len(values)*warps*word)
	r.When(r.member.And(inWarp-1).Eq(0), func() {
		own := mine.Index(r.member.Div(inWarp), word)
		for i, v := range values {
			r.Store(own.At(i*warps*word), v)
		}
	})
	r.Do(ptx.SyncBlock)
	for i := range values {
		values[i] = foldAll(e, r.read(e.DType, warps, mine.At(i*warps*word)))
	}
	return values
}
