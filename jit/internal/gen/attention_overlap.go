package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// overlaps reports whether a main loop can run overlappedLoop.
func overlaps(l tile.Mainloop) bool { return l.Async() && l.Roles == tile.Specialised }

// overlappedLoop is the forward loop for wgmma, where the softmax takes about as long as the
// two matmuls around it. A warpgroup starts this iteration's q·kᵀ and the previous one's p·v
// together, and computes the softmax while p·v runs.
func (a *attnKernel) overlappedLoop(s attnLoop, soft *attnSoftmax) {
	next := func(which int, iter ptx.Reg) tile.Shared {
		other, row := s.other(iter)
		return a.stageRing.Next(a.whole(other[:], which, row, a.step))[0]
	}
	probs := a.probs[0]
	a.ownRing.Hold([]tile.Window{a.whole(s.own, attnKeys, s.item.row, a.rows)}, func(own []tile.Shared) {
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
