package cpu

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A tile that is transposed reads two cache lines of each column if it can, and is gathered
// instead if its columns are very short.
const transposedRows, minTransposedRows = 32, 4

// An elementwise kernel runs a plan.Map without reductions. A task is a range of tiles of one
// of the kernel's batched instances, in about the order of the results in memory.
type elementwise struct {
	routine                    *routine
	slots, rows, cols, between int
	height, width              int // of a tile
	down, across, tiles        int // how many tiles
	group, tasks               int // tiles in a task, and tasks in an instance
}

func newElementwise(k *plan.Kernel, path *simd.Path) *elementwise {
	n := newNest(k, path)
	r := newRoutine(n.Kernel, path, plan.Row, plan.Col)
	r.transposes, r.overreads = n.transposes, true
	r.addStores(n.Kernel, n.Stores)
	r.finish()

	m := &elementwise{routine: r, slots: len(k.Slots), rows: n.Rows, cols: n.Cols, between: n.between}
	unit := path.Lanes // of a tile's width
	if hasHadamard(k) {
		unit = ir.HadamardBlock
	}
	if n.transposes {
		m.width = evenPartSize(m.cols, tileWords/min(transposedRows, max(path.Pad(m.rows), minRun))&^(unit-1), unit)
		m.height = tileWords / m.width &^ (path.Lanes - 1)
	} else {
		m.width = evenPartSize(m.cols, tileWords, unit)
		m.height = evenPartSize(m.rows, tileWords/m.width, 1)
	}
	m.down, m.across = ceilDiv(m.rows, m.height), ceilDiv(m.cols, m.width)
	m.tiles = n.Batch * m.down * m.across
	m.group = ceilDiv(taskWords(k.Cols), ceilDiv(k.Cols, m.tiles))
	m.tasks = ceilDiv(m.tiles, m.group)
	return m
}

// An instance is one copy of the kernel that a threadPool ran at some count.
type instance struct{ kernel, number int }

func (m *elementwise) run(t *threadPool) { t.each(len(t.slots)/m.slots*m.tasks, m) }

func (m *elementwise) do(w *worker, task int) {
	f, tiles := &w.frames[0], span{0, m.tiles}.part(task%m.tasks*m.group, m.group)
	// The values that are kept from tile to tile last through all of a thread's tasks.
	if instance := (instance{w.kernels, task / m.tasks}); w.instance != instance {
		w.instance = instance
		f.start(w, m.routine, w.slots[instance.number*m.slots:][:m.slots], [plan.NumVars]int{})
	}
	for tile := tiles.first; tile < tiles.first+tiles.n; tile++ {
		line := tile / m.across
		band := line / m.between
		rows := span{0, m.rows}.part(band%m.down*m.height, m.height)
		cols := span{0, m.cols}.part(tile%m.across*m.width, m.width)
		f.move(plan.Batch, band/m.down*m.between+line%m.between)
		f.eval(rows.first, cols.first, rows.n, cols.n)
	}
}
