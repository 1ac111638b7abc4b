package gen

import (
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A matmulShape is what the choice of a tiling depends on.
type matmulShape struct {
	batch, m, n   int
	kSizes        []int
	concurrent    int  // matmuls that run at once, this one included
	viaRegisters  bool // some operand passes through registers
	gathers       bool // or else some operand is copied from computed addresses
	transposed    bool // neither operand of some matmul is contiguous along K
	heavyOperand  bool // an operand is computed from three or more arrays, whose elements all wait in registers
	wholeRows     bool // the epilogue reduces rows, which must lie in one warp
	scaled        bool // sums are multiplied by factors, which wait in registers
	heavyEpilogue bool // the epilogue needs many registers
	usesRandom    bool // the epilogue uses random numbers, which ptxas computes early and keeps in registers
}

// A tiling is a tile.Tiling with a split of K.
type tiling struct {
	tile.Tiling
	splits int // items that share K of a tile
}

// tiny reports whether each matmul of a batch is a single stage of a single tile, with
// a light epilogue. Only then do several blocks with producers fit a multiprocessor, and gain.
func (s matmulShape) tiny(size tileSize) bool {
	return s.m <= size.m && s.n <= size.n && slices.Max(s.kSizes) <= size.k && !s.viaRegisters && !s.gathers && !s.heavyEpilogue && !s.wholeRows
}

// chooseTiling returns the tiling with the fewest estimated cycles, and why.
func chooseTiling(s matmulShape, loop tile.Mainloop, t ptx.Target) (best tiling, why string) {
	least := math.Inf(1)
	for _, size := range tuningOf(loop).sizes {
		if loop.Roles == tile.Specialised && size.resident > 1 && !s.tiny(size) {
			continue
		}
		if s.wholeRows {
			size.n, size.warpsM, size.warpsN = max(powerOfTwo(s.n), 32), size.m/16, 1
		}
		heavyOperand := s.heavyOperand && loop.Roles == tile.Uniform
		if heavyOperand {
			size.k = min(size.k, 32)
		}
		if s.wholeRows || heavyOperand || s.heavyEpilogue && s.viaRegisters { // at most 8 warps, so that a thread can have 255 registers
			size.resident = min(size.resident, max(8/(size.warpsM*size.warpsN), 1))
		}
		c, ok := fit(size, loop, s.viaRegisters, t)
		if !ok {
			continue
		}
		// One block adds up all the splits of a tile, so only a very long K gains from many.
		const fewSplits, manySteps = 32, 64
		steps := ceilDiv(s.kSizes[0], c.K)
		limit := min(steps, max(fewSplits, min(steps/manySteps, t.SMs)))
		if s.concurrent > 1 { // the other matmuls fill their part of the card
			limit = min(limit, max(t.SMs/s.concurrent/c.tiles(s), 1))
		}
		for c.splits = 1; c.splits <= limit; c.splits++ {
			if cycles := c.cycles(s, t); cycles < least && !c.spills(s) {
				best, least = c, cycles
			}
		}
	}
	why = best.String()
	if best.splits > 1 {
		why += fmt.Sprintf(", split-K by %d to fill %d multiprocessors", best.splits, t.SMs)
	}
	if s.gathers {
		why += "; an operand is gathered with cp.async"
	}
	if s.viaRegisters {
		why += "; an operand is computed or not aligned to 16 bytes, and passes through registers"
	}
	return best, why
}

// fit gives a tile as many stages as the target's shared memory holds.
func fit(size tileSize, loop tile.Mainloop, viaRegisters bool, t ptx.Target) (tiling, bool) {
	c := tiling{Tiling: tile.Tiling{
		Mainloop: loop, M: size.m, N: size.n, K: size.k,
		WarpsM: size.warpsM, WarpsN: size.warpsN, Stages: tuningOf(loop).stages, BlocksPerSM: size.resident,
	}}
	switch {
	case c.Roles == tile.Uniform && (viaRegisters || c.Copy == tile.ViaRegisters):
		c.Stages = 2
	case c.Roles == tile.Specialised && viaRegisters && c.N > 128:
		return c, false // the producer needs the registers
	case c.Roles == tile.Specialised && c.N < 64:
		c.Stages = 4 // which leaves room for a block of the next launch
	}
	ok := c.Fit(t)
	return c, ok
}

// spills reports whether the tiling would spill registers. A thread with 128 accumulators has
// few left, and none if it also holds the next stage.
func (c tiling) spills(s matmulShape) bool {
	sums := c.M * c.N / (c.WarpsM * c.WarpsN * warpSize)
	prefetches := c.OnCUDACores() || s.viaRegisters || c.Copy == tile.ViaRegisters
	switch {
	case c.Roles == tile.Specialised:
		return sums > 64 && (s.usesRandom || s.gathers && s.heavyEpilogue)
	case c.TF32() && s.transposed && sums >= 128 && c.K > 16: // both operands are read an element at a time
		return true
	case c.OnCUDACores() && s.heavyEpilogue && s.viaRegisters && !s.wholeRows:
		return sums > 32
	}
	return sums >= 128 && (c.splits > 1 || s.usesRandom || s.gathers || prefetches && (s.heavyEpilogue || s.viaRegisters))
}

// cycles estimates the time of the multiprocessor with the most items.
func (c tiling) cycles(s matmulShape, t ptx.Target) float64 {
	const (
		exposed    = 0.25 // the share of the shorter of copying and multiplying that is not overlapped
		itemStart  = 1000 // cycles to fill the pipeline and drain it
		splitStart = 2000 // cycles for a split K's two fences and counter
		splitEach  = 300  // cycles to write and read each partial sum
	)
	u := tuningOf(c.Mainloop)
	kSize := 0
	for _, d := range s.kSizes {
		kSize += ceilDiv(ceilDiv(d, c.K), c.splits) * min(c.K, powerOfTwo(d))
	}
	multiply, load := float64(c.M*c.N*kSize)/u.fmaRate, float64((c.M+c.N)*kSize*c.Elem.Size())/u.loadRate
	item := max(multiply, load) + exposed*min(multiply, load) + itemStart/float64(c.BlocksPerSM) + float64(c.M*c.N*c.Elem.Size())/u.loadRate
	if c.splits > 1 {
		item += splitStart + float64(c.splits*splitEach) + float64((c.splits+1)*c.M*c.N*4)/u.loadRate
	}
	return item * float64(ceilDiv(c.tiles(s)*c.splits, t.SMs))
}

func (c tiling) tiles(s matmulShape) int { return s.batch * ceilDiv(s.m, c.M) * ceilDiv(s.n, c.N) }
