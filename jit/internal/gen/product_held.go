package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A shallow product whose first operand is computed spends most of its time on
// that. Where neighbours in the batch share the operand, as heads share keys, a
// block computes a tile of it once and holds it for all of them.

const (
	mostHeldDepth = 128
	mostUses      = 8
)

// usesOfOperand returns how many products of the batch use one held tile, or 1.
func (m *multiplier) usesOfOperand() int {
	p := m.plan.Products[0]
	if m.Unit != ptx.WGMMA || len(m.depths) > 1 || p.Depth > mostHeldDepth || m.n > m.N || m.down != plan.Row ||
		p.A.Matrix != nil || !direct(p.B, m.n, p.Depth) {
		return 1
	}
	n, steady := mostUses, p.A.Value.Steady(plan.Batch)
	for steady%n != 0 || m.batch%n != 0 {
		n--
	}
	return n
}

func (m *multiplier) holdOperand(uses int) (*tile.Launch, error) {
	p, down := m.plan.Products[0], ceilDiv(m.m, m.M)
	depth := max(powerOfTwo(p.Depth), 16)
	m.Why = fmt.Sprintf("%s on %s, %d rows of the first operand computed once for %d products", m.Unit, m.elem, m.M, uses)
	mma := m.NewMMA(m.Unit, m.elem, m.M, m.N, m.WarpsM, m.WarpsN)
	held := m.NewRing(2, m.StageBytes(tile.Shape{Elem: m.elem, Rows: m.M, Cols: depth}))
	swept := m.NewRing(4, m.StageBytes(tile.Shape{Elem: m.elem, Rows: m.N, Cols: depth}))
	a, b := m.operand(p.A, plan.Row, m.m, p.Depth), m.operand(p.B, plan.Col, m.n, p.Depth)
	finish, items := m.epilogue(), m.batch/uses*down
	count, tilesDown, zero := m.Int(items), m.Int(down), m.Const(ptx.S32, 0)
	work := func(item ptx.Reg) {
		group, block := divMod(item, tilesDown)
		first, row := group.Mul(uses), block.Mul(m.M)
		at := func(batch ptx.Reg) workItem { return workItem{batch: batch, row: row, col: zero} }
		held.Hold([]tile.Window{a(at(first)).Window(row, zero, m.M, depth)}, func(own []tile.Shared) {
			swept.Loop(first, first.Add(uses), tile.Step{
				Load: func(batch, _ ptx.Reg) []tile.Window {
					return []tile.Window{b(at(batch)).Window(zero, zero, m.N, depth)}
				},
				Use: func(batch, _ ptx.Reg, tiles []tile.Shared) {
					mma.AwaitBaton()
					sum := mma.Mul(own[0], tiles[0])
					mma.PassBaton()
					mma.Wait(0)
					finish(at(batch), sum)
				},
			})
		})
	}
	m.Run(func() { mma.Relay(func() { m.For(m.Block(0), count, m.Blocks(0), work) }) })
	return m.Finish(min(items, m.Target().SMs))
}
