package backend

import (
	"encoding/binary"

	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// Work is the least that a kernel must do: the operations of its matmuls,
// and the bytes that it moves if it reads each element once.
type Work struct{ Flops, Bytes float64 }

// A Meter finds the work of the kernels of one run.
type Meter struct {
	Plan *plan.Plan
	// Read returns what a buffer holds once the kernels so far have run.
	Read func(buffer int) ([]byte, error)

	masks map[bounds]unmasked // cached, since layers share masks
}

// Measure returns the work of k, which is about to run.
func (m *Meter) Measure(k *plan.Kernel) (Work, error) {
	switch {
	case k.Attention != nil:
		return m.attention(k)
	case k.Scan != nil || k.ChunkScan != nil || k.ChunkGrad != nil || k.Kind == plan.Inverse || k.Call != nil || k.Kind == plan.Sort:
		return Work{Bytes: m.bytes(k.Buffers...)}, nil
	}
	return expressions(m.Plan, k), nil
}

func (m *Meter) bytes(buffers ...int) (n float64) {
	for _, b := range buffers {
		n += float64(m.Plan.Buffers[b].Bytes())
	}
	return n
}

// attention counts only the scores that the mask allows. The forward pass has two matmuls. The
// backward pass has one for each of the four gradients, and one to recompute the scores.
func (m *Meter) attention(k *plan.Kernel) (Work, error) {
	a := k.Attention
	columns := a.Dim + a.ValueDim
	if k.Kind == plan.AttentionGrad {
		columns = 3*a.Dim + 2*a.ValueDim
	}
	s, err := m.unmasked(bounds{k.Buffers[plan.SlotLo], k.Buffers[plan.SlotHi], a.Batch, a.Keys})
	perKey := a.KVHeads * (a.Dim + a.ValueDim) * k.Slots[plan.SlotK].DType.Bytes()
	return Work{
		Flops: 2 * s.pairs * float64(a.Heads*columns),
		Bytes: m.bytes(k.Buffers...) - m.bytes(k.Buffers[plan.SlotK], k.Buffers[plan.SlotV]) + s.keys*float64(perKey),
	}, err
}

// unmasked counts the pairs of a query and a key that the mask allows, and the keys between
// the first and the last that any query of their batch attends to.
type unmasked struct{ pairs, keys float64 }

// bounds names the buffers that hold the intervals of some batches of queries.
type bounds struct{ lo, hi, batches, keys int }

func (m *Meter) unmasked(b bounds) (unmasked, error) {
	s, ok := m.masks[b]
	if ok {
		return s, nil
	}
	los, err := m.Read(b.lo)
	if err != nil {
		return s, err
	}
	his, err := m.Read(b.hi)
	if err != nil {
		return s, err
	}
	at := func(data []byte, i int) int { return int(int32(binary.LittleEndian.Uint32(data[4*i:]))) }
	queries := m.Plan.Buffers[b.lo].Size / b.batches
	for batch := range b.batches {
		first, end := b.keys, 0
		for i := batch * queries; i < (batch+1)*queries; i++ {
			if lo, hi := max(at(los, i), 0), min(at(his, i), b.keys); lo < hi {
				s.pairs, first, end = s.pairs+float64(hi-lo), min(first, lo), max(end, hi)
			}
		}
		s.keys += float64(max(end-first, 0))
	}
	if m.masks == nil {
		m.masks = map[bounds]unmasked{}
	}
	m.masks[b] = s
	return s, nil
}

// expressions returns the work of a kernel that consists of plan expressions.
func expressions(p *plan.Plan, k *plan.Kernel) (w Work) {
	extents := [plan.NumVars]int{plan.Batch: k.Batch, plan.Row: k.Rows, plan.Col: k.Cols}
	points := func(uses plan.Vars) float64 {
		n := 1.0
		for v := range plan.NumVars {
			if uses.Has(v) {
				n *= float64(max(extents[v], 1))
			}
		}
		return n
	}
	const rows, cols, alongK = 1<<plan.Batch | 1<<plan.Row, 1 << plan.Col, 1 << plan.K
	for _, matmul := range k.MatMuls {
		w.Flops += 2 * points(rows) * float64(k.AllCols()) * float64(matmul.K)
		extents[plan.K] = max(extents[plan.K], matmul.K)
	}

	read, written := make([]float64, len(k.Slots)), make([]float64, len(k.Slots))
	if s := k.Scatter; s != nil {
		extents[plan.K] = s.K
		written[s.Slot] = points(rows | cols | alongK)
	}
	for _, e := range k.Exprs {
		if e.Op == plan.OpLoad {
			read[e.Slot] += points(e.Uses)
		}
	}
	for _, s := range k.Stores {
		written[s.Slot] += points(s.At.Uses)
	}
	for i, number := range k.Buffers {
		b, slot := p.Buffers[number], i%len(k.Slots)
		w.Bytes += (min(read[slot], float64(b.Size)) + min(written[slot], float64(b.Size))) * float64(b.DType.Bytes())
	}
	return w
}
