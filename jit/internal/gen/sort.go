package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

const maxRankedRow = 256 // the longest row in which each key is compared with every other

// sortRows emits a stable sort: by counting smaller keys if the rows are short, and
// otherwise by radix.
func sortRows(pk *plan.Kernel, t ptx.Target) ([]*tile.Launch, error) {
	if pk.Cols <= maxRankedRow {
		return single(rankKeys(pk, t))
	}
	return sortByRadix(pk, t)
}

// lowBits returns a mask of n bits, for n up to 32.
func lowBits(n int) int { return int(int32(uint32(1<<n - 1))) }

// rankKeys gives each key a thread, which counts the keys that come before it.
func rankKeys(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	const unroll = 4
	k := newKernel("sort", pk, t)
	k.Threads, k.Why = blockThreads, "a thread counts the keys that come before its own"
	thread := k.threadOfGrid()
	k.If(thread.Lt(k.extent(pk.Rows*pk.Cols)), func() {
		col := remainder(thread, pk.Cols)
		first, mine := thread.Sub(col), col.To(ptx.U32)
		row := k.slot(plan.SlotKeys).Index(first, wordBytes)
		key := k.Load(ptx.U32, row.Index(mine, wordBytes).At(0))
		own, rank := key.And(lowBits(pk.SortBits)), k.Var(ptx.U32, 0)
		k.For(k.Const(ptx.U32, 0), pk.Cols, unroll, func(start ptx.Reg) {
			for i := range unroll {
				at := start.Add(i)
				k.When(at.Lt(pk.Cols), func() {
					other := k.Load(ptx.U32, row.Index(start, wordBytes).At(i*wordBytes)).And(lowBits(pk.SortBits))
					before := other.Lt(own).Or(other.Eq(own).And(at.Lt(mine)))
					rank.Set(rank.Add(before.To(ptx.U32)))
				})
			}
		})
		to := first.Add(rank.To(k.index))
		k.Store(k.address(plan.SlotOrder, to), mine)
		k.Store(k.address(plan.SlotSortedKeys, to), key)
	})
	return k.Finish(ceilDiv(pk.Rows*pk.Cols, blockThreads))
}
