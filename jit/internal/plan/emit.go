package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
)

// emit lowers each group to a kernel.
func (p *planner) emit() {
	p.groups = slices.DeleteFunc(p.groups, func(g *group) bool {
		k := p.emitKernel(g)
		if k.Kind == Map && len(k.Stores) == 0 {
			return true // it would copy a Var onto itself
		}
		p.plan.Kernels = append(p.plan.Kernels, k)
		return false
	})
}

func (p *planner) emitKernel(g *group) *Kernel {
	k := &Kernel{Kind: g.kind, Copies: 1, Batch: 1, Rows: 1, Cols: g.size}
	l := newLowering(g)
	var written []int
	switch n := g.members[0]; g.kind {
	case Map:
		if g.rows > 0 {
			k.Rows, k.Cols = g.rows, g.size/g.rows
		}
		written = l.stores(k)
	case MatMul:
		last := len(n.shape) - 1
		k.Batch, k.Rows, k.Cols = ir.Size(n.shape[:last-1]), n.shape[last-1], n.shape[last]
		for i := 0; i < len(n.operands()); i += 2 {
			a, b := l.operand(n, i), l.operand(n, i+1)
			k.MatMuls = append(k.MatMuls, MatMulSpec{max(a.K, b.K), a, b})
		}
		k.Factors, k.Sum = l.factors(n), n.dtype
		k.TF32 = p.TF32 && k.MatMuls[0].A.DType == ir.F32
		written = l.stores(k)
	case Transpose:
		written = l.transposedStore(k, n)
	case Scatter:
		size := around(n.shape, n.axis())
		k.Rows, k.Cols, k.Scatter = size[0], size[2], l.scatter(n)
		k.Scatter.Slot = l.slot(n)
		written = []int{k.Scatter.Slot}
		l.record(n.op)
	default:
		written = l.wholeArrays(k, n)
	}
	for i, n := range l.slots {
		k.Slots = append(k.Slots, Slot{n.dtype, slices.Contains(written, i), n.op == ir.OpLeaf})
		k.Buffers = append(k.Buffers, n.buffer)
		if n.offloaded() {
			k.restores = append(k.restores, i)
		}
	}
	var names []string
	for _, op := range l.ops {
		names = append(names, op.String())
	}
	k.Ops = cmp.Or(strings.Join(names, " "), "copy")
	if k.Call != nil {
		k.Ops = k.Call.Name
	}
	k.listExprs()
	l.moveOffsets(k)
	for slot, start := range g.members[0].starts {
		k.Offsets[slot] = start * k.Slots[slot].DType.Bytes()
		if k.Attention.PitchedGradients {
			k.Offsets[SlotDQ+slot] = k.Offsets[slot]
		}
	}
	k.Key = k.String()
	return k
}

// wholeArrays describes the kernel of an op that nothing fuses into, and returns the slots of its results.
func (l *lowering) wholeArrays(k *Kernel, n *node) (written []int) {
	if n.isAttention() {
		k.Cols, k.Attention = 1, n.attention
	}
	if sort, ok := n.attr.(ir.Sort); ok {
		k.Rows, k.Cols, k.SortBits = n.shape[0], n.shape[1], sort.Bits
	}
	if n.isScan() {
		k.Scan = scanSpec(n)
	}
	describeChunks(k, n)
	k.Call, k.Route = n.call, routes[n.op]
	inputs, results := n.in, l.group.members
	if n.isPaged() {
		inputs = inputs[:pageTable]
	}
	for _, in := range inputs {
		l.slots = append(l.slots, in.flat())
	}
	if n.isAttention() && n.attention.PitchedGradients {
		results = []*node{n, n, n}
	}
	for _, out := range results {
		written, l.slots = append(written, len(l.slots)), append(l.slots, out)
	}
	if n.isPaged() {
		l.slots = append(l.slots, n.in[pageTable].flat())
	}
	l.record(n.op)
	return written
}

// moveOffsets moves the constant part of k's load indices to k.Offsets, in multiples of 16 bytes.
// Kernels that read different slices of their arrays, as the steps of an unrolled RNN do, then share
// their code.
func (l *lowering) moveOffsets(k *Kernel) {
	least := map[int]int{}
	for _, e := range k.Exprs {
		if known, ok := least[e.Slot]; e.Op == OpLoad && !k.Slots[e.Slot].Written && (!ok || e.Index.Const < known) {
			least[e.Slot] = e.Index.Const
		}
	}
	k.Offsets = make([]int, len(k.Slots))
	for slot, elements := range least {
		k.Offsets[slot] = elements * k.Slots[slot].DType.Bytes() / vectorBytes * vectorBytes
	}
	moved := func(x *Index, slot int) *Index { return l.offset(x, -k.Offsets[slot]/k.Slots[slot].DType.Bytes()) }
	for _, e := range k.Exprs {
		if e.Op == OpLoad {
			e.Index = moved(e.Index, e.Slot)
		}
	}
	for _, p := range k.MatMuls {
		for _, m := range []*Matrix{p.A.Matrix, p.B.Matrix} {
			if m != nil {
				m.Start = moved(m.Start, m.Slot)
			}
		}
	}
}

// stores lowers the members that have a buffer, and returns their slots.
func (l *lowering) stores(k *Kernel) (slots []int) {
	l.row = l.add(l.variable(Row, k.Rows), l.variable(Batch, k.Batch), k.Rows)
	l.point = l.pointOf(l.row, l.variable(Col, k.Cols), k.Cols, max(l.group.inner, 1))
	for _, n := range l.group.members {
		if n.buffer < 0 {
			continue
		}
		s := Store{At: l.point, PerRow: l.group.perRow(n)}
		if s.PerRow {
			s.At = l.row
		}
		s.Value, s.Slot = l.value(n, s.At), l.slot(n)
		if e := s.Value; e.Op == OpLoad && e.Slot == s.Slot {
			continue
		} else if e.Op == ir.OpCast && e.DType == n.dtype && e.In[0].DType.Class() == n.dtype.Class() {
			s.Value = e.In[0] // the store itself rounds
		}
		k.Stores, slots = append(k.Stores, s), append(slots, s.Slot)
	}
	return slots
}

// listExprs numbers the expressions that the kernel needs.
func (k *Kernel) listExprs() {
	roots := k.matmulInputs()
	for _, s := range k.Stores {
		roots = append(roots, s.Value)
	}
	if s := k.Scatter; s != nil {
		roots = append(roots, s.Target, s.Value)
	}
	k.Exprs = Reachable(roots...)
	for i, e := range k.Exprs {
		e.ID = i
		if e.Op == ir.OpReduceSum || e.Op == ir.OpReduceMax {
			k.Reductions = append(k.Reductions, make([][]*Expr, max(e.Pass-len(k.Reductions), 0))...)
			k.Reductions[e.Pass-1] = append(k.Reductions[e.Pass-1], e)
		}
	}
}

// matmulInputs returns the factors and the operands of k's matmuls.
func (k *Kernel) matmulInputs() []*Expr {
	inputs := slices.Clone(k.Factors)
	for _, p := range k.MatMuls {
		inputs = append(inputs, p.A.Value, p.B.Value)
	}
	return inputs
}
