package gen

import (
	"github.com/heddle-ml/heddle/internal/ptxops"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// A step of decoding is a chain of short kernels, each of which would spend much of its time on
// the latency of its first loads. Where launches are dependent, a kernel therefore loads its
// weights into registers while it waits for the launch before. Prefetching them into the L2 cache
// instead gains nothing.

// enterAfter enters a kernel from newEarlyKernel that has used no slot yet, after load if that
// reads only constants.
func (k *kernel) enterAfter(load func()) {
	k.EnterAfter(func() (slots []int) {
		load()
		for slot := range k.plan.Copies * len(k.used) {
			if k.used[slot%len(k.used)] {
				slots = append(slots, slot)
			}
		}
		return slots
	})
}

// immediately takes the place of enterAfter in a kernel that has been entered.
func immediately(load func()) { load() }

// enterHolding is enterAfter with some loads at each point of a strip. Their 16-bit floats wait in
// pairs, as they came.
func (k *kernel) enterHolding(s strip, loads []*plan.Expr) {
	k.enterAfter(func() { s.load(loads) })
	for _, p := range s {
		for _, e := range loads {
			if t := memoryTypes[e.DType]; t.Size() == 2 && p.sharedBy(e) == 1 && p.accessWidth(e.Index, 1) > 1 {
				k.When(p.inside, func() { p.bind(e, 0, k.Unpack(t, k.Pack(t, p.all(e)...)...)...) })
			}
		}
	}
}

// launchesOverlap reports whether a kernel can start before the one before it has ended.
func launchesOverlap(t ptx.Target) bool { return t.Has(ptxops.AwaitGrids, 0) }
