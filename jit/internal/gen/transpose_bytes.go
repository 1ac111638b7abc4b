package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// transposeBytes emits a plan.Transpose. A thread computes a few rows of a vector of columns, and
// writes each column with one store. Bytes are so narrow that this fits the registers, and that
// a warp's loads and stores both cover whole sectors. It needs no shared memory.
func transposeBytes(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	const (
		rows, lanes  = 8, 16 // of a thread
		across, down = 4, 8  // the threads of a warp
		warpsAcross  = 2
		width        = warpsAcross * across * lanes
		height       = blockThreads * rows * lanes / width
	)
	k := newKernel("transpose", pk, t)
	k.Threads, k.Resident = blockThreads, 2
	k.Why = fmt.Sprintf("a thread transposes %d×%d bytes in its registers", rows, lanes)

	tilesDown, tilesAcross := ceilDiv(pk.Rows, height), ceilDiv(pk.Cols, width)
	band, left := divMod(k.Block(0), k.Int(tilesAcross))
	batch, top := divMod(band, k.Int(tilesDown))
	y, x := divMod(k.Lane(), across)
	warpY, warpX := divMod(k.Warp(), warpsAcross)
	row := warpY.MulAdd(down, y).MulAdd(rows, top.Mul(height))
	col := warpX.MulAdd(across, x).MulAdd(lanes, left.Mul(width))
	lastRow, lastCol := k.Int(pk.Rows-rows), k.Int(pk.Cols-lanes)

	// A thread past an edge repeats another's work, so that its loads need no predicate.
	store, columns := pk.Stores[0], make([][]ptx.Reg, lanes)
	outer := k.point(plan.Col, lanes).at(plan.Batch, batch).at(plan.Col, col.Min(lastCol))
	outer.loadWarpTables(k.plan.Exprs)
	outer.hoist(1<<plan.Row, 0)
	for first := 0; first < rows; first += wordBytes { // packing early frees the registers
		var values [wordBytes][]ptx.Reg
		for i := range values {
			values[i] = outer.fork().at(plan.Row, row.Min(lastRow).Add(first+i)).all(store.Value)
		}
		for lane := range columns {
			low, high := k.Do(ptx.Permute, values[0][lane], values[1][lane], 0x40), k.Do(ptx.Permute, values[2][lane], values[3][lane], 0x40)
			columns[lane] = append(columns[lane], k.Do(ptx.Permute, low, high, 0x5410))
		}
	}
	k.If(row.Le(lastRow).And(col.Le(lastCol)), func() {
		for lane, column := range columns {
			p := k.point(plan.Row, 1).at(plan.Batch, batch).at(plan.Row, row).at(plan.Col, col.Add(lane))
			k.Store(p.locate(store.Slot, store.At, 0), column...)
		}
	})
	return k.Finish(pk.Batch * tilesDown * tilesAcross)
}
