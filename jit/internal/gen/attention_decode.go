package gen

import (
	"math"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// With few queries there are too few items to fill a card, and the time goes to reading the KV
// cache. So, as in Flash-Decoding, the keys are split among small blocks. Each writes an out
// and an lse to the workspace, and a second kernel merges them.
//
// The lengths of the sequences are known only on the device, so the split is made there, as in
// Stream-K. The iterations of all sequences are laid end to end, and each worker takes an equal
// share of them. There are as many workers as the card runs at once. A worker has a block for each
// head, so the blocks that run side by side read neighbouring memory.

const (
	attnFewQueries = 16
	attnLongCache  = 512
)

func (s attnShape) decodes() bool {
	return s.queries == 1 || s.queries <= attnFewQueries && s.keys >= attnLongCache
}

// fold treats the heads that share keys, for a single query, as several queries
// of one head. The keys are then read once for all of them.
func (s attnShape) fold() attnShape {
	if s.queries == 1 {
		s.queries, s.heads, s.folded = s.group(), s.kvHeads, true
	}
	return s
}

// attnPartials is the layout of the workspace. A worker's result for a sequence has the number
// worker+sequence, which no other pair has, and those of one sequence are consecutive.
//
//	out     [count, rows, valueDim]  F32
//	lse     [count, rows]            F32
//	ranges  [batch, 2]               a sequence's first result, and how many it has
type attnPartials struct{ count, rows, lseAt, rangesAt, bytes int }

func (s attnShape) partials(workers int) attnPartials {
	p := attnPartials{count: workers + s.batch, rows: s.queries * s.heads}
	p.lseAt = 4 * p.count * p.rows * s.valueDim
	p.rangesAt = ceilDiv(p.lseAt+4*p.count*p.rows, 8) * 8
	p.bytes = p.rangesAt + 8*s.batch
	return p
}

func attnDecode(s attnShape, t ptx.Target) ([]*tile.Launch, error) {
	s = s.fold()
	tilings := []attnTiling{
		{warps: 1, rows: 16, step: 32}, {warps: 1, rows: 16, step: 32, slice: 128},
		{warps: 1, rows: 16, step: 32, slice: 32}, {warps: 2, rows: 32, step: 32, slice: attnThinSlice},
		{warps: 2, rows: 32, step: 16, slice: attnThinSlice},
	}
	loop := tile.WarpMainloop(t, s.elem)
	if loop.Unit == ptx.FMA {
		tilings = tilings[2:]
	} else if loop.Copy == tile.CopyAsync && s.dim+s.valueDim <= 128 { // small heads need more keys in flight
		tilings = append([]attnTiling{{warps: 1, rows: 16, step: 64}}, tilings...)
	}
	a, err := attnStart("attention_split", s, t, loop, tilings, attnNeeds{scores: 1, sums: []int{attnValues}}, s.queryItems)
	if err != nil {
		return nil, err
	}
	const maxWarps = 8 // of 255 registers, on a multiprocessor
	resident, perWorker := min(maxWarps/a.warps, a.BlocksThatFit()), s.queryItems(a.attnTiling)/s.batch
	workers := max(1, min(resident*t.SMs/perWorker, s.batch*ceilDiv(s.keys, a.step)))
	partials := s.partials(workers)

	q, keysOf, ranges := a.querySide(plan.SlotQ), a.keysAndValues(), a.ranges()
	queries, heads := s.queryAxes()
	out := a.side(tile.Place{Slot: tile.ScratchSlot}, ptx.F32, partials.count, queries, heads)
	scratch := a.Scratch(partials.bytes)

	worker, member := divMod(a.Block(0), perWorker)
	rest, part := divMod(member, a.parts)
	block, head := divMod(rest, s.heads)
	ranges.eachPiece(worker, a.Int(workers), func(p attnPiece) {
		result := worker.Add(p.batch)
		a.When(p.first.And(member.Or(a.Thread()).Eq(0)), func() {
			a.Store(scratch.Add(a.Long(partials.rangesAt)).Index(p.batch, 8).At(0), result, p.pieces)
		})
		it := attnItem{batch: p.batch, head: head, row: block.Mul(a.rows), col: a.firstColumn(part)}
		soft := a.attend(it, ranges, q.Batch(it.head, it.batch), keysOf(it), p.from, p.to)
		it.batch = result
		soft.store(it, out, scratch.Add(a.Long(partials.lseAt)))
	})
	a.Why += "; blocks take equal shares of all sequences' keys, as there are few queries"
	split, err := a.Finish(workers * perWorker)
	if err != nil {
		return nil, err
	}
	merge, err := attnMerge(s, t, partials)
	return []*tile.Launch{split, merge}, err
}

// attnMerge sums the partial results of each row in a block. For a few sequences, which have many
// results each, a thread takes one column of 32 results at a time. Otherwise it takes four columns
// of 8, so that there are fewer threads to start.
func attnMerge(s attnShape, t ptx.Target, p attnPartials) (*tile.Launch, error) {
	atOnce, columns := warpSize, 1
	if p.count <= 8*s.batch && s.valueDim%4 == 0 {
		atOnce, columns = 8, 4
	}
	k := tile.NewKernel("attention_merge", t)
	k.Threads = ceilDiv(s.valueDim/columns, warpSize) * warpSize
	k.Why = "merges the splits of the keys, each weighted by its share of the softmax"
	scratch, row, col := k.Scratch(p.bytes), k.Block(0), k.Thread().Mul(columns)
	batch, within := divMod(row, p.rows)
	results, inside := k.LoadVector(ptx.S32, 2, scratch.Add(k.Long(p.rangesAt)).Index(batch, 8).At(0)), col.Lt(s.valueDim)

	sums := make([]ptx.Reg, columns)
	for j := range sums {
		sums[j] = k.Var(ptx.F32, 0)
	}
	rowMax, rowSum := k.Var(ptx.F32, math.Inf(-1)), k.Var(ptx.F32, 0)
	k.For(0, results[1], atOnce, func(done ptx.Reg) {
		first, count := results[0].Add(done).MulAdd(p.rows, within), results[1].Sub(done).Min(atOnce)
		// All loads come first, to be in flight together.
		parts, at := make([][]ptx.Reg, atOnce), scratch.Index(first, 4*s.valueDim).Index(col, 4)
		for i := range parts {
			k.When(inside.And(count.Gt(i)), func() { parts[i] = k.LoadFloats(ptx.F32, columns, at.At(4*i*p.rows*s.valueDim)) })
		}
		var lse ptx.Reg
		exists := k.Lane().Lt(count)
		k.When(exists, func() {
			lse = k.Load(ptx.F32, scratch.Add(k.Long(p.lseAt)).Index(k.Lane().MulAdd(p.rows, first), 4).At(0))
		})
		lse = exists.Select(lse, math.Inf(-1))
		newMax := k.AcrossWarp(ptx.Max, lse).Max(rowMax)
		relative := func(x ptx.Reg) ptx.Reg {
			return k.Do(ptx.FastExp2, x.Sub(newMax.Eq(math.Inf(-1)).Select(0, newMax)).Mul(math.Log2E))
		}
		weight, correction := relative(lse), relative(rowMax)
		rowMax.Set(newMax)
		rowSum.Assign(ptx.MulAdd, rowSum, correction, k.AcrossWarp(ptx.Add, weight))
		for _, sum := range sums {
			sum.Assign(ptx.Mul, sum, correction)
		}
		for i, part := range parts {
			share := k.Do(ptx.Shuffle, weight, i)
			for j, sum := range sums {
				sum.Assign(ptx.MulAdd, part[j], share, sum)
			}
		}
	})
	scale := rowSum.Eq(0).Select(0, k.Do(ptx.FastRcp, rowSum))
	for _, sum := range sums {
		sum.Assign(ptx.Mul, sum, scale)
	}
	k.When(inside, func() {
		out := k.Buffer(plan.SlotOut).Index(row, s.valueDim*s.elem.Size()).Index(col, s.elem.Size())
		k.StoreFloats(s.elem, out.At(0), sums...)
	})
	k.When(col.Eq(0), func() {
		k.Store(k.Buffer(plan.SlotLSE).Index(row, 4).At(0), k.Do(ptx.Log2, rowSum).MulAdd(math.Ln2, rowMax))
	})
	return k.Finish(s.batch * p.rows)
}
