package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// epilogue returns the function that evaluates the kernel's stores on a tile of
// sums.
func (m *multiplier) epilogue() func(workItem, *tile.Frag) {
	var sum *plan.Expr
	readsTile := false
	for _, s := range m.plan.Stores {
		for _, e := range plan.Reachable(s.Value) {
			readsTile = readsTile || e.Op == plan.OpLoad && e.Uses.Has(plan.Row) && e.Uses.Has(plan.Col)
			if e.Op == plan.OpProduct {
				sum = e
			}
		}
	}
	lanes := m.vector(m.n)
	if m.across != plan.Col {
		lanes = 1
	}
	pointOf := func(at workItem, row, col ptx.Reg, values []ptx.Reg) guarded {
		row, col = row.Add(at.row), col.Add(at.col)
		p := m.pointAt(at, m.across, len(values)).at(m.down, row).at(m.across, col)
		p.bind(sum, 0, values...)
		return guarded{p, row.Lt(m.rows).And(col.Lt(m.cols))}
	}

	only := m.plan.Stores[0]
	if dtype := m.plan.Slots[only.Slot].DType; len(m.plan.Stores) == 1 && !readsTile && lanes == 8 && dtype.Bytes() == 2 {
		// One 16-bit result is computed where the sums lie, and leaves as a whole tile.
		out := m.Matrix(tile.Place{Slot: only.Slot}, memoryTypes[dtype],
			tile.Axis{Size: m.m, Stride: m.n}, tile.Axis{Size: m.n, Stride: 1}, m.batchAxis()...)
		return func(at workItem, f *tile.Frag) {
			result := *f
			result.V = make([][]ptx.Reg, len(f.V))
			for i, row := range f.V {
				for j := 0; j < len(row); j += 2 {
					p := pointOf(at, f.Row.Add(f.RowAt[i]), f.Col.Add(f.ColAt[j]), row[j:j+2])
					m.When(p.inside, func() { result.V[i] = append(result.V[i], p.all(only.Value)...) })
				}
			}
			if at.batch.Valid() {
				out = out.Batch(at.batch)
			}
			result.Store(out, at.row, at.col)
		}
	}
	return func(at workItem, f *tile.Frag) {
		var points strip
		f.Each(lanes, func(row, col ptx.Reg, values []ptx.Reg) { points = append(points, pointOf(at, row, col, values)) })
		const together = 4 // vectors whose loads are in flight at once
		for some := range slices.Chunk(points, together) {
			some.store()
		}
	}
}

func (m *multiplier) batchAxis() []tile.Axis {
	if m.batch == 1 {
		return nil
	}
	return []tile.Axis{{Size: m.batch, Stride: m.m * m.n}}
}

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
