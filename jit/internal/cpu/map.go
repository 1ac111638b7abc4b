package cpu

import (
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

const (
	// taskWords is the least work that is worth handing to another thread.
	taskWords = 8 * tileWords
	// enoughTasks is how many tasks a reduction is split into, if its rows give
	// fewer. It sets the order of sums, so it cannot follow the number of threads.
	enoughTasks = 32
)

// A mapKernel runs a plan.Map as a list of passes over the columns. A task is a
// band of rows and a chunk of columns of one copy.
type mapKernel struct {
	slots, rows, cols int
	// across is set if vectors run across the rows, not along them.
	across        bool
	height, width int // of a tile, in rows and columns of the kernel
	band, chunk   int
	bands, chunks int
	reductions    []*reduction
	passes        []*pass
}

type pass struct {
	*mapKernel
	routine    *routine
	reductions []*reduction
	known      int  // how many reductions the passes before have finished
	perRow     bool // visits only the first column
}

func newMap(k *plan.Kernel, path *simd.Path) *mapKernel {
	m := &mapKernel{slots: len(k.Slots), rows: k.Rows, cols: k.Cols, across: runsAcross(k, path)}
	m.cut(path, len(k.Reductions) > 0)

	var known []*plan.Expr
	begin := func() *pass {
		p := &pass{mapKernel: m, routine: newRoutine(path, plan.Row, plan.Col), known: len(known)}
		if m.across {
			p.routine.outer, p.routine.inner = plan.Col, plan.Row
		}
		p.routine.reductions = known
		m.passes = append(m.passes, p)
		return p
	}
	for _, exprs := range k.Reductions {
		p := begin()
		for _, e := range exprs {
			r := newReduction(e, len(m.reductions), p.routine)
			p.reductions, m.reductions = append(p.reductions, r), append(m.reductions, r)
		}
		known = append(known, exprs...)
	}
	// A row's own values are stored last, since every tile of it may load the old ones.
	late := func(s plan.Store) bool { return s.PerRow && (m.cols > m.width || !storesColumns(k)) }
	for _, perRow := range []bool{false, true} {
		stores := slices.DeleteFunc(slices.Clone(k.Stores), func(s plan.Store) bool { return late(s) != perRow })
		if len(stores) > 0 {
			p := begin()
			p.perRow = perRow
			p.routine.addStores(k, stores)
		}
	}
	for _, p := range m.passes {
		p.routine.finish()
	}
	return m
}

func storesColumns(k *plan.Kernel) bool {
	return slices.ContainsFunc(k.Stores, func(s plan.Store) bool { return !s.PerRow })
}

// runsAcross reports whether k's rows are too short for vectors, or lie side by
// side in memory.
func runsAcross(k *plan.Kernel, path *simd.Path) bool {
	if k.Rows == 1 || storesColumns(k) {
		return false
	}
	return k.Cols < min(k.Rows, path.Lanes/2) || contiguous(k.Exprs, plan.Row, plan.Col) > contiguous(k.Exprs, plan.Col, plan.Row)
}

// contiguous counts the loads that move by single elements along v, and also
// depend on other.
func contiguous(exprs []*plan.Expr, v, other plan.Var) (n int) {
	for _, e := range exprs {
		if e.Op == plan.OpLoad && e.Uses.Has(other) && e.Index.Along(v).Stride == 1 {
			n++
		}
	}
	return n
}

// cut chooses the sizes of tiles and tasks.
func (m *mapKernel) cut(path *simd.Path, reduces bool) {
	if m.across {
		m.height = evenly(m.rows, tileWords/16, path.Lanes)
		m.width = min(m.cols, tileWords/m.height)
	} else {
		m.width = min(m.cols, tileWords)
		m.height = min(m.rows, tileWords/path.Pad(m.width))
	}
	m.band = m.height * ceilDiv(taskWords, m.height*m.cols)
	m.bands = ceilDiv(m.rows, m.band)
	m.chunks = ceilDiv(m.cols*m.height, taskWords)
	if reduces {
		m.chunks = min(m.chunks, max(1, enoughTasks/m.bands))
	}
	m.chunk = m.width * ceilDiv(m.cols, m.width*m.chunks)
	if m.chunks = ceilDiv(m.cols, m.chunk); m.chunks > 1 {
		m.band, m.bands = m.height, ceilDiv(m.rows, m.height)
	}
}

func (m *mapKernel) run(t *team) {
	tasks := len(t.slots) / m.slots * m.bands * m.chunks
	if m.chunks == 1 {
		t.each(tasks, m)
		return
	}
	t.partials = resize(t.partials, tasks*len(m.reductions)*m.height)
	for _, p := range m.passes {
		t.each(tasks, p)
	}
}

// place returns the slots and the first row of a band.
func (m *mapKernel) place(w *worker, band int) (slots [][]byte, row int) {
	w.height, w.totals = m.height, resize(w.totals, len(m.reductions)*m.height)
	return w.slots[band/m.bands*m.slots:][:m.slots], band % m.bands * m.band
}

// do takes whole rows through every pass, while they are in the cache.
func (m *mapKernel) do(w *worker, band int) {
	slots, first := m.place(w, band)
	for row := first; row < min(first+m.band, m.rows); row += m.height {
		for _, p := range m.passes {
			p.sweep(w, slots, row, 0)
		}
	}
}

// do takes one chunk through one pass.
func (p *pass) do(w *worker, task int) {
	band, chunk := task/p.chunks, task%p.chunks
	if p.perRow && chunk > 0 {
		return
	}
	slots, row := p.place(w, band)
	partial := func(chunk int, r *reduction) []float64 {
		return w.partials[((band*p.chunks+chunk)*len(p.mapKernel.reductions)+r.number)*p.height:][:p.height]
	}
	for _, r := range p.mapKernel.reductions[:p.known] {
		totals := r.reset(w)
		for c := range p.chunks {
			for i, v := range partial(c, r) {
				totals[i] = r.combine(totals[i], v)
			}
		}
	}
	p.sweep(w, slots, row, chunk*p.chunk)
	for _, r := range p.reductions {
		copy(partial(chunk, r), w.totalsOf(r.number))
	}
}

// sweep evaluates the tiles of one chunk.
func (p *pass) sweep(w *worker, slots [][]byte, row, first int) {
	f := &w.frames[0]
	f.start(w, p.routine, slots, [plan.NumVars]int{})
	for _, r := range p.reductions {
		r.reset(w)
	}
	rows, end := min(p.height, p.rows-row), min(first+p.chunk, p.cols)
	if p.perRow {
		end = 1
	}
	for col := first; col < end; col += p.width {
		if cols := min(p.width, end-col); p.across {
			f.eval(col, row, cols, rows)
		} else {
			f.eval(row, col, rows, cols)
		}
		for _, r := range p.reductions {
			r.fold(f, p.across)
		}
	}
}

func resize(s []float64, n int) []float64 { return slices.Grow(s[:0], n)[:n] }
