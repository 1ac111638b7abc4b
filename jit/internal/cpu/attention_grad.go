package cpu

import (
	"math"

	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// maxGradTasks is the number of tasks that the backward kernel is split into if it has fewer
// key heads. Each task costs a copy of its head's dk and dv. The number is not rounded up,
// because one task beyond a power of two would leave most threads idle for a round.
const maxGradTasks = 16

// attentionGrad divides the query blocks of each key head among a few parts. A task takes
// one part, writes its dq, and sums dk and dv on its own; a second job adds the parts.
type attentionGrad struct {
	attention
	parts int
}

func newAttentionGrad(k *plan.Kernel) *attentionGrad {
	a := &attentionGrad{attention: newAttention(k)}
	a.parts = min(a.blocks, max(1, maxGradTasks/(a.Batch*a.KVHeads)))
	return a
}

func (a *attentionGrad) run(t *threadPool) {
	heads := a.Batch * a.KVHeads
	if a.parts > 1 {
		t.shared.words(heads * a.parts * a.sumWords(t.path))
	}
	t.each(heads*a.parts, a)
	if a.parts > 1 {
		t.each(heads*ceilDiv(a.Keys, blockKeys), (*attentionSum)(a))
	}
}

func (a *attentionGrad) sumWords(path *simd.Path) int {
	return a.Keys * (path.Pad(a.Dim) + path.Pad(a.ValueDim))
}

// sums returns a task's dk and dv.
func (a *attentionGrad) sums(w *worker, task int) (dk, dv simd.Tile) {
	n := a.sumWords(w.path)
	var memory []float32
	if a.parts > 1 {
		memory = w.shared[task*n:][:n]
	} else {
		memory = w.scratch[1].words(n)
	}
	dim := w.path.Pad(a.Dim)
	return simd.Dense(memory[:a.Keys*dim], dim), simd.Dense(memory[a.Keys*dim:], w.path.Pad(a.ValueDim))
}

func (a *attentionGrad) do(w *worker, task int) {
	head := task / a.parts
	dk, dv := a.sums(w, task)
	clear(dk.Data)
	clear(dv.Data)
	// Under a causal mask later blocks take longer, so they are assigned from the last, in zigzag order.
	for round, position := 0, task%a.parts; round*a.parts+position < a.blocks; round, position = round+1, a.parts-1-position {
		w.queryBlock.open(&a.attention, w, head, a.blocks-1-round*a.parts-position)
		w.queryBlock.backward(dk, dv)
	}
	if a.parts == 1 {
		a.store(w, plan.SlotDK, head, span{0, a.Keys}, dk)
		a.store(w, plan.SlotDV, head, span{0, a.Keys}, dv)
	}
}

// backward writes the block's dq, and adds its share to dk and dv.
func (p *queryBlock) backward(dk, dv simd.Tile) {
	w := p.w
	qRows, q := p.gather(plan.SlotQ, p.queryScale())
	gRows, g := p.gather(plan.SlotDOut, 1)
	dq, kSpare, vSpare := p.tile(qRows.Stride, p.width), p.tile(blockKeys, qRows.Stride), p.tile(blockKeys, gRows.Stride)
	clear(dq.Data)
	weights, ds, dTanh := p.tile(blockKeys, p.width), p.tile(blockKeys, p.width), p.tile(blockKeys, p.width)
	lse, delta := p.perQuery(0), p.perQuery(0)
	scale, limit, one := p.perQuery(float32(p.Scale)), p.perQuery(float32(p.Cap)), p.perQuery(1)
	for i, row := range p.row[:p.n] {
		lse.Data[i] = max(simd.As[float32](w.slots[plan.SlotLSE])[row], -math.MaxFloat32)
		delta.Data[i] = simd.As[float32](w.slots[plan.SlotDelta])[row]
	}

	for n := 0; n < p.keys.n; n += blockKeys {
		keys := p.keys.part(n, blockKeys)
		apply := func(op simd.Op, out, x, y simd.Tile) { w.apply(op, out, x, y, keys.n, p.width) }
		k := p.keyRows(plan.SlotK, keys, kSpare)
		p.multiply(weights, k, q, keys.n, p.Dim, false)
		if p.Cap != 0 {
			apply(simd.Tanh, weights, weights, weights)
			apply(simd.Mul, dTanh, weights, weights)
			apply(simd.Sub, dTanh, one, dTanh)
			apply(simd.Mul, weights, weights, limit)
		}
		p.mask(weights, keys)
		apply(simd.Weight, weights, weights, lse)

		p.multiply(ds, p.keyRows(plan.SlotV, keys, vSpare), g, keys.n, p.ValueDim, false)
		apply(simd.Sub, ds, ds, delta)
		apply(simd.Mul, ds, ds, weights)
		apply(simd.Mul, ds, ds, scale)
		if p.Cap != 0 {
			apply(simd.Mul, ds, ds, dTanh)
		}

		p.multiply(dv.From(keys.first, 0), asLeft(weights), gRows, keys.n, p.n, true)
		p.multiply(dk.From(keys.first, 0), asLeft(ds), qRows, keys.n, p.n, true)
		p.multiply(dq, transposed(k), ds, p.Dim, keys.n, true)
	}
	p.scatter(plan.SlotDQ, dq)
}

// store writes some keys of one head's dk or dv.
func (a *attention) store(w *worker, slot, head int, keys span, sums simd.Tile) {
	dtype, size := a.slots[slot].DType, a.size(slot)
	for key := keys.first; key < keys.first+keys.n; key++ {
		row := (head/a.KVHeads*a.Keys+key)*a.KVHeads + head%a.KVHeads
		w.path.Narrow(dtype, w.slots[slot][row*size*dtype.Bytes():], sums.Row(key, size))
	}
}

// attentionSum adds the parts in order, for a block of keys in each task.
type attentionSum attentionGrad

func (s *attentionSum) do(w *worker, task int) {
	a, blocks := (*attentionGrad)(s), ceilDiv(s.Keys, blockKeys)
	head, keys := task/blocks, span{0, a.Keys}.part(task%blocks*blockKeys, blockKeys)
	add := func(total, part simd.Tile) {
		total = total.From(keys.first, 0)
		w.apply(simd.Add, total, total, part.From(keys.first, 0), keys.n, total.Stride)
	}
	dk, dv := a.sums(w, head*a.parts)
	for part := 1; part < a.parts; part++ {
		k, v := a.sums(w, head*a.parts+part)
		add(dk, k)
		add(dv, v)
	}
	a.store(w, plan.SlotDK, head, keys, dk)
	a.store(w, plan.SlotDV, head, keys, dv)
}
