package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// The slots of an Attention kernel.
const (
	SlotQ = iota
	SlotK
	SlotV
	SlotLo
	SlotHi
	SlotOut
	SlotLSE
	SlotPages // if AttentionSpec.PageSize is not 0
)

// The slots of an AttentionGrad kernel, where they differ from those of Attention.
const (
	SlotDOut = SlotOut + iota
	_        // SlotLSE
	SlotDelta
	SlotDQ
	SlotDK
	SlotDV
)

// An AttentionSpec gives the sizes of contiguous operands: q and its gradient are
// [Batch, Queries, Heads, Dim], and k and its gradient [Batch, Keys, KVHeads, Dim]; out and v are
// like them with ValueDim; lo and hi are I32 [Batch, Queries]; lse and delta are F32
// [Batch, Queries, Heads].
//
// A query sees the keys lo <= j < hi that exist. If there is none, its result
// and gradients are 0 and its lse is -Inf. Head h reads key head
// h/(Heads/KVHeads). A score is s = Scale·q·k, or Cap·tanh(s/Cap) if Cap is not 0.
type AttentionSpec struct {
	Batch, Queries, Keys, Heads, KVHeads, Dim, ValueDim int
	Scale, Cap                                          float64
	// Pitch, if not 0, is the row stride of q, k and v, which are then column ranges of one fused QKV
	// array. It needs Options.PitchedAttention.
	Pitch int
	// PitchedGradients means that dq, dk and dv are column ranges of one array with that stride too.
	PitchedGradients bool
	// PageSize, if not 0, means that k and v are pools, [Pages, PageSize, KVHeads, size]. SlotPages then
	// has each batch's pages in order, as I32 [Batch, Keys/PageSize], and all are in range.
	Pages, PageSize int
}

// fusedQKV finds the array of which q, k and v are all column ranges, as they are after a fused QKV
// projection. It returns that array, its row stride and the three offsets, or nil if attention cannot
// read them in place.
func fusedQKV(n *node) (array *node, pitch int, starts []int) {
	const fewQueries = 64 // the kernels for decoding take only contiguous arrays
	if !n.isAttention() || n.isPaged() || n.shape[1] <= fewQueries {
		return nil, 0, nil
	}
	l, lanes := newLowering(nil), vectorBytes/n.dtype.Bytes()
	for i, x := range n.in[:3] {
		positions, width := x.shape[0]*x.shape[1], x.shape[2]*x.shape[3]
		row, col := l.variable(Row, positions), l.variable(Col, width)
		from, at := l.skipViews(x, l.add(col, row, width))
		if i == 0 {
			array, pitch = from, at.Along(Row).Stride
		}
		if from != array || pitch <= width || (pitch|at.Const)%lanes != 0 || at != l.offset(l.add(col, row, pitch), at.Const) {
			return nil, 0, nil
		}
		starts = append(starts, at.Const)
	}
	return array, pitch, starts
}

// readQKVInPlace makes the attention n read a fused QKV array instead of copies of its slices.
func readQKVInPlace(n *node) {
	array, pitch, starts := fusedQKV(n)
	if array != nil && array.op != ir.OpConst {
		n.in[SlotQ], n.in[SlotK], n.in[SlotV] = array, array, array
		n.attention.Pitch, n.starts = pitch, starts
	}
}

func attentionSpec(n *node) *AttentionSpec {
	q, v, a := n.in[SlotQ].shape, n.in[SlotV].shape, n.attr.(ir.Attention)
	spec := &AttentionSpec{
		Batch: q[0], Queries: q[1], Keys: v[1], Heads: q[2], KVHeads: v[2], Dim: q[3], ValueDim: v[3], Scale: a.Scale, Cap: a.SoftCap,
	}
	if n.isPaged() {
		spec.Pages, spec.PageSize, spec.Keys = v[0], v[1], v[1]*n.in[pageTable].size()/q[0]
	}
	return spec
}

// pageTable is the input that the planner adds to an attention whose k and v it replaces by pools.
const pageTable = SlotHi + 1

func (n *node) isPaged() bool { return n.op == ir.OpAttention && len(n.in) > pageTable }

// takenPages recognises keys or values x that are whole pages taken from a pool. It returns the pool
// as it is, its shape as [pages, pageSize, kvHeads, size], and the pages' numbers, or else nils.
func takenPages(x *node) (pool *node, shape []int, table *node) {
	take := x.flat()
	if take.op != ir.OpGather || take.axis() != 0 || take.in[1].op != ir.OpExpand {
		return nil, nil, nil
	}
	pool, table = take.in[0], take.in[1].in[0]
	page, token := ir.Size(pool.shape[1:]), ir.Size(x.shape[2:])
	// A pool that is not in memory would have to be computed whole.
	from := pool.flat()
	inMemory := from.op == ir.OpLeaf || from.op == ir.OpBarrier || from.isScatter() || pool.size() <= x.size()
	if !inMemory || table.shape[0] != take.shape[0] || table.size() != take.shape[0] || page%token != 0 || x.shape[1]%(page/token) != 0 {
		return nil, nil, nil
	}
	return pool, []int{pool.shape[0], page / token, x.shape[2], x.shape[3]}, table.flat()
}

// readPagesInPlace returns an attention that equals n and reads the pools from which n's keys and
// values are taken, or nil if there is none.
func (s simplifier) readPagesInPlace(n *node) *node {
	if s.PageMultiple == 0 || n.isPaged() {
		return nil
	}
	k, kShape, table := takenPages(n.in[SlotK])
	v, vShape, vTable := takenPages(n.in[SlotV])
	if table == nil || table != vTable || !slices.Equal(kShape[:2], vShape[:2]) || kShape[1]%s.PageMultiple != 0 {
		return nil
	}
	// Looking the numbers up in a list of all pages checks them as the Take would, once for all layers.
	all := s.make(node{op: ir.OpIota, dtype: ir.I32, shape: []int{kShape[0]}})
	checked := s.gather(all, 0, s.reshape(table, table.size()))
	paged := *n
	paged.in = append(slices.Clone(n.in), checked)
	paged.in[SlotK], paged.in[SlotV] = s.reshape(k, kShape...), s.reshape(v, vShape...)
	return s.make(paged)
}

// writeQKVGradInPlace handles a concatenation n of dq, dk and dv that nothing else reads. If attention
// read a fused QKV array, its backward kernel can write n directly.
func writeQKVGradInPlace(n *node) {
	grad := n.in[0].flat()
	if grad.op != ir.OpAttentionGrad || grad.attention.Pitch == 0 {
		return
	}
	results, spec := append([]*node{grad}, grad.parts...), grad.attention
	if len(n.in) != len(results) || ir.Size(n.shape[n.axis():]) != spec.Pitch || ir.Size(n.shape[:n.axis()]) != spec.Batch*spec.Queries {
		return
	}
	start := 0
	for i, part := range n.in {
		if part.flat() != results[i] || part.uses != 1 || results[i].uses != 1+len(results[i].parts) || results[i].root || start != grad.starts[i] {
			return
		}
		start += ir.Size(part.shape[n.axis():])
	}
	for _, part := range grad.parts {
		part.replaceWith(grad) // now unused, so it will be pruned
		part.stored = false
	}
	grad.shape, grad.parts, spec.PitchedGradients = n.shape, nil, true
	n.replaceWith(grad)
}
