package gen

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// Attention is FlashAttention in three kernels of one shape. A block owns some rows of one
// side, queries or keys, and loops over the rows of the other side that the mask allows:
//
//	kernel    owns   scores             sums
//	forward   q      q·kᵀ               out += p·v
//	dq        q, do  q·kᵀ, do·vᵀ        dq += ds·k
//	dk, dv    k, v   k·qᵀ, v·doᵀ        dv += pᵀ·do, dk += dsᵀ·q
//
// The backward pass thus computes the scores twice. In exchange each result has one owner, so
// there are no atomics and results are deterministic.
//
// A sum of more than attnMaxColumns columns does not fit the registers. Several blocks then own
// the same rows. Each computes all their scores, and one part of the sum's columns.

// attnPageMultiple divides the size of the pages that the kernels read in place: every list of
// tilings has one with this step.
const attnPageMultiple = 32

func attention(k *plan.Kernel, t ptx.Target) ([]*tile.Launch, error) {
	a := k.Attention
	s := attnShape{
		batch: a.Batch, queries: a.Queries, keys: a.Keys, heads: a.Heads, kvHeads: a.KVHeads, dim: a.Dim, valueDim: a.ValueDim,
		pitch: a.Pitch, pitchedGradients: a.PitchedGradients, pages: a.Pages, pageSize: a.PageSize,
		elem: memoryTypes[k.Slots[0].DType], scale: float32(a.Scale), softCap: float32(a.Cap),
	}
	if k.Kind == plan.AttentionGrad {
		return attnBackward(s, t)
	}
	return attnForward(s, t)
}

// An attnShape is a [plan.AttentionSpec] as kernels take it.
//
// A key that is masked gets weight zero but may still be read, so k and v must
// be finite throughout.
type attnShape struct {
	batch, queries, keys, heads, kvHeads, dim, valueDim int

	elem           ptx.Type
	scale, softCap float32 // scores are softCap·tanh(scale·q·k / softCap), or scale·q·k for 0

	pitch            int  // of q, k and v, if not 0
	pitchedGradients bool // and of dq, dk and dv too
	pages, pageSize  int  // of the pools that k and v are, if not 0
	folded           bool // see fold
}

func (s attnShape) check() error {
	if min(s.dim, s.valueDim) < 1 || max(s.dim, s.valueDim) > ir.MaxHead || s.kvHeads < 1 || s.heads%s.kvHeads != 0 || min(s.batch, s.queries, s.keys, s.heads) < 1 {
		return fmt.Errorf("gen: no attention kernel for %+v", s)
	}
	return nil
}

// group returns how many heads of q share one of k and v.
func (s attnShape) group() int { return s.heads / s.kvHeads }

// An attnKernel is one of the three kernels under construction.
type attnKernel struct {
	*tile.Kernel
	attnShape
	attnTiling

	mma                *tile.MMA
	ownRing, stageRing *tile.Ring
	statsRing          *tile.Ring // in producerLoop
	probs              [2]*tile.Chained
	queue              *tile.Queue
}

// side declares q, k or an array of the same shape, as a matrix for each head
// and batch.
func (a *attnKernel) side(at tile.Place, elem ptx.Type, batch int, length, heads tile.Axis) tile.Matrix {
	dim := a.valueDim
	if slices.Contains([]int{plan.SlotQ, plan.SlotK, plan.SlotDQ, plan.SlotDK}, at.Slot) {
		dim = a.dim
	}
	all := tile.Axis{Size: batch, Stride: length.Size * heads.Size * dim}
	length.Stride, heads.Stride = length.Stride*dim, heads.Stride*dim
	if a.pitch != 0 && plan.SlotQ <= at.Slot && at.Slot <= plan.SlotV || a.pitchedGradients && at.Slot >= plan.SlotDQ {
		length.Stride, all.Stride = a.pitch, length.Size*a.pitch
	}
	return a.Matrix(at, elem, length, tile.Axis{Size: dim, Stride: 1}, heads, all)
}

// queryAxes returns the axes of lse.
func (s attnShape) queryAxes() (queries, heads tile.Axis) {
	if s.folded {
		return tile.Axis{Size: s.queries, Stride: 1}, tile.Axis{Size: s.heads, Stride: s.queries}
	}
	return tile.Axis{Size: s.queries, Stride: s.heads}, tile.Axis{Size: s.heads, Stride: 1}
}

func (a *attnKernel) querySide(slot int) tile.Matrix {
	queries, heads := a.queryAxes()
	return a.side(tile.Place{Slot: slot}, a.elem, a.batch, queries, heads)
}

