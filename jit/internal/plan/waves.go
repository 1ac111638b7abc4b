package plan

import (
	"math"
	"math/bits"
	"slices"
	"strconv"
)

// A wave is a set of independent kernels that run concurrently: one kernel, and those after it that
// are Beside. The GPU starts the blocks of each as the earlier ones free SMs. That hides the launch
// latency of small kernels, and fills the SMs that a large matmul's last tiles leave idle.

const (
	// maxHoist is how many waves a kernel may move past to join an earlier one.
	maxHoist = 2
	// maxDelay is how many kernels a small matmul may be delayed past, to run alongside one that has
	// at least largeRatio times its work.
	maxDelay, largeRatio = 12, 8
	// arenaSlack is how many bytes waves may add to the arena, however small it is.
	arenaSlack = 1 << 20
)

func splitWaves(kernels []*Kernel) (waves [][]*Kernel) {
	first := 0
	for i := range kernels {
		if i+1 == len(kernels) || !kernels[i+1].Beside {
			waves, first = append(waves, kernels[first:i+1]), i+1
		}
	}
	return waves
}

// markLate sets Late on each matmul that is alone in its wave and whose operands the previous wave
// does not write. An MLP's up projection is one: only its epilogue reads the gate projection.
func markLate(kernels []*Kernel) {
	head := 0 // the first kernel of the previous wave
	for i, k := range kernels {
		if k.Beside || i == 0 {
			continue
		}
		before, alone := kernels[head:i], i+1 == len(kernels) || !kernels[i+1].Beside
		head = i
		if k.Kind != MatMul || !alone {
			continue
		}
		operands := k.operandBuffers()
		k.Late = !slices.ContainsFunc(before, func(other *Kernel) bool {
			return other.Late || other.Moves() || slices.ContainsFunc(operands, other.writes)
		})
	}
}

// operandBuffers lists the buffers that k's main loops read, if only to skip a matrix.
func (k *Kernel) operandBuffers() (buffers []int) {
	roots := k.matmulInputs()
	if guard := k.Guard(); guard != nil {
		roots = append(roots, guard)
	}
	for _, e := range Reachable(roots...) {
		for i := e.Slot; e.Op == OpLoad && i < len(k.Buffers); i += len(k.Slots) {
			buffers = append(buffers, k.Buffers[i])
		}
	}
	return buffers
}

// formWaves moves kernels into earlier waves, unless that raises the live bytes above the peak of the
// sequential order.
func (p *planner) formWaves() {
	limit := p.peak()
	limit += max(limit/256, arenaSlack/2)
	delayed := p.delay()
	lives := p.plan.lifetimes()

	type wave struct {
		kernels []*Kernel
		bytes   int
	}
	var waves []wave
	order, open, live := newHazards(&p.plan), 0, 0
	for i, k := range p.plan.Kernels {
		allocated, freed := p.liveChange(lives, i)
		at := len(waves)
		earliest := max(order.after(k), open, at-1-maxHoist)
		if delayed[k] {
			earliest = max(earliest, at-1)
		}
		for k.joinsWaves(order.after(k) == 0) && at > earliest && waves[at-1].bytes+allocated <= limit {
			at--
		}
		if at == len(waves) {
			waves = append(waves, wave{bytes: live})
		}
		for w := at; w < len(waves); w++ {
			waves[w].bytes += allocated
		}
		k.Beside = len(waves[at].kernels) > 0
		waves[at].kernels = append(waves[at].kernels, k)
		order.record(k, at+1)
		live += allocated - freed
		if k.Kind == Transfer {
			open = len(waves)
		}
	}
	p.plan.Kernels = p.plan.Kernels[:0]
	for _, w := range waves {
		countSharers(w.kernels)
		p.plan.Kernels = append(p.plan.Kernels, w.kernels...)
	}
}

