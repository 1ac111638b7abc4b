package cpu

import (
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A block of scores has a row for each key and a column for each query. The queries of all
// heads that share a key head go side by side, so a block mixes positions and heads. In this
// layout keys and values are the A operands of the matmuls, which need no packing, and the
// softmax runs down columns, which needs no shuffles.
const (
	blockQueries = 64
	blockKeys    = 16 * simd.StripRows
)

// attention is what the forward and the backward kernel share.
type attention struct {
	*plan.AttentionSpec
	slots  []plan.Slot
	group  int // heads for each key head
	blocks int // of queries, for each key head
}

func newAttention(k *plan.Kernel) attention {
	a := attention{AttentionSpec: k.Attention, slots: k.Slots, group: k.Attention.Heads / k.Attention.KVHeads}
	a.blocks = ceilDiv(a.Queries*a.group, blockQueries)
	return a
}

// queryBlock is a block of queries, and its scratch memory.
type queryBlock struct {
	*attention
	w           *worker
	batch, head int // the key head
	n, width    int // the number of queries, and that rounded up to whole vectors
	// Each query's row in q, and the keys that it sees.
	row, lo, hi [blockQueries]int
	keys        span // the keys that any query sees
	free        []float32
}

// open sets p to a block of one of the batch's key heads.
func (p *queryBlock) open(a *attention, w *worker, head, block int) {
	p.attention, p.w, p.batch, p.head = a, w, head/a.KVHeads, head%a.KVHeads
	p.n = min(blockQueries, a.Queries*a.group-block*blockQueries)
	p.width = w.path.Pad(p.n)
	lo, hi := simd.As[int32](w.slots[plan.SlotLo]), simd.As[int32](w.slots[plan.SlotHi])
	first, end := a.Keys, 0
	for i := range p.n {
		column := block*blockQueries + i
		query := p.batch*a.Queries + column/a.group
		p.row[i] = query*a.Heads + p.head*a.group + column%a.group
		p.lo[i], p.hi[i] = max(int(lo[query]), 0), min(int(hi[query]), a.Keys)
		if p.lo[i] < p.hi[i] {
			first, end = min(first, p.lo[i]), max(end, p.hi[i])
		}
	}
	p.keys = span{first, max(0, end-first)}
	// This is what the backward kernel needs. The forward kernel needs less.
	dim := w.path.Pad(max(a.Dim, a.ValueDim))
	p.free = w.scratch[0].words(blockQueries*(6*dim+3*blockKeys+8) + 2*blockKeys*dim)
}

// size returns the elements of one head in a slot.
func (a *attention) size(slot int) int {
	if slot == plan.SlotV || slot == plan.SlotOut || slot == plan.SlotDV {
		return a.ValueDim
	}
	return a.Dim
}

// padded is size, rounded up to whole vectors.
func (p *queryBlock) padded(slot int) int { return p.w.path.Pad(p.size(slot)) }

// tile allocates a tile of scratch memory.
func (p *queryBlock) tile(rows, cols int) simd.Tile {
	t := simd.Dense(p.free[:rows*cols], cols)
	p.free = p.free[rows*cols:]
	return t
}

// perQuery returns a row of v, which repeats for every row of a tile.
func (p *queryBlock) perQuery(v float32) simd.Tile {
	t := p.tile(1, p.width)
	p.w.path.Fill(t.Data, v)
	return simd.Dense(t.Data, 0)
}

// gather reads the queries' rows of a slot that has a row for each, times scale. It returns
// them as rows and as columns.
func (p *queryBlock) gather(slot int, scale float64) (rows, columns simd.Tile) {
	dtype, size, padded := p.slots[slot].DType, p.size(slot), p.padded(slot)
	rows, columns = p.tile(p.width, padded), p.tile(padded, p.width)
	if p.n < p.width || size < padded {
		clear(rows.Data)
	}
	for i, row := range p.row[:p.n] {
		p.w.path.Widen(dtype, rows.Row(i, size), p.w.slots[slot][row*size*dtype.Bytes():])
	}
	p.w.transpose(columns, rows, p.width, padded)
	if scale != 1 {
		p.w.apply(simd.Mul, columns, columns, p.perQuery(float32(scale)), padded, p.width)
	}
	return rows, columns
}

// scatter writes columns to the queries' rows of a slot.
func (p *queryBlock) scatter(slot int, columns simd.Tile) {
	dtype, size, rows := p.slots[slot].DType, p.size(slot), p.tile(p.width, p.padded(slot))
	p.w.transpose(rows, columns, p.padded(slot), p.width)
	for i, row := range p.row[:p.n] {
		p.w.path.Narrow(dtype, p.w.slots[slot][row*size*dtype.Bytes():], rows.Row(i, size))
	}
}

// keysFrom returns the next block of keys after the first n. It does not cross the end of a page.
func (p *queryBlock) keysFrom(n int) span {
	keys := p.keys.part(n, blockKeys)
	if p.PageSize > 0 {
		keys.n = min(keys.n, p.PageSize-keys.first%p.PageSize)
	}
	return keys
}

// keyRows returns a block of keys' rows of k or v, widened into spare if they must be.
func (p *queryBlock) keyRows(slot int, keys span, spare simd.Tile) simd.Left {
	dtype, size, first := p.slots[slot].DType, p.size(slot), p.batch*p.Keys+keys.first
	if p.PageSize > 0 {
		page := simd.As[int32](p.w.slots[plan.SlotPages])[first/p.PageSize]
		first = int(page)*p.PageSize + first%p.PageSize
	}
	stride := p.KVHeads * size
	memory := p.w.slots[slot][(first*stride+p.head*size)*dtype.Bytes():]
	if dtype == ir.F32 {
		return simd.Left{Data: simd.As[float32](memory), Stride: stride, KStride: 1}
	}
	for i := range keys.n {
		p.w.path.Widen(dtype, spare.Row(i, size), memory[i*stride*dtype.Bytes():])
	}
	return asLeft(spare)
}

func transposed(a simd.Left) simd.Left {
	return simd.Left{Data: a.Data, Stride: a.KStride, KStride: a.Stride}
}

// multiply sets c to a·b, or adds that to it. The tiles are as wide as their stride.
func (p *queryBlock) multiply(c simd.Tile, a simd.Left, b simd.Tile, rows, kSize int, add bool) {
	p.w.multiply(c, a, p.w.asRight(b), rows, b.Stride, kSize, add)
}

// queryScale is the factor that makes q·k a score, or the argument of its tanh.
func (a *attention) queryScale() float64 {
	if a.Cap != 0 {
		return a.Scale / a.Cap
	}
	return a.Scale
}

// mask sets the scores of the keys that a query does not see to -Inf.
func (p *queryBlock) mask(scores simd.Tile, keys span) {
	hidden := float32(math.Inf(-1))
	for j := range p.n {
		for i := range min(p.lo[j]-keys.first, keys.n) {
			scores.Data[i*scores.Stride+j] = hidden
		}
		for i := max(p.hi[j]-keys.first, 0); i < keys.n; i++ {
			scores.Data[i*scores.Stride+j] = hidden
		}
	}
}

// attentionForward gives each task one block of queries, for which it loops over the keys
// with an online softmax.
type attentionForward struct{ attention }

func (a *attentionForward) run(t *threadPool) { t.each(a.Batch*a.KVHeads*a.blocks, a) }

func (a *attentionForward) do(w *worker, task int) {
	p, heads := &w.queryBlock, a.Batch*a.KVHeads
	// Under a causal mask the last blocks take longest, so they go first.
	p.open(&a.attention, w, task%heads, a.blocks-1-task/heads)
	_, q := p.gather(plan.SlotQ, a.queryScale())
	out, scores, spare := p.tile(p.padded(plan.SlotOut), p.width), p.tile(blockKeys, p.width), p.tile(blockKeys, max(p.padded(plan.SlotK), p.padded(plan.SlotV)))
	clear(out.Data)
	// A finite start keeps -Inf - -Inf out of the rows that are all masked.
	rowMax, sum, newMax, x := p.perQuery(-math.MaxFloat32), p.perQuery(0), p.perQuery(0), p.perQuery(0)
	limit := p.perQuery(float32(a.Cap))

	var keys span
	for k := 0; k < p.keys.n; k += keys.n {
		keys = p.keysFrom(k)
		p.multiply(scores, p.keyRows(plan.SlotK, keys, spare), q, keys.n, a.Dim, false)
		if a.Cap != 0 {
			w.apply(simd.Tanh, scores, scores, scores, keys.n, p.width)
			w.apply(simd.Mul, scores, scores, limit, keys.n, p.width)
		}
		p.mask(scores, keys)
		w.apply(simd.MaxDown, newMax, scores, scores, keys.n, p.width)
		w.apply(simd.Max, newMax, newMax, rowMax, 1, p.width)
		if k > 0 {
			w.apply(simd.Weight, x, rowMax, newMax, 1, p.width)
			w.apply(simd.Mul, sum, sum, x, 1, p.width)
			w.apply(simd.Mul, out, out, x, a.ValueDim, p.width)
		}
		rowMax, newMax = newMax, rowMax
		w.apply(simd.Weight, scores, scores, rowMax, keys.n, p.width)
		w.apply(simd.SumDown, x, scores, scores, keys.n, p.width)
		w.apply(simd.Add, sum, sum, x, 1, p.width)
		p.multiply(out, transposed(p.keyRows(plan.SlotV, keys, spare)), scores, a.ValueDim, keys.n, true)
	}

	w.apply(simd.Log, x, sum, sum, 1, p.width)
	lse := simd.As[float32](w.slots[plan.SlotLSE])
	for i, row := range p.row[:p.n] {
		lse[row] = rowMax.Data[i] + x.Data[i]
	}
	// The largest weight is 1, so only a query that sees no key has a smaller sum.
	w.apply(simd.Max, sum, sum, p.perQuery(1), 1, p.width)
	w.apply(simd.Div, out, out, sum, a.ValueDim, p.width)
	p.scatter(plan.SlotOut, out)
}
