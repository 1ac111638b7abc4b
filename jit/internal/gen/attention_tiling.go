package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// An attnTiling is the size of a block's work. Its warps divide the rows that it owns.
type attnTiling struct {
	warps, rows int
	step        int // rows of the other side in one iteration

	// A streamed kernel holds no rows in shared memory. It reads both sides in
	// slices of this many columns, so it fits any card at any head size. Sums
	// need only one side, and take slices twice as wide.
	slice int
	held  bool // whether it holds its own rows all the same, and streams only the other side

	// apart gives each matrix of the other side a stage of its own. The one that only the scores
	// read is then released early, which leaves more time to fill stages if there is room for few.
	apart bool

	tile.Mainloop
	stages             int
	parts, partColumns int // into which the columns of the sums are divided
}

// attnMaxColumns is the width of the widest sum that a block keeps in registers.
const attnMaxColumns = 256

// attnThinSlice marks the tiling of last resort, which needs the fewest registers.
const attnThinSlice = 16

func (t attnTiling) streamed() bool { return t.slice > 0 }

// sumSlice returns the columns that a streamed kernel's sums take at a time.
func (t attnTiling) sumSlice() int {
	if t.held {
		return t.slice
	}
	return 2 * t.slice
}

// attnTilings lists tilings from the most to the least efficient.
func attnTilings(unit ptx.Unit) []attnTiling {
	streamed := []attnTiling{
		{warps: 4, rows: 64, step: 64, slice: 32}, {warps: 4, rows: 64, step: 32, slice: 32}, {warps: 4, rows: 64, step: 32, slice: attnThinSlice},
	}
	switch unit {
	case ptx.FMA: // holding fp32 rows would leave room for too few warps
		return streamed
	case ptx.WGMMA:
		return []attnTiling{
			{warps: 8, rows: 128, step: 128}, {warps: 8, rows: 128, step: 128, apart: true},
			{warps: 8, rows: 128, step: 64}, {warps: 8, rows: 128, step: 64, apart: true}, {warps: 8, rows: 128, step: 32},
			{warps: 8, rows: 128, step: 64, slice: 128, held: true}, {warps: 8, rows: 128, step: 64, slice: 128}, {warps: 8, rows: 128, step: 32, slice: 128},
		}
	}
	return append([]attnTiling{
		{warps: 4, rows: 128, step: 64}, {warps: 8, rows: 128, step: 64}, {warps: 8, rows: 128, step: 32},
		{warps: 4, rows: 64, step: 64}, {warps: 4, rows: 64, step: 32}, {warps: 4, rows: 64, step: 16},
	}, append(streamed, attnTiling{warps: 4, rows: 64, step: 16, slice: attnThinSlice})...)
}

// attnNeeds counts the tiles that a kernel keeps live at once. Each tile of scores comes from
// one matrix that the block owns.
type attnNeeds struct {
	scores     int
	sums       []int // the matrix of the other side that each multiplies by
	stats      bool  // whether each iteration also reads the statistics of its queries
	overlapped bool  // whether the two matrices of the other side take a stage each
}

// width returns the columns of a side's n-th matrix, padded.
func (s attnShape) width(n int) int {
	return ceilDiv([]int{attnKeys: s.dim, attnValues: s.valueDim}[n], 32) * 32
}

// columns returns the width of a block's sum over the n-th matrix.
func (a *attnKernel) columns(n int) int { return min(a.width(n), a.partColumns) }

func (a *attnKernel) sumColumns(n attnNeeds) (total int) {
	for _, matrix := range n.sums {
		total += a.columns(matrix)
	}
	return total
}

// aligned reports whether the rows of all heads start at multiples of 16 bytes.
func (s attnShape) aligned() bool { return (s.dim|s.valueDim)*s.elem.Size()%16 == 0 }

func (s attnShape) mainloop(t ptx.Target) tile.Mainloop {
	if !s.aligned() { // which the TMA cannot copy
		return tile.WarpMainloop(t, s.elem)
	}
	return tile.FastestMainloop(t, s.elem)
}

// attnStart starts a kernel with the first of the tilings that fits the target's
// registers and shared memory. items gives the number of blocks' worth of work.
func attnStart(name string, s attnShape, t ptx.Target, loop tile.Mainloop, tilings []attnTiling, n attnNeeds, items func(attnTiling) int) (*attnKernel, error) {
	widest := max(s.width(n.sums[0]), s.width(n.sums[len(n.sums)-1]))
	parts := ceilDiv(widest, attnMaxColumns)
	for _, tl := range tilings {
		if !tl.suits(s, n, parts) {
			continue
		}
		tl.Mainloop, tl.parts, tl.partColumns = loop, parts, ceilDiv(widest, parts*tile.StagedCols)*tile.StagedCols
		n.overlapped = n.overlapped && !tl.streamed()
		maxStages, minStages := 2, 2
		switch {
		case n.overlapped:
			maxStages, minStages = 4, 4
		case tl.apart:
			maxStages, minStages = 4, 3
		case loop.Roles == tile.Specialised && tl.streamed():
			maxStages = 6
		case loop.Roles == tile.Specialised:
			maxStages, minStages = 4, 3
		}
		for tl.stages = maxStages; tl.stages >= minStages; tl.stages-- {
			a := &attnKernel{Kernel: tile.NewKernel(name, t), attnShape: s, attnTiling: tl}
			if stage := a.reserve(n, items(tl)); a.Fits() && a.fitsRegisters(n, stage) {
				return a, nil
			}
		}
	}
	return nil, fmt.Errorf("gen: no tiling of %s with heads of %d fits %d bytes of shared memory", name, s.dim, t.SharedPerBlock)
}

