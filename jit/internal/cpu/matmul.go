package cpu

import (
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// WholeRow is the value for that field of plan.Options.
const WholeRow = maxBlockCols

const (
	// A task's sums, and the packed part of B, stay in the second cache.
	maxBlockRows = 12 * stripRows
	maxBlockCols = 192
	// maxDepth is the most terms that are summed in registers.
	maxDepth = 384
	// stripRows of A meet all the task's columns at a time. It is a multiple of the
	// micro-kernel's rows and of every vector.
	stripRows = 8 * simd.StripRows
	// taskTerms is the least number of multiplications for a task.
	taskTerms = 1 << 19
	// fewRows is the most rows for which packing B costs more than it saves.
	fewRows = 4
)

// A matMul gives each task one block of the result, which it sums in scratch
// memory and passes to the epilogue a strip at a time. The blocks follow the
// number of threads, but the order of each sum does not.
type matMul struct {
	batch, rows, cols int
	height, width     int // of a block
	group             int // blocks in a task
	products          []product
	epilogue          []*pass
	reductions        int
}

type product struct {
	a, b        *operand
	depth, step int
}

func newMatMul(k *plan.Kernel, path *simd.Path, threads int) *matMul {
	m := &matMul{batch: k.Batch, rows: k.Rows, cols: k.Cols, epilogue: newPasses(k, path, false, false)}
	for _, p := range m.epilogue {
		m.reductions += len(p.folds)
	}
	depth := 0
	for _, p := range k.Products {
		a, b := newOperand(p.A, plan.Row, path), newOperand(p.B, plan.Col, path)
		m.products = append(m.products, product{a, b, p.Depth, evenly(p.Depth, maxDepth, path.Lanes)})
		depth += p.Depth
	}
	m.cut(path, depth, threads)
	return m
}

// cut chooses the blocks that the threads will finish soonest. Small blocks
// share the work evenly, but each reads and packs its operands anew.
func (m *matMul) cut(path *simd.Path, depth, threads int) {
	const packing, reading = 24, 8 // an element's cost in multiplications
	best, narrowest := 0, path.Panel
	if m.reductions > 0 {
		narrowest *= ceilDiv(m.cols, narrowest)
	}
	for height := simd.StripRows; height <= maxBlockRows; height += simd.StripRows {
		for width := narrowest; width <= maxBlockCols; width += path.Panel {
			h, w := min(height, m.rows), min(width, path.Pad(m.cols))
			blocks := m.batch * ceilDiv(m.rows, h) * ceilDiv(m.cols, w)
			cost := depth * (h*w + packing*w + reading*h)
			group := min(blocks, ceilDiv(taskTerms, cost))
			// Threads start and run unevenly, by about half a task.
			if time := (2*ceilDiv(blocks, group*threads) + min(1, threads-1)) * group * cost; best == 0 || time < best {
				best, m.height, m.width, m.group = time, h, w, group
			}
		}
	}
}

func (m *matMul) blocks() int { return m.batch * ceilDiv(m.rows, m.height) * ceilDiv(m.cols, m.width) }

func (m *matMul) run(t *team) { t.each(ceilDiv(m.blocks(), m.group), m) }

func (m *matMul) do(w *worker, task int) {
	down, across := ceilDiv(m.rows, m.height), ceilDiv(m.cols, m.width)
	for n := task * m.group; n < min((task+1)*m.group, m.blocks()); n++ {
		rows := span{0, m.rows}.part(n/across%down*m.height, m.height)
		cols := span{0, m.cols}.part(n%across*m.width, m.width)
		m.block(w, n/across/down, rows, cols)
	}
}

func (m *matMul) block(w *worker, batch int, rows, cols span) {
	origin := [plan.NumVars]int{plan.Batch: batch}
	fa, fb := &w.frames[0], &w.frames[1]
	width := w.path.Pad(cols.n)
	sums := simd.Dense(w.scratch[2].words(rows.n*width), width)

	for n, p := range m.products {
		fa.start(w, p.a.routine, w.slots, origin)
		fb.start(w, p.b.routine, w.slots, origin)
		if m.rows <= fewRows && p.b.alongDepth {
			if n == 0 {
				clear(sums.Data)
			}
			p.dots(w, sums, rows, cols)
			if n == len(m.products)-1 {
				m.finish(w, sums, batch, rows, cols)
			}
			continue
		}
		for k := 0; k < p.depth; k += p.step {
			depth := span{0, p.depth}.part(k, p.step)
			b := p.b.right(fb, cols, depth, rows.n)
			for i := 0; i < rows.n; i += stripRows {
				strip, c := rows.part(i, stripRows), sums.From(i, 0)
				w.multiply(c, p.a.left(fa, strip, depth), b, strip.n, width, depth.n, n > 0 || k > 0)
				if n == len(m.products)-1 && k+p.step >= p.depth {
					m.finish(w, c, batch, strip, cols)
				}
			}
		}
	}
}

// dots adds the product to sums, reading each column of B once and in order.
func (p *product) dots(w *worker, sums simd.Tile, rows, cols span) {
	fa, fb := &w.frames[0], &w.frames[1]
	step := evenly(p.depth, tileWords, w.path.Lanes)
	for k := 0; k < p.depth; k += step {
		depth := span{0, p.depth}.part(k, step)
		width := w.path.Pad(depth.n)
		a := simd.Dense(w.scratch[0].words(rows.n*width), width)
		clear(a.Data)
		p.a.read(fa, a, true, rows, depth)
		for j := 0; j < cols.n; j += tileWords / width {
			some := cols.part(j, tileWords/width)
			fb.eval(some.first, depth.first, some.n, depth.n)
			b := fb.values[p.b.value.id]
			for i := range some.n {
				clear(b.Row(i, width)[depth.n:]) // 0·NaN would not be 0
			}
			for i := range rows.n {
				w.args = simd.Args{Out: sums.From(i, j), X: b, Y: a.From(i, 0), Rows: some.n, Cols: width}
				w.path.Dots(&w.args)
			}
		}
	}
}

// finish runs the epilogue on sums.
func (m *matMul) finish(w *worker, sums simd.Tile, batch int, rows, cols span) {
	f, height := &w.frames[2], tileWords/sums.Stride
	w.reserveTotals(m.reductions, height)
	for i := 0; i < rows.n; i += height {
		f.product = sums.From(i, 0)
		for _, p := range m.epilogue {
			p.begin(f, w, w.slots, batch)
			p.eval(f, rows.part(i, height), cols)
		}
	}
}
