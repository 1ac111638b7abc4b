package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// scatter gives each element of the destination one owner thread, which scans the indices in order and
// applies those that it owns. That needs no atomics, so it is deterministic. To fill the GPU, targets
// are divided among several owners by their low bits. Every owner scans all indices, so the planner
// uses scatterSorted when there are many.
func scatter(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	if pk.Scatter.ByIndex(pk.Rows, pk.Cols) {
		return scatterByIndex(pk, t)
	}
	k, s := newKernel("scatter", pk, t), pk.Scatter
	k.Threads = blockThreads
	lanes := k.scatterLanes()
	across := pk.Cols / lanes
	owners := powerOfTwo(min(ceilDiv(t.SMs*t.ThreadsPerSM, pk.Rows*across), s.Extent, s.K))
	k.Why = fmt.Sprintf("the indices are scanned in order by %s for each column", threads(owners))

	thread := k.threadOfGrid()
	line, ownerCount := quotient(thread, across), k.extent(owners)
	row, owner := line.Div(ownerCount), line.Rem(ownerCount)
	col := remainder(thread, across).Mul(lanes)
	k.If(row.Lt(k.extent(pk.Rows)), func() {
		outer := k.point(plan.Col, lanes).at(plan.Row, row).at(plan.Col, col)
		outer.hoist(1<<plan.K, 0)
		k.For(0, k.extent(s.K), 1, func(kIndex ptx.Reg) {
			p := outer.fork().at(plan.K, kIndex)
			target := p.value(s.Target, 0).As(ptx.U32).To(k.index)
			k.If(target.And(ownerCount.Sub(1)).Eq(owner), func() {
				dtype, at := pk.Slots[s.Slot].DType, k.scatterAddress(row, target, col)
				values := p.all(s.Value)
				if s.Add {
					for lane, old := range k.read(dtype, lanes, at) {
						values[lane] = old.Add(values[lane])
					}
				}
				k.write(dtype, at, values)
			})
		})
	})
	return k.Finish(ceilDiv(pk.Rows*owners*across, blockThreads))
}

// scatterByIndex gives each warp a piece of the row that one index writes. The warp does nothing if
// a later index is equal. Each element is thus written once, and by the thread that may have read it.
func scatterByIndex(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	k, s := newKernel("scatter", pk, t), pk.Scatter
	k.Threads = blockThreads
	lanes, vectors := k.scatterLanes(), 1
	for vectors < 4 && len(pk.Exprs) <= smallCode && pk.Rows*s.K*pk.Cols/(2*vectors*lanes) >= t.SMs*t.ThreadsPerSM && 2*vectors*warpSize*lanes <= pk.Cols {
		vectors *= 2
	}
	span := vectors * warpSize * lanes
	pieces := ceilDiv(pk.Cols, span)
	k.Why = fmt.Sprintf("a warp writes %d elements for one index, unless a later index is equal", min(span, pk.Cols))

	// A warp past the end repeats the last row's search, so that the vote stays out of divergent code.
	warp, count, lane := quotient(k.threadOfGrid(), warpSize), k.extent(s.K), k.Lane().To(k.index)
	line, rows := quotient(warp, pieces), k.extent(pk.Rows)
	row, own := line.Div(count), line.Rem(count)
	inRow := k.point(plan.Col, lanes).at(plan.Row, row.Min(rows.Sub(1)))
	targetOf := func(index ptx.Reg) ptx.Reg { return inRow.fork().at(plan.K, index).value(s.Target, 0) }
	outer := inRow.fork().at(plan.K, own)
	target, replaced := outer.value(s.Target, 0), k.Var(ptx.U32, 0)
	k.For(0, count, warpSize, func(first ptx.Reg) {
		other := first.Add(lane).Min(count.Sub(1))
		replaced.Set(other.Gt(own).And(targetOf(other).Eq(target)).Select(k.Const(ptx.U32, 1), replaced))
	})
	k.If(row.Lt(rows).And(k.Do(ptx.VoteAll, replaced.Eq(0))), func() {
		outer.hoist(1<<plan.Col, 0)
		points := outer.vectors(remainder(warp, pieces).MulAdd(span, lane.Mul(lanes)), k.extent(pk.Cols), vectors, warpSize*lanes)
		values := make([][]ptx.Reg, vectors)
		for i, p := range points {
			k.When(p.inside, func() { values[i] = p.all(s.Value) })
		}
		for i, p := range points {
			k.When(p.inside, func() {
				k.write(pk.Slots[s.Slot].DType, k.scatterAddress(row, target.As(ptx.U32).To(k.index), p.vars[plan.Col]), values[i])
			})
		}
	})
	return k.Finish(ceilDiv(pk.Rows*s.K*pieces*warpSize, blockThreads))
}

// scatterLanes returns how many consecutive columns a thread takes. They all have the same target.
func (k *kernel) scatterLanes() int {
	return k.point(plan.Col, k.vector(k.plan.Cols)).sharedBy(k.plan.Scatter.Target)
}

func (k *kernel) scatterAddress(row, target, col ptx.Reg) ptx.Addr {
	s := k.plan.Scatter
	line := row.MulAdd(k.extent(s.Extent), target.To(k.index))
	return k.address(s.Slot, line.MulAdd(k.plan.Cols, col))
}
