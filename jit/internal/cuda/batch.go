package cuda

import (
	"math"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A batch is a range of a program's steps that is submitted to the card at once.
type batch struct {
	first, end int
	graph      graph // nil until the program's second run
}

// A display's watchdog allows a batch two seconds. Batches are cut at a quarter of that,
// estimated with rates that a multiprocessor of the slowest card exceeds.
const (
	maxBatchSeconds = 0.5
	flopsPerSM      = 50e9
	elementsPerSM   = 0.5e9
)

// A batcher groups steps into batches. There is only one, unless there is a watchdog or a
// transfer.
type batcher struct {
	target   ptx.Target
	watchdog bool

	batches []batch
	steps   int
	seconds float64 // of the last batch
	cut     bool    // whether the next step must start a batch
}

// add appends a launch that does at most the work of k, and returns its steps. There are
// several if the launch would be too long even for a batch of its own.
func (b *batcher) add(k *plan.Kernel, l *tile.Launch) []*tile.Launch {
	seconds, parts := secondsOnOneSM(k)/float64(b.target.SMs), []*tile.Launch{l}
	if b.watchdog {
		parts = l.Parts(int(math.Ceil(seconds / maxBatchSeconds)))
	}
	for range parts {
		b.step(seconds / float64(len(parts)))
	}
	return parts
}

func (b *batcher) step(seconds float64) {
	if b.steps == 0 || b.cut || b.watchdog && b.seconds+seconds > maxBatchSeconds {
		b.batches, b.seconds, b.cut = append(b.batches, batch{first: b.steps}), 0, false
	}
	b.steps, b.seconds = b.steps+1, b.seconds+seconds
	b.batches[len(b.batches)-1].end = b.steps
}

func secondsOnOneSM(k *plan.Kernel) float64 {
	product := func(factors ...int) float64 {
		p := 1.0
		for _, f := range factors {
			p *= float64(max(f, 1))
		}
		return p
	}
	if a := k.Attention; a != nil {
		const matmuls = 7 // of the gradient, which recomputes the scores twice
		return matmuls * product(2, a.Batch, a.Heads, a.Queries, a.Keys, max(a.Dim, a.ValueDim)) / flopsPerSM
	}
	points := product(k.Copies, k.Batch, k.Rows, k.Cols)
	if k.Scatter != nil {
		points *= float64(k.Scatter.K)
	}
	seconds := points * float64(len(k.Slots)) / elementsPerSM
	for _, p := range k.MatMuls {
		seconds += 2 * points * float64(p.K) / flopsPerSM
		seconds += product(k.Batch, k.Rows+k.Cols, p.K) / elementsPerSM
	}
	return seconds
}
