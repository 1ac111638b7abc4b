package cpu

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

const (
	// A task's sums, and the packed part of B, stay in the L2 cache.
	maxBlockRows = 12 * slabRows
	maxBlockCols = 192
	// maxK is the longest stretch of K that is summed in registers.
	maxK = 384
	// slabRows is the number of rows of A that are multiplied with all of a task's columns at a
	// time. It is a multiple of the micro-kernel's rows and of every vector.
	slabRows = 8 * simd.StripRows
	// minTaskMACs is the least number of multiply-adds in a task.
	minTaskMACs = 1 << 19
	// tasksPerThread is enough to balance the threads. If there are more blocks, a task takes
	// several, and prefetches each while it computes the one before.
	tasksPerThread = 16
	// maxMatVecRows is the most rows for which packing B costs more than it saves.
	maxMatVecRows = 4
)

// A matMul gives each task one block of the result, which it sums in scratch memory and
// passes to the epilogue a slab at a time. The block size depends on the number of threads,
// but the order of each sum does not.
type matMul struct {
	batch, rows, cols int
	stride            int         // of the sums of a split
	height, width     int         // of a block
	group             int         // blocks in a task
	splits            [][]partial // the parts of K that are summed side by side
	scaling           *scaling    // of the integer sums, or nil
	epilogue          *pass
	streams           bool // whether the rows are so few that no B is packed
}

// A partial is the part of a matmul that is summed in registers.
type partial struct {
	a, b  *operand
	kSpan span
	// If add is not nil, it adds the partial to a block's sums without packing B.
	add func(t partial, w *worker, sums simd.Tile, b block)
}

func newMatMul(k *plan.Kernel, path *simd.Path, threads int) *matMul {
	m := &matMul{batch: k.Batch, rows: k.Rows, cols: k.Cols, scaling: newScaling(k, path), epilogue: newPasses(k, path, false, false)[0]}
	kSize := 0
	for _, p := range k.MatMuls {
		kSize += p.K
	}
	m.streams = m.rows <= maxSwappedRows && len(k.Reductions) == 0 && m.cols >= 4*m.rows &&
		!slices.ContainsFunc(k.MatMuls, func(p plan.MatMulSpec) bool { return !runsAlongK(p.B) || p.B.DType == ir.I8 })
	splits := 1
	integers := k.IntegerMatMuls()
	if mixed := 0 < integers && integers < len(k.MatMuls); !m.streams && !mixed {
		splits = m.chooseSplits(kSize)
	}
	var partials []partial
	// The integers stay first. The longest matmul goes last, where it hides the fetching of the epilogue's inputs.
	specs := slices.Clone(k.MatMuls)
	slices.SortStableFunc(specs[integers:], func(p, q plan.MatMulSpec) int { return p.K - q.K })
	for _, p := range specs {
		a, b := newOperand(k, p.A, path), newOperand(k, p.B, path)
		t, unit, byDotProducts := partial{a: a, b: b}, b.scaled.unit(path), m.rows <= maxMatVecRows && b.alongK
		step := evenPartSize(ceilDiv(p.K, splits), maxK, unit)
		switch {
		case a.int8 && byDotProducts && a.isKMajor() && b.isKMajor():
			t.add, step = partial.dotsInt8, p.K
		case a.int8:
			step = evenPartSize(ceilDiv(p.K, splits), maxInt8K, cacheLine)
		case byDotProducts:
			t.add, step = partial.dots, evenPartSize(p.K, tileWords, unit)
		case m.streams:
			t.add, step = partial.swapped, evenPartSize(p.K, tileWords, unit)
		case path.Indexes():
			a.tables, b.tables = chooseTables(k, p, step)
		}
		for first := 0; first < p.K; first += step {
			t.kSpan = span{0, p.K}.part(first, step)
			partials = append(partials, t)
		}
	}
	splits = min(splits, len(partials))
	for i := range splits {
		m.splits = append(m.splits, partials[i*len(partials)/splits:(i+1)*len(partials)/splits])
	}
	m.stride = path.Pad(m.cols)
	m.chooseTiling(path, ceilDiv(kSize, splits), threads)
	return m
}

// chooseTiling chooses the block size with the lowest estimated time. Small blocks share the work
// evenly, but each reads and packs its operands again.
func (m *matMul) chooseTiling(path *simd.Path, kSize, threads int) {
	const packing, reading = 24, 8 // an element's cost in multiplications
	best, narrowest := 0, path.Panel
	if len(m.epilogue.reductions) > 0 {
		narrowest *= ceilDiv(m.cols, narrowest)
	}
	if m.streams { // two blocks for each thread, unless those would be too small or too large
		least := ceilDiv(minTaskMACs, kSize*max(m.rows, 2*maxMatVecRows))
		m.height, m.group = m.rows, 1
		m.width = evenPartSize(m.cols, min(max(ceilDiv(m.batch*m.cols, 2*threads), least), maxStreamedCols), slabRows)
		return
	}
	for height := simd.StripRows; height <= maxBlockRows; height += simd.StripRows {
		for width := narrowest; width <= maxBlockCols; width += path.Panel {
			h, w := min(height, m.rows), min(width, path.Pad(m.cols))
			blocks := len(m.splits) * m.batch * ceilDiv(m.rows, h) * ceilDiv(m.cols, w)
			cost := kSize * (h*w + packing*w + reading*h)
			group := min(blocks, max(ceilDiv(minTaskMACs, cost), blocks/(tasksPerThread*threads)))
			// Threads start and run unevenly, by about half a task.
			if time := (2*ceilDiv(blocks, group*threads) + min(1, threads-1)) * group * cost; best == 0 || time < best {
				best, m.height, m.width, m.group = time, h, w, group
			}
		}
	}
}

