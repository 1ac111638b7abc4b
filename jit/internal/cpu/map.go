package cpu

import (
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

const (
	// A task is 1/64 of a kernel, which balances 16 threads. It is at least large enough to be
	// worth handing to a thread, and at most large enough to stream from memory.
	minTaskWords, maxTaskWords = 2 * tileWords, 8 * tileWords
	// reductionTasks is how many tasks a reduction is split into if it has too few rows. It decides
	// the order of the sums, so it must not depend on the number of threads.
	reductionTasks = 32
)

// taskWords returns the size of a task, for a kernel with so many points.
func taskWords(points int) int { return min(max(points/64, minTaskWords), maxTaskWords) }

// A mapKernel runs a plan.Map that has reductions as a list of passes over the columns. A task is a
// band of rows and a chunk of columns of one of the kernel's batched instances.
type mapKernel struct {
	slots, batch, rows, cols int
	// across is set if vectors run across the rows, not along them.
	across        bool
	height, width int // of a tile, in rows and columns of the kernel
	band, chunk   int
	bands, chunks int // for each value of Batch
	reductions    []*reduction
	passes        []mapPass
}

// A mapPass is the job of one pass, for a kernel whose rows are split.
type mapPass struct {
	*pass
	of *mapKernel
}

func newMap(k *plan.Kernel, path *simd.Path) *mapKernel {
	across := runsAcross(k, path)
	if across {
		k = nestAcross(k, path)
	}
	m := &mapKernel{slots: len(k.Slots), batch: k.Batch, rows: k.Rows, cols: k.Cols, across: across}
	m.chooseTiling(path)
	for _, p := range newPasses(k, path, m.across, m.cols > m.width) {
		m.passes, m.reductions = append(m.passes, mapPass{p, m}), append(m.reductions, p.reductions...)
	}
	return m
}

// contiguous counts the loads that run along v, and also depend on other.
func contiguous(exprs []*plan.Expr, v, other plan.Var) (n int) {
	for _, e := range exprs {
		if e.Uses.Has(other) && e.RunsAlong(v) {
			n++
		}
	}
	return n
}

// chooseTiling chooses the sizes of tiles and tasks.
func (m *mapKernel) chooseTiling(path *simd.Path) {
	words := taskWords(m.batch * m.rows * m.cols)
	if m.across {
		// The planner has split long rows, so narrow bands give enough tasks without chunks.
		tallest := min(max(words/m.cols&^(cacheLine/4-1), cacheLine/4), tileWords/8)
		if m.batch >= reductionTasks {
			tallest = tileWords / 8
		}
		m.height = evenPartSize(m.rows, tallest, path.Lanes)
		m.width = min(m.cols, tileWords/m.height)
		words = max(words, m.height*m.cols)
	} else {
		m.width = min(m.cols, tileWords)
		m.height = min(m.rows, tileWords/path.Pad(m.width))
	}
	m.band = m.height * ceilDiv(words, m.height*m.cols)
	m.bands = ceilDiv(m.rows, m.band)
	m.chunks = min(ceilDiv(m.cols*m.height, words), max(1, reductionTasks/(m.batch*m.bands)))
	m.chunk = m.width * ceilDiv(m.cols, m.width*m.chunks)
	m.chunks = ceilDiv(m.cols, m.chunk)
	if m.chunks > 1 {
		m.band, m.bands = m.height, ceilDiv(m.rows, m.height)
	}
}

func (m *mapKernel) run(t *threadPool) {
	tasks := len(t.slots) / m.slots * m.batch * m.bands * m.chunks
	if m.chunks == 1 {
		t.each(tasks, m)
		return
	}
	t.partials = resize(t.partials, tasks*len(m.reductions)*m.height)
	for i := range m.passes {
		t.each(tasks, &m.passes[i])
	}
}

// place returns the slots, the value of Batch and the first row of a band.
func (m *mapKernel) place(w *worker, band int) (slots [][]byte, batch, row int) {
	w.reserveTotals(len(m.reductions), m.height)
	return w.slots[band/m.bands/m.batch*m.slots:][:m.slots], band / m.bands % m.batch, band % m.bands * m.band
}

// do runs every pass on whole rows, while they are in the cache.
func (m *mapKernel) do(w *worker, band int) {
	slots, batch, first := m.place(w, band)
	for row := first; row < min(first+m.band, m.rows); row += m.height {
		for _, p := range m.passes {
			if row == first || len(m.passes) > 1 {
				w.frames[0].start(w, p.routine, slots, [plan.NumVars]int{plan.Batch: batch})
			}
			m.sweep(w, p.pass, row, 0)
		}
	}
}

// do runs one pass on one chunk.
func (p *mapPass) do(w *worker, task int) {
	m := p.of
	band, chunk := task/m.chunks, task%m.chunks
	if p.perRow && chunk > 0 {
		return
	}
	slots, batch, row := m.place(w, band)
	partial := func(chunk int, r *reduction) []float64 {
		return w.partials[((band*m.chunks+chunk)*len(m.reductions)+r.number)*m.height:][:m.height]
	}
	for _, r := range m.reductions[:len(p.known)] {
		totals := r.reset(w)
		for c := range m.chunks {
			for i, v := range partial(c, r) {
				totals[i] = r.combine(totals[i], v)
			}
		}
	}
	w.frames[0].start(w, p.routine, slots, [plan.NumVars]int{plan.Batch: batch})
	m.sweep(w, p.pass, row, chunk*m.chunk)
	for _, r := range p.reductions {
		copy(partial(chunk, r), w.totalsOf(r.number))
	}
}

// sweep evaluates the tiles of one chunk, in the frame that has been started for p.
func (m *mapKernel) sweep(w *worker, p *pass, row, first int) {
	f := &w.frames[0]
	p.resetTotals(w)
	rows, cols := span{0, m.rows}.part(row, m.height), span{0, m.cols}.part(first, m.chunk)
	if p.perRow {
		cols.n = 1
	}
	for j := 0; j < cols.n; j += m.width {
		p.eval(f, rows, cols.part(j, m.width))
	}
}
