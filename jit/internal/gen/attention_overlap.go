package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// This file has the loops of kernels with a producer.

// overlaps reports whether a main loop can run overlappedLoop.
func overlaps(l tile.Mainloop) bool { return l.Async() && l.Roles == tile.Specialised }

// overlappedLoop is the forward loop for wgmma, where the softmax takes about as long as the
// two matmuls around it. A warpgroup starts this iteration's q·kᵀ and the previous one's p·v
// together, and computes the softmax while p·v runs.
func (a *attnKernel) overlappedLoop(s attnLoop, soft *attnSoftmax) {
	next := func(which int, iter ptx.Reg) tile.Shared {
		return a.stageRing.Next(a.otherWindows(s, iter)[which])[0]
	}
	probs := a.probs[0]
	a.ownRing.Hold(a.ownWindows(s), func(own []tile.Shared) {
		var scores *tile.Frag
		startScores := func(iter ptx.Reg) {
			k := next(attnKeys, iter)
			a.Compute(func() {
				a.mma.AwaitTurn()
				scores = a.mma.Mul(own[0], k)
			})
		}
		startSum := func(iter ptx.Reg) {
			v := next(attnValues, iter)
			a.Compute(func() {
				soft.rescale()
				a.mma.Add(soft.acc, probs, v.T())
			})
		}
		finish := func(pending int) {
			a.mma.Wait(pending)
			a.stageRing.Release()
		}

		a.If(s.from.Lt(s.to), func() {
			startScores(s.from)
			a.Compute(func() {
				a.mma.PassTurn()
				finish(0)
				soft.update(scores, s.from)
				probs.Set(scores)
			})
			a.For(s.from.Add(1), s.to, 1, func(iter ptx.Reg) {
				startScores(iter)
				startSum(iter.Sub(1))
				a.Compute(func() {
					a.mma.PassTurn()
					finish(1)
					soft.update(scores, iter)
					a.mma.WaitLast(0)
					a.stageRing.Release()
					probs.Set(scores)
				})
			})
			startSum(s.to.Sub(1))
			a.Compute(func() { finish(0) })
		})
	})
}

// producerLoop runs iterate over a range that is not empty, and keeps waiting off the consumers'
// path in two ways.
//
// There is seldom room for the next item's own rows. So consumers release them after the last
// scores, and the producer, which has to wait for that, copies the first stage before them.
//
// A wgmma with both operands in shared memory takes all its bandwidth, and a load then waits for
// hundreds of cycles. So the statistics are read one iteration ahead, during the last matmul.
func (a *attnKernel) producerLoop(s attnLoop) {
	var stats attnColumns
	nextStats := func(iter ptx.Reg) {
		next := a.statsRing.Next(s.stats(iter))[0]
		a.Compute(func() { a.preload(&stats, a.readColumns(s.item.row, next), len(s.own)) })
	}
	if s.stats != nil {
		nextStats(s.from)
	}
	var own []tile.Shared
	a.Compute(func() { own = a.ownRing.Next(a.ownWindows(s)...) })

	a.For(s.from, s.to, 1, func(iter ptx.Reg) {
		t, other, last := newAttnIter(iter), a.nextStage(s, iter), iter.Add(1).Eq(s.to)
		t.scored = func() {
			if a.apart {
				a.stageRing.Release()
			}
			a.When(last, a.ownRing.Release)
		}
		if s.stats != nil {
			t.stats = stats
			t.stats.tile = a.statsRing.Oldest(s.stats(iter))[0]
			t.idle = func() {
				a.statsRing.Release()
				a.If(last.Not(), func() { nextStats(iter.Add(1)) })
			}
		}
		a.Produce(func() {
			a.If(iter.Eq(s.from), func() { a.ownRing.Next(a.ownWindows(s)...) })
			t.idle()
		})
		a.Compute(func() { a.iterate(s, t, own, other) })
		a.stageRing.Release()
	})
}

// nextStage returns the two tiles of the other side in an iteration.
func (a *attnKernel) nextStage(s attnLoop, iter ptx.Reg) []tile.Shared {
	windows := a.otherWindows(s, iter)
	if !a.apart {
		return a.stageRing.Next(windows...)
	}
	tiles, summed := make([]tile.Shared, len(windows)), s.sums[0].other
	for _, n := range []int{1 - summed, summed} { // in the order of their release
		tiles[n] = a.stageRing.Next(windows[n])[0]
	}
	return tiles
}
