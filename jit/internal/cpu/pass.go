package cpu

import (
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A pass is one walk over the columns of a map, or of a matmul's result. Rows that fit in a tile
// take a single pass. Longer ones take one for each level of reductions and one for the stores, and
// each pass computes again the values that it needs.
type pass struct {
	*routine
	reductions []*reduction
	perRow     bool // needs only the first column
}

// newPasses lowers the reductions and stores of k. Vectors run across the rows if
// across is set, and split tells that a row takes several tiles.
func newPasses(k *plan.Kernel, path *simd.Path, across, split bool) (passes []*pass) {
	var known []*plan.Expr
	next := func() *pass {
		if len(passes) > 0 && !split {
			return passes[0]
		}
		p := &pass{routine: newRoutine(k, path, plan.Row, plan.Col)}
		if across {
			p.outer, p.inner, p.overreads = plan.Col, plan.Row, true
		}
		p.known, passes = known, append(passes, p)
		return p
	}
	for _, exprs := range k.Reductions {
		p := next()
		for i, e := range exprs {
			p.reductions = append(p.reductions, newReduction(e, len(known)+i, p.routine))
		}
		known = append(known, exprs...)
		if !split {
			p.known = known
		}
	}
	// Per-row values are stored last, because any tile of the row may still load the old ones.
	for _, last := range []bool{false, true} {
		stores := slices.DeleteFunc(slices.Clone(k.Stores), func(s plan.Store) bool { return (s.PerRow && split) != last })
		if len(stores) > 0 {
			p := next()
			p.perRow = last
			p.addStores(k, stores)
		}
	}
	for _, p := range passes {
		p.finish()
	}
	return passes
}

// resetTotals readies p's reductions for new rows.
func (p *pass) resetTotals(w *worker) {
	for _, r := range p.reductions {
		r.reset(w)
	}
}

func (p *pass) eval(f *frame, rows, cols span) {
	if p.inner == plan.Row {
		rows, cols = cols, rows
	}
	f.eval(rows.first, cols.first, rows.n, cols.n)
}