// keySide has a matrix for each page, instead of each batch, if the keys are paged.
func (a *attnKernel) keySide(slot int) tile.Matrix {
	batch, keys := cmp.Or(a.pages, a.batch), cmp.Or(a.pageSize, a.keys)
	return a.side(tile.Place{Slot: slot}, a.elem, batch, tile.Axis{Size: keys, Stride: a.kvHeads}, tile.Axis{Size: a.kvHeads, Stride: 1})
}

// each emits the kernel: body runs for every item, with the range of iterations that find
// returns.
func (a *attnKernel) each(order func(ptx.Reg) attnItem, find func(attnItem) (from, to ptx.Reg), body func(it attnItem, from, to ptx.Reg)) (*tile.Launch, error) {
	a.Run(func() {
		a.mma.PingPong(func() {
			a.queue.Each(
				func(item ptx.Reg) (from, to ptx.Reg) { return find(order(item)) },
				func(item, from, to ptx.Reg) { body(order(item), from, to) })
		})
	})
	return a.Finish(a.queue.Blocks())
}

// An attnItem is the work of one block: some rows of one head.
type attnItem struct {
	batch, head, block, row ptx.Reg
	col                     ptx.Reg // the first of its columns of the sums
	tile, split             ptx.Reg // for a splitReducer
}

// order returns the function that maps the queue's numbers to items, for a side of the given
// size.
//
// Under a causal mask the last queries and the first keys have the most work. They go first,
// so that the short items fill the tail. This order applies within sections of a few heads,
// whose other side then stays in the L2 cache.
func (a *attnKernel) order(length, heads int, lastFirst bool) func(item ptx.Reg) attnItem {
	const wavesInSection = 3
	blocks, pairs := ceilDiv(length, a.rows), a.batch*heads
	sections := max(1, blocks*pairs*a.parts/(wavesInSection*a.Target().SMs))
	blocksArg, pairsArg, inSection := a.Int(blocks), a.Int(pairs), a.Int(ceilDiv(pairs, sections))
	return func(item ptx.Reg) attnItem {
		item, part := divMod(item, a.parts)
		section, rest := divMod(item, inSection.Mul(blocksArg))
		first := section.Mul(inSection)
		block, pair := divMod(rest, inSection.Min(pairsArg.Sub(first)))
		if lastFirst {
			block = blocksArg.Sub(block).Sub(1)
		}
		batch, head := divMod(first.Add(pair), heads)
		return attnItem{batch: batch, head: head, block: block, row: block.Mul(a.rows), col: a.firstColumn(part)}
	}
}

// firstColumn returns where a part of the sums starts.
func (a *attnKernel) firstColumn(part ptx.Reg) ptx.Reg {
	if a.parts == 1 {
		return a.Const(ptx.S32, 0)
	}
	return part.Mul(a.partColumns)
}

// splitRange returns one of n equal parts of a range of iterations. The part may be empty.
func splitRange(from, to, part, n ptx.Reg) (first, end ptx.Reg) {
	each, _ := divMod(to.Sub(from).Add(n).Sub(1), n)
	first = part.MulAdd(each, from).Min(to)
	return first, first.Add(each).Min(to)
}

// factor turns a score, after cap, into a logit in base 2, which is the base of the hardware's
// exponential.
func (a *attnKernel) factor() float64 {
	switch {
	case a.softCap > 0:
		return float64(a.softCap) * math.Log2E
	case a.scale > 0:
		return float64(a.scale) * math.Log2E
	}
	return math.Log2E // it must be positive, to keep maxima and -∞ what they are
}

// cap applies the soft cap, or a scale that factor cannot include, to raw scores.
func (a *attnKernel) cap(scores *tile.Frag) {
	switch {
	case a.softCap > 0:
		scores.Update(func(_, _ int, x ptx.Reg) ptx.Reg { return a.fastTanh(x.Mul(a.scale / a.softCap)) })
	case a.scale <= 0:
		scores.Update(func(_, _ int, x ptx.Reg) ptx.Reg { return x.Mul(a.scale) })
	}
}

// fastTanh has an absolute error of about 1e-7, or for bf16 a relative one of
// 2^-11. A score needs no more, and kernel.tanh takes four times the instructions.
func (a *attnKernel) fastTanh(x ptx.Reg) ptx.Reg {
	if a.elem == ptx.BF16 && a.Target().Has(ptx.Tanh, ptx.F32) {
		return a.Do(ptx.Tanh, x)
	}
	return a.Do(ptx.FastRcp, a.Do(ptx.FastExp2, x.Mul(2*math.Log2E)).Add(1)).MulAdd(-2, 1)
}
