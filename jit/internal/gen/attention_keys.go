package gen

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// An attnKeyKernel names a kernel that owns keys, and the gradients that it computes.
type attnKeyKernel struct {
	name   string
	dk, dv bool
}

func attnKeyGradients(s attnShape, t ptx.Target, kind attnKeyKernel, before *tile.Launch) (*tile.Launch, error) {
	needs := attnNeeds{scores: 1, stats: true}
	if kind.dv {
		needs.sums = append(needs.sums, attnValues)
	}
	if kind.dk {
		needs.scores, needs.sums = 2, append(needs.sums, attnKeys)
	}
	loop := s.mainloop(t)
	tiles := func(tl attnTiling) int { return s.batch * s.kvHeads * ceilDiv(s.keys, tl.rows) * tl.parts }
	splits := func(tl attnTiling) int { return s.keySplits(t, tiles(tl), needs.scores+len(needs.sums)) }
	a, err := attnStart(kind.name, s, t, loop, attnTilings(loop.Unit), needs, func(tl attnTiling) int { return tiles(tl) * splits(tl) })
	if err != nil {
		return nil, err
	}
	a.follow(before)
	n := s.stats()
	q, k, v, dOut := a.querySide(plan.SlotQ), a.keySide(plan.SlotK), a.keySide(plan.SlotV), a.querySide(plan.SlotDOut)
	dk, dv := a.keySide(plan.SlotDK), a.keySide(plan.SlotDV)
	stats := a.Matrix(tile.Place{Slot: tile.ScratchSlot}, ptx.F32,
		tile.Axis{Size: attnStatRows, Stride: n.length()}, tile.Axis{Size: n.length(), Stride: 1},
		tile.Axis{Size: s.batch * s.heads, Stride: attnStatRows * n.length()})
	byWork, steps := a.order(s.keys, s.kvHeads, false), a.Int(ceilDiv(s.queries, a.step))
	var reducer splitReducer
	if loop.Roles == tile.Specialised { // whatever the number of splits, so that lengths share the code
		reducer = newSplitReducer(a.Kernel, ceilDiv(before.Scratch, maxAccess)*maxAccess, tiles(a.attnTiling), splits(a.attnTiling), a.rows*a.sumColumns(needs))
	}
	order := func(item ptx.Reg) attnItem {
		which, split := reducer.locate(item)
		it := byWork(which.As(ptx.S32))
		it.tile, it.split = which, split
		return it
	}

	// The loop goes through the heads of a group, and through the queries backwards. Under a
	// causal mask, all blocks of a head then read the same rows at the same time.
	find := func(it attnItem) (from, to ptx.Reg) {
		first, last := a.queryRange(n, it)
		return steps.Sub(last).Mul(s.group()), steps.Sub(first).Mul(s.group())
	}
	run := func(it attnItem, reducer splitReducer, from, to ptx.Reg) {
		locate := func(iter ptx.Reg) (head, row ptx.Reg) {
			back, member := divMod(iter, s.group())
			return it.head.MulAdd(s.group(), member), steps.Sub(back).Sub(1).Mul(a.step)
		}
		sums := a.keySums(kind, it.row)
		a.emitLoop(attnLoop{
			item: it, own: []tile.Matrix{k.Batch(it.head, it.batch), v.Batch(it.head, it.batch)}[:needs.scores],
			from: from, to: to, sums: sums,
			other: func(iter ptx.Reg) ([2]tile.Matrix, ptx.Reg) {
				head, row := locate(iter)
				return [2]tile.Matrix{q.Batch(head, it.batch), dOut.Batch(head, it.batch)}, row
			},
			stats: func(iter ptx.Reg) tile.Window {
				head, row := locate(iter)
				return stats.Batch(it.batch.MulAdd(s.heads, head)).Window(a.Const(ptx.S32, 0), row, attnStatRows, a.step)
			},
		})
		a.Compute(func() {
			var accs []ptx.Reg
			for _, sum := range sums {
				accs = append(accs, slices.Concat(sum.acc.V...)...)
			}
			reducer.reduce(it.tile, it.split, accs, func() {
				if kind.dv {
					a.storeGradient(sums[0].acc, 1, dv, it)
				}
				if kind.dk {
					a.storeGradient(sums[len(sums)-1].acc, s.scale, dk, it)
				}
			})
		})
	}
	return a.each(order, find, func(it attnItem, from, to ptx.Reg) {
		if !it.split.Valid() {
			run(it, reducer, from, to)
			return
		}
		// How much work a tile has is known only now. The items that it does not need do nothing.
		worthwhile, _ := divMod(to.Sub(from), attnSplitQueries/a.step)
		used := worthwhile.Min(reducer.splits.As(ptx.S32)).Max(1)
		a.If(it.split.Lt(used), func() {
			from, to = splitRange(from, to, it.split, used)
			run(it, reducer.using(used), from, to)
		})
	})
}

