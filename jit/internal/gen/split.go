package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// joiner returns the function that adds up a tile whose depth was split. Each
// warp leaves its sums in the workspace, and the last to do so adds those of all
// its peers, in order, and goes on. So no block waits, and the result does not
// depend on which came last.
func (m *multiplier) joiner(tiles int) func(at workItem, sum *tile.Frag, then func()) {
	if m.splits == 1 {
		return func(_ workItem, _ *tile.Frag, then func()) { then() }
	}
	const perAccess = maxAccess / 4
	warps, tileBytes := m.Threads/warpSize, m.M*m.N*4
	scratch, counters := m.Scratch(tiles*m.splits*tileBytes), m.Counters(tiles*warps)
	return func(at workItem, sum *tile.Frag, then func()) {
		splits := m.splitCount()
		mine := scratch.Index(at.tile.Mul(splits), tileBytes).Index(m.Thread(), maxAccess)
		values := slices.Concat(sum.V...)
		each := func(split ptx.Reg, f func(ptx.Addr, []ptx.Reg)) {
			base := mine.Index(split, tileBytes)
			for i := 0; i < len(values); i += perAccess {
				f(base.At(i*4*m.Threads).Coherent(), values[i:i+perAccess])
			}
		}
		each(at.split, func(a ptx.Addr, v []ptx.Reg) { m.Store(a, v...) })
		m.Do(ptx.Fence)
		m.Do(ptx.SyncWarp)
		counter := counters.Index(at.tile.MulAdd(warps, m.Thread().Shr(5)), 4)
		arrived, last := m.Var(ptx.S32, 0), splits.Sub(1)
		m.When(m.Lane().Eq(0), func() { arrived.Assign(ptx.AtomicInc, counter.At(0), last) })
		m.If(m.Do(ptx.Shuffle, arrived, 0).Eq(last), func() {
			m.Do(ptx.Fence)
			for _, v := range values {
				v.Set(0)
			}
			m.For(0, splits, 1, func(split ptx.Reg) {
				each(split, func(a ptx.Addr, v []ptx.Reg) {
					for i, part := range m.read(ir.F32, perAccess, a) {
						v[i].Assign(ptx.Add, v[i], part)
					}
				})
			})
			then()
		})
	}
}