func (m *matMul) blocks() int {
	return len(m.splits) * m.batch * ceilDiv(m.rows, m.height) * ceilDiv(m.cols, m.width)
}

func (m *matMul) run(t *threadPool) {
	if len(m.splits) > 1 {
		m.runSplits(t)
		return
	}
	t.each(ceilDiv(m.blocks(), m.group), m)
}

// A block is the part of the result that is summed at once.
type block struct {
	split, batch int
	rows, cols   span
}

func (m *matMul) block(n int) block { return m.blockOf(n, m.height, m.width) }

func (m *matMul) blockOf(n, height, width int) block {
	down, across := ceilDiv(m.rows, height), ceilDiv(m.cols, width)
	return block{
		split: n / across / down / m.batch,
		batch: n / across / down % m.batch,
		rows:  span{0, m.rows}.part(n/across%down*height, height),
		cols:  span{0, m.cols}.part(n%across*width, width),
	}
}

func (m *matMul) do(w *worker, task int) {
	end := min((task+1)*m.group, m.blocks())
	for n := task * m.group; n < end; n++ {
		var next block
		if n+1 < end {
			next = m.block(n + 1)
		}
		m.sum(w, m.block(n), next)
	}
}

// sum computes b. It prefetches the start of next, which may be empty.
func (m *matMul) sum(w *worker, b, next block) {
	fa, fb, width := &w.frames[0], &w.frames[1], w.path.Pad(b.cols.n)
	sums := simd.Dense(w.scratch[2].words(b.rows.n*width), width)
	partials, whole := m.splits[b.split], len(m.splits) == 1
	if !whole {
		sums = m.sumsOf(w, b)
	}
	for n, t := range partials {
		first, last := n == 0, n == len(partials)-1
		// complete does what follows t for part of the block, while that is in the cache.
		complete := func(sums simd.Tile, b block) {
			if whole && m.scaling != nil && t.a.int8 && (last || !partials[n+1].a.int8) {
				m.scaling.apply(w, sums, b)
			}
			if whole && last {
				m.finish(w, sums, b)
			}
		}
		fa.start(w, t.a.routine, w.slots, [plan.NumVars]int{plan.Batch: b.batch})
		fb.start(w, t.b.routine, w.slots, [plan.NumVars]int{plan.Batch: b.batch})
		if t.add != nil {
			if first {
				clear(sums.Data)
			}
			t.add(t, w, sums, b)
			complete(sums, b)
			continue
		}

		then, where := m.splits[next.split][0], next
		if !last {
			then, where = partials[n+1], b
		}
		right, share := t.b.right(fb, b.cols, t.kSpan, b.rows.n), ceilDiv(then.kSpan.n, ceilDiv(b.rows.n, slabRows))
		for i := 0; i < b.rows.n; i += slabRows {
			slab, c := block{b.split, b.batch, b.rows.part(i, slabRows), b.cols}, sums.From(i, 0)
			t.a.prefetch(w, b.batch, b.rows.part(i+slabRows, slabRows), t.kSpan)
			then.b.prefetch(w, where.batch, where.cols, then.kSpan.part(i/slabRows*share, share))
			if last && whole {
				w.prefetch(m.epilogue.routine, b.batch, slab.rows, slab.cols)
			}
			w.multiply(c, t.a.left(fa, slab.rows, t.kSpan), right, slab.rows.n, width, t.a.steps(t.kSpan), !first)
			complete(c, slab)
		}
	}
}

// dots adds t to sums, reading each column of B once and in order.
func (t partial) dots(w *worker, sums simd.Tile, b block) {
	fa, fb, width := &w.frames[0], &w.frames[1], w.path.Pad(t.kSpan.n)
	left := simd.Dense(w.scratch[0].words(b.rows.n*width), width)
	clear(left.Data)
	t.a.read(fa, left, true, b.rows, t.kSpan)
	if t.b.scaled != nil {
		t.b.scaled.dots(w, sums, left, b, t.kSpan)
		return
	}
	for j := 0; j < b.cols.n; j += tileWords / width {
		cols := b.cols.part(j, tileWords/width)
		fb.eval(cols.first, t.kSpan.first, cols.n, t.kSpan.n)
		right := fb.values[t.b.value.id]
		for i := range cols.n {
			clear(right.Row(i, width)[t.kSpan.n:]) // 0·NaN would not be 0
		}
		for i := range b.rows.n {
			w.args = simd.Args{Out: sums.From(i, j), X: right, Y: left.From(i, 0), Rows: cols.n, Cols: width}
			w.path.Dots(&w.args)
		}
	}
}

// finish runs the epilogue on sums.
func (m *matMul) finish(w *worker, sums simd.Tile, b block) {
	f, height := &w.frames[2], tileWords/sums.Stride
	w.reserveTotals(len(m.epilogue.reductions), height)
	f.start(w, m.epilogue.routine, w.slots, [plan.NumVars]int{plan.Batch: b.batch})
	for i := 0; i < b.rows.n; i += height {
		f.acc = sums.From(i, 0)
		m.epilogue.resetTotals(w)
		m.epilogue.eval(f, b.rows.part(i, height), b.cols)
	}
}