// attnSplitQueries is the fewest queries, over all heads, that are worth an item of their own, since
// adding up its partial sums takes as long as a few hundred queries do.
const attnSplitQueries = 512

// keySplits returns how many items may divide the queries of one tile of keys, in a kernel with the
// given number of matmuls. No item should outlast the whole backward pass, which has about seven,
// and under a causal mask the first tile has twice the average work. Only Specialised blocks are so
// large that models with few KV heads have too few.
func (s attnShape) keySplits(t ptx.Target, tiles, matmuls int) int {
	const maxSplits, allMatmuls = 8, 7
	if s.mainloop(t).Roles != tile.Specialised {
		return 1
	}
	wanted := int(math.Round(2 * float64(t.SMs*matmuls) / float64(tiles*allMatmuls)))
	return max(min(wanted, s.group()*s.queries/attnSplitQueries, maxSplits), 1)
}

// queryRange returns the range of iterations over the queries that attend to an item's keys.
func (a *attnKernel) queryRange(n attnStats, it attnItem) (from, to ptx.Reg) {
	blocks, queries := a.Int(n.blocks), a.Int(a.queries)
	spans := a.Scratch(n.bytes).Add(a.Long(n.spansAt)).Index(it.batch.Mul(blocks), 8)
	span := a.newSpan()
	a.For(0, blocks, 32, func(first ptx.Reg) {
		block := first.Add(a.Lane())
		var keys []ptx.Reg
		a.When(block.Lt(blocks), func() { keys = a.LoadVector(ptx.S32, 2, spans.Index(block, 8).At(0).ReadOnly()) })
		row := block.Mul(attnStatBlock)
		span.include(keys[0].Lt(it.row.Add(a.rows)).And(keys[1].Gt(it.row)), row, row.Add(attnStatBlock).Min(queries))
	})
	return a.inSteps(span.acrossWarp())
}

// keySums returns the sums for dv and dk, in that order, of the keys from first on.
func (a *attnKernel) keySums(kind attnKeyKernel, first ptx.Reg) (sums []attnSum) {
	operand := func(t *attnIter) *tile.Frag {
		a.mma.Wait(len(t.scores) - 1)
		if !kind.dk {
			t.scored()
		}
		a.cap(t.scores[0])
		a.maskColumns(t.scores[0], first, t.stats)
		shifts := t.stats.shifts
		if shifts == nil {
			shifts = t.scores[0].LoadRow(t.stats.tile, attnStatShift)
		}
		return a.recomputeProbs(t.scores[0], func(_, j int) ptx.Reg { return shifts[j] })
	}
	if kind.dv {
		sums = append(sums, attnSum{a.zeros(attnValues), attnValues, operand})
	}
	if kind.dk {
		running := len(sums) // the sum for dv need not be waited for
		sums = append(sums, attnSum{a.zeros(attnKeys), attnKeys, func(t *attnIter) *tile.Frag {
			if !kind.dv {
				operand(t)
			}
			a.mma.WaitLast(running)
			t.scored()
			if t.stats.dProbs == nil {
				minusDelta := t.scores[1].LoadRow(t.stats.tile, attnStatMinusDelta)
				t.scores[1].Update(func(_, j int, x ptx.Reg) ptx.Reg { return x.Add(minusDelta[j]) })
			}
			return attnScoreGradient(t)
		}})
	}
	return sums
}
