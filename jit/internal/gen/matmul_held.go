package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A matmul with a small K and a computed first operand spends most of its time computing that
// operand. If consecutive matmuls of the batch share it, as query heads share keys, a block
// computes a tile of it once and holds it in shared memory for all of them.

const (
	maxHeldK = 128
	maxUses  = 8
)

// usesOfOperand returns how many matmuls of the batch use one held tile, or 1.
func (m *matmulKernel) usesOfOperand() int {
	p := m.plan.MatMuls[0]
	if m.Roles != tile.Specialised || len(m.kSizes) > 1 || m.elem == tile.Int8x4 || p.K > maxHeldK || m.n > m.N || m.down != plan.Row ||
		p.A.Matrix != nil || m.gathers || !direct(p.B) {
		return 1
	}
	n, steady := maxUses, p.A.Value.ConstantRun(plan.Batch)
	for steady%n != 0 || m.batch%n != 0 {
		n--
	}
	return n
}

func (m *matmulKernel) holdOperand(uses int) (*tile.Launch, error) {
	p, down := m.plan.MatMuls[0], ceilDiv(m.m, m.M)
	kSize := max(powerOfTwo(p.K), 16)
	m.Why = fmt.Sprintf("%s; each %d rows of the first operand are computed once for %d matmuls", m.Mainloop, m.M, uses)
	mma := m.NewMMA(m.Mainloop, m.M, m.N, m.WarpsM, m.WarpsN)
	held := m.NewRing(2, m.StageBytes(m.elem, m.M, kSize))
	swept := m.NewRing(4, m.StageBytes(m.elem, m.N, kSize))
	a, b := m.operand(p.A), m.operand(p.B)
	finish, items := m.epilogue(), m.batch/uses*down
	count, tilesDown, zero := m.Int(items), m.Int(down), m.Const(ptx.S32, 0)
	work := func(item ptx.Reg) {
		group, block := divMod(item, tilesDown)
		first, row := group.Mul(uses), block.Mul(m.M)
		at := func(batch ptx.Reg) workItem { return workItem{batch: batch, row: row, col: zero} }
		held.Hold([]tile.Window{a(at(first)).Window(row, zero, m.M, kSize)}, func(own []tile.Shared) {
			swept.Loop(first, first.Add(uses), tile.Step{
				Load: func(batch, _ ptx.Reg) []tile.Window {
					return []tile.Window{b(at(batch)).Window(zero, zero, m.N, kSize)}
				},
				Use: func(batch, _ ptx.Reg, tiles []tile.Shared) {
					mma.AwaitTurn()
					sum := mma.Mul(own[0], tiles[0])
					mma.PassTurn()
					mma.Wait(0)
					finish(at(batch), sum)
				},
			})
		})
	}
	m.Run(func() { mma.PingPong(func() { m.For(m.Block(0), count, m.Blocks(0), work) }) })
	return m.Finish(min(items, m.Target().SMs))
}
