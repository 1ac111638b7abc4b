package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
)

// A job is a number of tasks that may run in any order, or at once.
type job interface{ do(w *worker, task int) }

// A team is the goroutines and the scratch memory of one run. Its first worker
// is the caller of Run; the others start when a job first has work for them.
type team struct {
	path  *simd.Path
	slots [][]byte // of the kernel that is running
	// These pass unfinished sums from one job of a kernel to the next.
	shared   scratch
	partials []float64

	badIndex atomic.Bool

	workers          []*worker
	threads, started int
	helpers          sync.WaitGroup

	// Whoever takes a task from unclaimed may read job and tasks, which stay as
	// they are until unfinished is 0. A negative unclaimed ends the run.
	job                   job
	tasks                 int
	unclaimed, unfinished atomic.Int64

	mu      sync.Mutex
	changed sync.Cond
}

// A worker is the memory of one thread.
type worker struct {
	*team
	frames  [3]frame
	scratch [3]scratch
	// totals has the value of each reduction for height rows.
	totals []float64
	height int
	probes probes
	// Arguments reach the path's loops through function values, so on the stack
	// they would be allocated for every call.
	args    simd.Args
	product simd.Product
}

var teams = sync.Pool{New: func() any {
	t := new(team)
	t.changed.L = &t.mu
	return t
}}

func assemble(path *simd.Path) *team {
	t := teams.Get().(*team)
	t.path, t.threads, t.started = path, runtime.GOMAXPROCS(0), 1
	t.badIndex.Store(false)
	t.unclaimed.Store(0)
	for len(t.workers) < t.threads {
		t.workers = append(t.workers, &worker{team: t})
	}
	return t
}

// dismiss ends the helpers, and lets go of the run's buffers.
func (t *team) dismiss() {
	t.unclaimed.Store(-1)
	t.signal()
	t.helpers.Wait()
	t.job = nil
	clear(t.slots[:cap(t.slots)])
	for _, w := range t.workers {
		w.args, w.product = simd.Args{}, simd.Product{Ahead: w.product.Ahead}
		for i := range w.frames {
			w.frames[i].release()
		}
	}
	teams.Put(t)
}

func (t *team) bind(buffers [][]byte, numbers []int) {
	t.slots = t.slots[:0]
	for _, n := range numbers {
		t.slots = append(t.slots, buffers[n])
	}
}

// each does the tasks of j, and returns when all are done.
func (t *team) each(tasks int, j job) {
	if tasks == 1 {
		j.do(t.workers[0], 0)
		return
	}
	t.job, t.tasks = j, tasks
	t.unfinished.Store(int64(tasks))
	t.unclaimed.Store(int64(tasks))
	t.signal()
	for ; t.started < min(t.threads, tasks); t.started++ {
		t.helpers.Go(t.workers[t.started].help)
	}
	t.workers[0].work()
	t.await(func() bool { return t.unfinished.Load() == 0 })
}

func (w *worker) help() {
	for w.unclaimed.Load() >= 0 {
		w.work()
		w.await(func() bool { return w.unclaimed.Load() != 0 })
	}
}

// work does tasks until none is left to claim.
func (w *worker) work() {
	for n := w.unclaimed.Load(); n > 0; n = w.unclaimed.Load() {
		if !w.unclaimed.CompareAndSwap(n, n-1) {
			continue
		}
		w.job.do(w, w.tasks-int(n))
		if w.unfinished.Add(-1) == 0 {
			w.signal()
		}
	}
}

// spins is how often a thread polls before it sleeps: some tens of microseconds,
// which is about what waking it would take.
const spins = 1 << 16

func (t *team) await(ready func() bool) {
	for range spins {
		if ready() {
			return
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for !ready() {
		t.changed.Wait()
	}
}

func (t *team) signal() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed.Broadcast()
}

// apply runs an op of one or two inputs.
func (w *worker) apply(op simd.Op, out, x, y simd.Tile, rows, cols int) {
	a := &w.args
	a.Out, a.X, a.Y, a.Rows, a.Cols = out, x, y, rows, cols
	w.path.Do(op, a)
}

// copyTile copies a tile of any size. Long rows go to the runtime, whose string
// moves write whole cache lines without reading them first.
func (w *worker) copyTile(out, x simd.Tile, rows, cols int) {
	const longRow = 512
	if cols < longRow && cols == w.path.Pad(cols) {
		_, _ = out.Row(rows-1, cols), x.Row(rows-1, cols) // assembly checks no bounds
		w.apply(simd.Copy, out, x, x, rows, cols)
		return
	}
	for i := range rows {
		copy(out.Row(i, cols), x.Row(i, cols))
	}
}

// transpose sets out to the transpose of x, which has the given size.
func (w *worker) transpose(out, x simd.Tile, rows, cols int) {
	a := &w.args
	a.Out, a.X, a.Rows, a.Cols = out, x, rows, cols
	w.path.Transpose(a)
}

// multiply sets c to a·b, or adds that to it.
func (w *worker) multiply(c simd.Tile, a simd.Left, b simd.Right, rows, cols, depth int, add bool) {
	p := &w.product
	p.C, p.A, p.B, p.Rows, p.Cols, p.Depth, p.Add = c, a, b, rows, cols, depth, add
	w.path.Multiply(p)
}
