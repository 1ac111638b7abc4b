package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
)

// A job is a number of tasks that may run in any order, or at once.
type job interface{ do(w *worker, task int) }

// A threadPool holds the goroutines and the scratch memory of one run. Its first worker is the
// caller of Run; the others start when a job first has work for them.
type threadPool struct {
	path    *simd.Path
	slots   [][]byte // of the kernel that is running
	kernels int      // how many have been bound, in all runs
	// These pass unfinished sums from one job of a kernel to the next.
	shared   scratch
	partials []float64

	failedBound atomic.Uint32 // the bound of an index that was out of range, or 0

	workers          []*worker
	threads, started int
	helpers          sync.WaitGroup

	// Whoever claims a task may read job, which stays as it is until unfinished is 0.
	// The counts have cache lines of their own, as all threads use them.
	job        job
	_          [cacheLine]byte
	jobs       atomic.Int64 // how many have begun, or -1 once the run has ended
	_          [cacheLine]byte
	unfinished atomic.Int64
	_          [cacheLine]byte

	sleepers atomic.Int32
	mu       sync.Mutex
	changed  sync.Cond
}

var threadPools = sync.Pool{New: func() any {
	t := new(threadPool)
	t.changed.L = &t.mu
	return t
}}

func acquirePool(path *simd.Path) *threadPool {
	t := threadPools.Get().(*threadPool)
	t.path, t.threads, t.started = path, runtime.GOMAXPROCS(0), 1
	t.failedBound.Store(0)
	t.jobs.Store(0)
	for len(t.workers) < t.threads {
		t.workers = append(t.workers, &worker{threadPool: t, number: len(t.workers)})
	}
	return t
}

// release ends the helpers, and drops its references to the run's buffers.
func (t *threadPool) release() {
	t.jobs.Store(-1)
	t.signal()
	t.helpers.Wait()
	t.job = nil
	clear(t.slots[:cap(t.slots)])
	for _, w := range t.workers {
		w.args, w.matmul = simd.Args{}, simd.MatMul{Ahead: w.matmul.Ahead}
		w.scaled = simd.Scaled{}
		for i := range w.frames {
			w.frames[i].release()
		}
		w.coarse.release()
	}
	threadPools.Put(t)
}

func (t *threadPool) bind(buffers [][]byte, numbers, offsets []int) {
	t.slots = t.slots[:0]
	t.kernels++
	for i, n := range numbers {
		t.slots = append(t.slots, buffers[n][offsets[i]:])
	}
}

// each runs the tasks of j, and returns when all are done.
func (t *threadPool) each(tasks int, j job) {
	if tasks == 1 {
		j.do(t.workers[0], 0)
		return
	}
	t.job = j
	t.unfinished.Store(int64(tasks))
	threads := min(t.threads, tasks)
	for i, w := range t.workers[:threads] {
		w.share.tasks.Store(uint64(i*tasks/threads)<<32 | uint64((i+1)*tasks/threads))
	}
	t.jobs.Add(1)
	t.signal()
	for ; t.started < threads; t.started++ {
		t.helpers.Go(t.workers[t.started].help)
	}
	t.workers[0].work()
	t.await(func() bool { return t.unfinished.Load() == 0 })
}

func (w *worker) help() {
	for seen := w.jobs.Load(); seen >= 0; seen = w.jobs.Load() {
		w.work()
		w.await(func() bool { return w.jobs.Load() != seen })
	}
}

// work does the worker's own share of the job from the front, and then what is left of the
// others' from the back. So a thread streams through memory, and mostly finds in its own cache
// what it wrote in the job before.
func (w *worker) work() {
	for i := range w.threads {
		from, done := &w.workers[(w.number+i)%w.threads].share, int64(0)
		for task, ok := from.claim(i == 0); ok; task, ok = from.claim(i == 0) {
			w.job.do(w, task)
			done++
		}
		if done > 0 && w.unfinished.Add(-done) == 0 {
			w.signal()
			return
		}
	}
}

// A share is a range of tasks, with the first in the high half of a word and the end in the low.
type share struct {
	_     [cacheLine]byte
	tasks atomic.Uint64
	_     [cacheLine]byte
}

// claim takes the first or the last task, if there is any.
func (s *share) claim(front bool) (task int, ok bool) {
	for {
		old := s.tasks.Load()
		first, end := uint32(old>>32), uint32(old)
		switch {
		case first == end:
			return 0, false
		case front && s.tasks.CompareAndSwap(old, old+1<<32):
			return int(first), true
		case !front && s.tasks.CompareAndSwap(old, old-1):
			return int(end - 1), true
		}
	}
}

// spinTime is how long a thread spins before it sleeps. It is longer than the last task of
// most kernels, because sleeping threads wake one after another, and each takes tens of
// microseconds.
const spinTime = 500 * time.Microsecond

func (t *threadPool) await(ready func() bool) {
	const polls = 32 // between checks of the clock
	for start := time.Now(); time.Since(start) < spinTime; {
		for range polls {
			if ready() {
				return
			}
			simd.Pause()
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sleepers.Add(1)
	defer t.sleepers.Add(-1)
	for !ready() {
		t.changed.Wait()
	}
}

// signal wakes the sleeping threads after a change of what they await. A thread that is not
// counted as sleeping yet will still check the condition first.
func (t *threadPool) signal() {
	if t.sleepers.Load() > 0 {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.changed.Broadcast()
	}
}