// suits reports whether the tiling's loop can express a kernel, whatever the room that it takes.
func (t attnTiling) suits(s attnShape, n attnNeeds, parts int) bool {
	switch {
	case s.pageSize%t.step != 0:
		return false
	case t.held:
		return s.width(attnKeys)%t.slice == 0 && s.width(n.scores-1)%t.slice == 0
	case t.apart:
		return parts == 1 && len(n.sums) == 1 && !n.overlapped
	}
	return parts == 1 || t.streamed()
}

// reserve lays out shared memory, and returns the size of a stage.
func (a *attnKernel) reserve(n attnNeeds, items int) (stage int) {
	a.LeanProducer = true
	a.mma = a.NewMMA(a.Mainloop, a.rows, a.step, a.warps, 1)
	if a.slice == attnThinSlice {
		a.mma.Unroll = 128
	} else if a.elem == ptx.F32 { // its stages take the most registers
		a.mma.Unroll = 512
	}
	size := func(rows, cols int) int { return a.StageBytes(a.elem, rows, cols) }
	how := "held in shared memory"
	own, keys, values := 0, size(a.step, a.width(attnKeys)), size(a.step, a.width(attnValues))
	for matrix := range n.scores {
		own += size(a.rows, a.width(matrix))
	}
	switch {
	case a.held:
		a.ownRing, stage = a.NewRing(1, own), size(a.step, a.slice)
	case a.streamed():
		how = "streamed"
		stage = max(size(a.rows, a.slice)+size(a.step, a.slice), size(a.step, a.sumSlice()))
	case a.Roles == tile.Specialised && own <= 32<<10: // with room for the next item's
		a.ownRing, stage = a.NewRing(2, own), keys+values
	default:
		a.ownRing, stage = a.NewRing(1, own), keys+values
	}
	if n.overlapped || a.apart {
		stage = max(keys, values)
	}
	if stats := a.StageBytes(ptx.F32, attnStatRows, a.step); n.stats && a.Roles == tile.Specialised && !a.streamed() {
		a.statsRing = a.NewRing(a.stages-1, stats)
	} else if n.stats {
		stage += stats
	}
	a.stageRing = a.NewRing(a.stages, stage)
	a.probs[0] = a.mma.NewChained(a.rows, a.step)
	a.probs[1] = a.probs[0]
	if a.Async() { // the first is still being read when the second is written
		a.probs[1] = a.mma.NewChained(a.rows, a.step)
	}
	a.queue = a.NewQueue(items)
	a.Why = fmt.Sprintf("%s; a block has %d rows, %s, and loops over the other side %d rows at a time; %d warps, %d stages",
		a.Mainloop, a.rows, how, a.step, a.warps, a.stages)
	if a.parts > 1 {
		a.Why += fmt.Sprintf("; %d blocks divide the columns of a head", a.parts)
	}
	if a.pageSize > 0 {
		a.Why += "; pages are read in place"
	}
	return stage
}

// fitsRegisters reports whether the tiles leave a thread enough registers for
// operands, addresses and softmax.
func (a *attnKernel) fitsRegisters(n attnNeeds, stage int) bool {
	tiles := a.rows * (n.scores*a.step + a.sumColumns(n)) / a.Threads
	if a.Roles == tile.Specialised {
		if n.overlapped || a.softCap > 0 {
			tiles += a.rows * a.step / 2 / a.Threads // weights and scores are live together
		}
		return tiles <= 192 && (len(n.sums) < 2 || a.step <= 64) // each column has statistics, too
	}
	words := stage / 4 / a.Threads // of the next stage, which may wait in registers
	switch {
	case !a.aligned() && a.Unit == ptx.FMA: // with an unrolled matmul too, even small heads spill
		return a.slice == attnThinSlice
	case !a.aligned() && a.Unit == ptx.M16N8K16 && a.sumColumns(n) > 224: // the sums alone take half the registers
		return a.slice == attnThinSlice && a.step == 16
	case a.parts > 1 && a.Copy == tile.ViaRegisters: // a whole head of 256 leaves not one register spare
		return a.slice == attnThinSlice
	case !a.aligned():
		tiles += 2 * words // in narrow pieces, each with its mask
	case a.Copy == tile.ViaRegisters:
		tiles += words
	}
	if a.parts > 1 {
		tiles += 4 // for where the part starts
	}
	if a.Unit == ptx.FMA {
		tiles += 16 // its operands are fp32, and a thread has four rows to keep track of
	} else if a.step == 16 || a.streamed() && a.step == 32 && a.aligned() {
		tiles -= 12 // few operands are live at once
	}
	return tiles <= 160 || a.slice == attnThinSlice
}