// countSharers sets Sharers for each matmul of a wave. It is the number of matmuls, or less for one
// that has more than an equal part of the work. It is rounded up to a power of two, so that few
// kernels differ only in it.
func countSharers(wave []*Kernel) {
	matmuls := slices.DeleteFunc(slices.Clone(wave), func(k *Kernel) bool { return k.Kind != MatMul })
	work := 0.0
	for _, k := range matmuls {
		work += k.work()
	}
	for _, k := range matmuls {
		sharers := min(len(matmuls), int(math.Round(work/k.work())))
		k.Sharers = 1 << bits.Len(uint(sharers-1))
		if k.Sharers > 1 {
			k.Key += " of " + strconv.Itoa(k.Sharers)
		}
	}
}

// joinsWaves reports whether k may move into an earlier wave. A kernel with so many short blocks that
// it fills the GPU gains nothing from that, unless it has no input to wait for, as when it transposes or
// unpacks a weight. Unpacking a whole stack of experts early makes a step slower.
func (k *Kernel) joinsWaves(waitsForNothing bool) bool {
	mostPoints := 1 << 22
	if waitsForNothing {
		mostPoints = 1 << 26
	}
	return k.Kind == MatMul || k.Kind == Transpose || (k.Kind == Map || k.Kind == Scatter) && k.Copies*k.Rows*k.Cols <= mostPoints
}

// delay moves each small matmul that can wait to just after the next large one, such as a LoRA weight
// gradient after the input gradient. It returns the kernels that it moved.
func (p *planner) delay() map[*Kernel]bool {
	kernels, lives := p.plan.Kernels, p.plan.lifetimes()
	delayed, followers := map[*Kernel]bool{}, make([][]*Kernel, len(kernels))
	for i, k := range kernels {
		if large := p.largeMatMulAfter(i, lives); large >= 0 && followers[i] == nil {
			delayed[k], followers[large] = true, append(followers[large], k)
		}
	}
	p.plan.Kernels = nil
	for i, k := range kernels {
		if !delayed[k] {
			p.plan.Kernels = append(append(p.plan.Kernels, k), followers[i]...)
		}
	}
	return delayed
}

// largeMatMulAfter returns the position of the matmul that kernel i should follow, or -1. The delay
// may extend the lifetimes of only a small part of the memory that kernel i uses.
func (p *planner) largeMatMulAfter(i int, lives []lifetime) int {
	const smallPart = 8 // one eighth
	kernels := p.plan.Kernels
	k := kernels[i]
	for j := i + 1; k.Kind == MatMul && j < min(i+1+maxDelay, len(kernels)) && !k.conflicts(kernels[j]); j++ {
		if kernels[j].work() < largeRatio*k.work() {
			continue
		}
		all, longer := 0, 0
		for _, b := range k.Buffers {
			all += p.plan.Buffers[b].Bytes()
			if lives[b].Buffer != nil && lives[b].last < j {
				longer += lives[b].Bytes()
			}
		}
		if smallPart*longer <= all {
			return j
		}
		break
	}
	return -1
}

// work returns a matmul's multiply-adds, and 0 for another kernel.
func (k *Kernel) work() (n float64) {
	for _, p := range k.MatMuls {
		n += float64(k.Batch*k.Rows*k.AllCols()) * float64(p.K)
	}
	return n
}

// conflicts reports whether one of two kernels writes a buffer that the other uses.
func (k *Kernel) conflicts(other *Kernel) bool {
	return slices.ContainsFunc(k.Buffers, func(b int) bool {
		return other.writes(b) || k.writes(b) && slices.Contains(other.Buffers, b)
	})
}

// liveChange returns the bytes of temporaries whose lifetimes start at kernel i, and of those
// whose lifetimes end there.
func (p *planner) liveChange(lives []lifetime, i int) (allocated, freed int) {
	buffers := slices.Sorted(slices.Values(p.plan.Kernels[i].Buffers))
	for _, b := range slices.Compact(buffers) {
		if l := lives[b]; l.Buffer != nil {
			if l.first == i {
				allocated += l.Bytes()
			}
			if l.last == i {
				freed += l.Bytes()
			}
		}
	}
	return allocated, freed
}

// peak returns the most bytes of temporaries that are in use at once.
func (p *planner) peak() (most int) {
	lives, live := p.plan.lifetimes(), 0
	for i := range p.plan.Kernels {
		allocated, freed := p.liveChange(lives, i)
		most, live = max(most, live+allocated), live+allocated-freed
	}
	return most
}
