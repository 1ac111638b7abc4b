package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// Tensor cores idle while a tile is stored. A block with more tiles to come therefore defers
// its epilogue, and runs it in pieces between the first stages of the next tile. An epilogue
// that loads whole tiles gains nothing from this, since each piece would wait for memory
// longer than a stage takes.

func (m *matmulKernel) canDeferEpilogue() bool {
	inPieces := m.staged() && m.plan.Sum.Bytes() == 2 && !m.wholeRows && m.splits == 1 && m.WarpsN == 1 && m.N%tile.StagedCols == 0
	fitsRegisters := !m.viaRegisters && (!m.gathers || m.N <= 128) && !m.heavyEpilogue && !m.usesRandom
	enoughStages := ceilDiv(m.kSizes[0], m.K) > m.N/tile.StagedCols
	return inPieces && fitsRegisters && enoughStages
}

// loopDeferred is a block's loop over its items, with each epilogue deferred to the next item.
func (m *matmulKernel) loopDeferred(loop *tile.MatMul, count ptx.Reg, locate func(ptx.Reg) workItem, terms func(workItem) []tile.Term, finish func(workItem, *tile.Frag)) {
	var deferred *tile.Deferred
	m.Compute(func() { deferred = loop.NewDeferred(memoryTypes[m.plan.Sum]) })
	waiting, last := m.Var(ptx.Pred, false), workItem{row: m.Var(ptx.S32, 0), col: m.Var(ptx.S32, 0)}
	if m.batch > 1 {
		last.batch = m.Var(ptx.S32, 0)
	}
	var pieces []func()
	for col := 0; col < m.N; col += tile.StagedCols {
		pieces = append(pieces, func() {
			at := last
			at.col = last.col.Add(col)
			m.If(waiting, func() { finish(at, deferred.Cols(col, tile.StagedCols)) })
		})
	}
	m.For(m.Block(0), count, m.Blocks(0), func(item ptx.Reg) {
		at := locate(item)
		all := terms(at)
		all[0].Overlapped = pieces
		loop.Tile(at.row, at.col, all, func(sum *tile.Frag) {
			deferred.Set(sum)
			waiting.Set(true)
			last.row.Set(at.row)
			last.col.Set(at.col)
			if m.batch > 1 {
				last.batch.Set(at.batch)
			}
		})
	})
	m.Compute(func() { finish(last, deferred.Cols(0, m.N)) })
}
