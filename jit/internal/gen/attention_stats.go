package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// attnStats is the layout of the backward pass's workspace. It has each query's statistics (lse,
// delta and range of keys) in the form that the kernels for dk and dv read:
//
//	stats  [batch, heads, attnStatRows, blocks·attnStatBlock]  32-bit words
//	spans  [batch, blocks, 2]                                  the keys that a block of queries sees
type attnStats struct{ blocks, spansAt, bytes int }

const (
	attnStatShift = iota
	attnStatMinusDelta
	attnStatLo
	attnStatHi
	attnStatRows
)

// attnStatBlock is the number of queries that share a span.
const attnStatBlock = 64

func (s attnShape) stats() attnStats {
	n := attnStats{blocks: ceilDiv(s.queries, attnStatBlock)}
	n.spansAt = 4 * s.batch * s.heads * attnStatRows * n.length()
	n.bytes = n.spansAt + 8*s.batch*n.blocks
	return n
}

func (n attnStats) length() int { return n.blocks * attnStatBlock }

// attnWriteStats fills the workspace, with a warp for each block of queries of each head.
func attnWriteStats(s attnShape, t ptx.Target) (*tile.Launch, error) {
	const warps = 4
	a, n := &attnKernel{Kernel: tile.NewKernel("attention_stats", t), attnShape: s}, s.stats()
	a.Threads, a.Why = warps*warpSize, "lays out what the kernels for dk and dv need to know of each query"
	ranges, scratch, pitch := a.ranges(), a.Scratch(n.bytes), a.Long(4*n.length())
	item, items := a.Block(0).MulAdd(warps, a.Warp()), s.batch*n.blocks*s.heads
	a.If(item.Lt(a.Int(items)), func() {
		spanIndex, head := divMod(item, s.heads)
		batch, block := divMod(spanIndex, a.Int(n.blocks))
		it, span := attnItem{batch: batch, head: head}, a.newSpan()
		firstQuery := block.MulAdd(attnStatBlock, a.Lane())
		var stats [][attnStatRows]ptx.Reg
		for offset := 0; offset < attnStatBlock; offset += warpSize {
			lse, delta := ranges.readQuery(it, firstQuery.Add(offset))
			lo, hi := ranges.of(batch, firstQuery.Add(offset))
			stats = append(stats, [...]ptx.Reg{attnShift(lse), a.Do(ptx.Neg, delta), ranges.clamp(lo), ranges.clamp(hi)})
		}
		first := scratch.Index(batch.MulAdd(s.heads, head).Mul(attnStatRows), pitch).Index(firstQuery, 4)
		for i, values := range stats {
			for stat, value := range values {
				a.Store(first.Index(a.Const(ptx.S32, stat), pitch).At(4*i*warpSize), value)
			}
			lo, hi := values[attnStatLo], values[attnStatHi]
			span.include(lo.Lt(hi), lo, hi)
		}
		lo, hi := span.acrossWarp()
		a.When(a.Lane().Or(head).Eq(0), func() { a.Store(scratch.Add(a.Long(n.spansAt)).Index(spanIndex, 8).At(0), lo, hi) })
	})
	return a.Finish(ceilDiv(items, warps))
}

// readQuery returns the lse and the delta of one query of an item's head, or zeros past the end.
func (s attnRanges) readQuery(it attnItem, query ptx.Reg) (lse, delta ptx.Reg) {
	index, inside := s.rowIndex(it, query)
	lses, deltas := s.Buffer(plan.SlotLSE), s.Buffer(plan.SlotDelta)
	s.When(inside, func() {
		lse, delta = s.Load(ptx.F32, lses.Index(index, 4).At(0).ReadOnly()), s.Load(ptx.F32, deltas.Index(index, 4).At(0).ReadOnly())
	})
	return lse, delta
}

// attnColumns has the statistics of an iteration's queries, which are the columns of its scores.
type attnColumns struct {
	tile    tile.Shared
	seen    ptx.Reg // whether any query sees any of this team's keys
	partial ptx.Reg // whether any query does not see all of them

	// After preload: the shifts of a thread's columns, and if the kernel has a second tile of scores,
	// that tile with -delta in each column. Summing onto it takes no registers for delta.
	shifts []ptx.Reg
	dProbs *tile.Frag
}

// readColumns starts to read a tile of statistics, for a block whose keys start at first.
func (a *attnKernel) readColumns(first ptx.Reg, stats tile.Shared) attnColumns {
	rows := a.rows / a.mma.Teams()
	first = a.mma.Team().MulAdd(rows, first)
	end := first.Add(rows)
	seen, partial := a.Const(ptx.Pred, false), a.Const(ptx.Pred, false)
	for query := 0; query < a.step; query += warpSize {
		at := a.Lane().Add(query).And(a.step - 1)
		lo, hi := a.Load(ptx.S32, stats.At(attnStatLo, at)), a.Load(ptx.S32, stats.At(attnStatHi, at))
		seen, partial = seen.Or(lo.Lt(end).And(hi.Gt(first))), partial.Or(lo.Gt(first)).Or(hi.Lt(end))
	}
	return attnColumns{tile: stats, seen: a.Do(ptx.VoteAny, seen), partial: a.Do(ptx.VoteAny, partial)}
}

// preload sets c to next, in Vars that a loop can carry.
func (a *attnKernel) preload(c *attnColumns, next attnColumns, scores int) {
	layout := a.mma.Zeros(a.rows, a.step)
	if c.shifts == nil {
		c.seen, c.partial, c.shifts = a.Var(ptx.Pred, false), a.Var(ptx.Pred, false), layout.V[0]
		if scores > 1 {
			c.dProbs = a.mma.Zeros(a.rows, a.step)
		}
	}
	c.seen.Set(next.seen)
	c.partial.Set(next.partial)
	for j, shift := range layout.LoadRow(next.tile, attnStatShift) {
		c.shifts[j].Set(shift)
	}
	if c.dProbs != nil {
		minusDelta := layout.LoadRow(next.tile, attnStatMinusDelta)
		c.dProbs.Update(func(_, j int, _ ptx.Reg) ptx.Reg { return minusDelta[j] })
	}
}
