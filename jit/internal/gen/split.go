package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A splitReducer adds up the partial sums of a tile that is split among several items, as in
// split-K. Each warp writes its partial sums to the workspace. The last to finish adds them
// all, in a fixed order, and runs the epilogue. So no block waits for another, and the result
// is deterministic. The zero value is for kernels that never split, and emits no code.
type splitReducer struct {
	*tile.Kernel
	splits, scratch, counters ptx.Reg
	used                      ptx.Reg // of a tile's splits
}

// newSplitReducer uses the workspace from an offset on, for tiles of size accumulators.
func newSplitReducer(k *tile.Kernel, offset, tiles, splits, size int) splitReducer {
	if splits == 1 {
		tiles = 0
	}
	count := k.Int(splits).As(ptx.U32)
	return splitReducer{
		Kernel: k, splits: count, used: count,
		scratch:  k.Scratch(offset + 4*tiles*splits*size).Add(k.Long(offset)),
		counters: k.Counters(tiles * k.Threads / warpSize),
	}
}

// using returns the reducer for a tile of which only the first n splits take part.
func (r splitReducer) using(n ptx.Reg) splitReducer {
	r.used = n.As(ptx.U32)
	return r
}

// locate returns the tile of an item, and which of its splits the item is.
func (r splitReducer) locate(item ptx.Reg) (which, split ptx.Reg) {
	item = item.As(ptx.U32)
	if !r.splits.Valid() {
		return item, ptx.Reg{}
	}
	return item.Div(r.splits), item.Rem(r.splits).As(ptx.S32)
}

// reduce completes the sums, and runs then in the warp that finished last.
func (r splitReducer) reduce(which, split ptx.Reg, sums []ptx.Reg, then func()) {
	if !r.splits.Valid() {
		then()
		return
	}
	whole := r.Var(ptx.Pred, true)
	r.If(r.used.Gt(1), func() { whole.Set(r.accumulate(which, split, sums)) })
	r.If(whole, then)
}

// accumulate reports whether this warp finished last. If so, it leaves the totals in sums.
func (r splitReducer) accumulate(which, split ptx.Reg, sums []ptx.Reg) (last ptx.Reg) {
	const perAccess = maxAccess / 4
	tileBytes := 4 * len(sums) * r.Threads
	mine := r.scratch.Index(which.Mul(r.splits), tileBytes).Index(r.Thread(), maxAccess)
	each := func(split ptx.Reg, f func(ptx.Addr, []ptx.Reg)) {
		base := mine.Index(split, tileBytes)
		for i := 0; i < len(sums); i += perAccess {
			f(base.At(i*4*r.Threads).Coherent(), sums[i:i+perAccess])
		}
	}
	each(split, func(a ptx.Addr, v []ptx.Reg) { r.Store(a, v...) })
	r.Do(ptx.Fence)
	r.Do(ptx.SyncWarp)
	counter := r.counters.Index(which.MulAdd(r.Threads/warpSize, r.Warp()), 4)
	arrived, others := r.Var(ptx.S32, 0), r.used.Sub(1)
	r.When(r.Lane().Eq(0), func() { arrived.Assign(ptx.AtomicInc, counter.At(0), others) })
	last = r.Do(ptx.Shuffle, arrived, 0).Eq(others)
	r.If(last, func() {
		r.Do(ptx.Fence)
		for _, v := range sums {
			v.Set(0)
		}
		r.For(0, r.used, 1, func(split ptx.Reg) {
			each(split, func(a ptx.Addr, v []ptx.Reg) {
				for i, part := range r.LoadVector(v[0].Type(), perAccess, a) {
					v[i].Assign(ptx.Add, v[i], part)
				}
			})
		})
	})
	return last
}
