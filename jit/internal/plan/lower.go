package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A lowering turns nodes into the expressions of one kernel. It walks from each result towards the
// loads with a row-major index. Elementwise ops and reshapes pass the index on unchanged, and the
// other views rewrite it.
type lowering struct {
	*builder
	group *group // the stored nodes to compute; all others are loaded

	point, row *Index // the index of the kernel's point, and of its row

	slots  []*node
	loads  []load
	ops    []ir.Op
	values map[load]*Expr
}

// A load is an element of a node.
type load struct {
	node *node
	at   *Index
}

func newLowering(g *group) *lowering {
	return &lowering{builder: newBuilder(), group: g, values: map[load]*Expr{}}
}

// value returns the element of n at a position.
func (l *lowering) value(n *node, at *Index) *Expr {
	if n.stored && (l.group == nil || n.group != l.group) {
		l.loads = append(l.loads, load{n, at})
		return l.expr(Expr{Op: OpLoad, DType: n.dtype, Slot: l.slot(n), Index: at})
	}
	if n.stored {
		// The fuse pass has proved that at is the kernel's own point or row.
		at = l.point
		if l.group.perRow(n) {
			at = l.row
		}
	}
	e, ok := l.values[load{n, at}]
	if !ok {
		e = l.compute(n, at)
		if n.stored {
			// Round as the store does. All kernels must see the same value, or x == max(x) could be
			// false for every element.
			e = l.cast(e, n.dtype)
		}
		l.values[load{n, at}] = e
	}
	return e
}

// slot returns the number of the kernel argument that holds n, and adds one if need be.
func (l *lowering) slot(n *node) int {
	i := slices.IndexFunc(l.slots, func(s *node) bool { return s == n || n.buffer >= 0 && s.buffer == n.buffer })
	if i < 0 {
		i, l.slots = len(l.slots), append(l.slots, n)
	}
	return i
}

func (l *lowering) compute(n *node, at *Index) *Expr {
	if n.isView() {
		return l.value(n.in[0], l.inputIndex(n, at))
	}
	if isCopy := n.op == ir.OpCast && n.dtype == n.in[0].dtype; n.op != ir.OpConst && !isCopy {
		defer l.record(n.op) // after the inputs' ops
	}
	switch n.op {
	case ir.OpConst:
		return l.constant(n.dtype, n.constant())
	case ir.OpIota:
		return l.indexValue(at)
	case ir.OpConcat:
		return l.concat(n, at)
	case ir.OpGather:
		return l.gather(n, at)
	case ir.OpReduceSum, ir.OpReduceMax:
		return l.apply(n.op, n.dtype, l.value(n.in[0], l.point))
	case ir.OpHadamard:
		return l.expr(Expr{Op: n.op, DType: ir.F32, In: []*Expr{l.value(n.in[0], at)}, Index: at})
	case ir.OpMatMul:
		return l.expr(Expr{Op: OpAccumulator, DType: n.dtype.Class(), Uses: 1<<Batch | 1<<Row | 1<<Col})
	}
	return l.elementwise(n, at)
}

// inputIndex maps an index into the view n to the index into its input.
func (l *lowering) inputIndex(n *node, at *Index) *Index {
	from := n.in[0].shape
	switch n.op {
	case ir.OpExpand:
		return l.join(l.split(at, n.shape...), from...)
	case ir.OpPermute:
		coords := make([]*Index, len(n.shape))
		for i, c := range l.split(at, n.shape...) {
			coords[n.perm()[i]] = c
		}
		return l.join(coords, from...)
	case ir.OpSlice:
		s := n.attr.(ir.Slice)
		c := l.split(at, around(n.shape, s.Axis)...)
		c[1] = l.offset(c[1], s.Start)
		return l.join(c, around(from, s.Axis)...)
	case ir.OpWindow:
		w := n.attr.(ir.Window)
		size := around(from, w.Axis)
		c := l.split(at, slices.Concat(size[:1], n.shape[w.Axis:][:len(w.Strides)], size[2:])...)
		along := l.sum(w.Offset, nil)
		for i, stride := range w.Strides {
			if stride > 0 {
				along = l.add(along, c[1+i], stride)
			}
		}
		return l.join([]*Index{c[0], along, c[len(c)-1]}, size...)
	}
	return at // a reshape keeps the order
}

// skipViews returns the node under all inlined views of n, and the index into it that corresponds to
// at.
func (l *lowering) skipViews(n *node, at *Index) (*node, *Index) {
	for n.isView() && !n.stored {
		n, at = n.in[0], l.inputIndex(n, at)
	}
	return n, at
}

func (l *lowering) record(op ir.Op) {
	if !slices.Contains(l.ops, op) {
		l.ops = append(l.ops, op)
	}
}

func (l *lowering) elementwise(n *node, at *Index) *Expr {
	// Fusion skips the rounding of 16-bit values. That is a small error, unless a step function such
	// as a comparison follows.
	isStep := n.op == ir.OpFloor || n.op == ir.OpRound || n.dtype.Class() != ir.F32
	in := make([]*Expr, len(n.in))
	for i, x := range n.in {
		in[i] = l.value(x, at)
		if isStep {
			in[i] = l.cast(in[i], x.dtype)
		}
	}
	if n.op == ir.OpCast {
		return l.cast(in[0], n.dtype)
	}
	e := l.apply(n.op, n.dtype, in...)
	if n.dtype.Class() == ir.I32 {
		return l.cast(e, n.dtype) // narrow integers wrap after every op
	}
	return e
}

// around returns the sizes before, of and after an axis.
func around(shape []int, axis int) []int {
	return []int{ir.Size(shape[:axis]), shape[axis], ir.Size(shape[axis+1:])}
}

// elementAt returns the element of n at three coordinates: before, along and after the axis.
func (l *lowering) elementAt(n *node, axis int, coords ...*Index) *Expr {
	return l.value(n, l.join(coords, around(n.shape, axis)...))
}

// concat reads each part at the coordinate modulo that part's length. This is the right element of the
// chosen part, and is in range for the others. So no load needs a predicate, and the two halves of
// RoPE get equal indices and share their loads.
func (l *lowering) concat(n *node, at *Index) *Expr {
	c := l.split(at, around(n.shape, n.axis())...)
	unit, starts := 0, []int{0}
	for i, part := range n.in {
		unit, starts = GCD(unit, part.shape[n.axis()]), append(starts, starts[i]+part.shape[n.axis()])
	}
	block, _ := l.divMod(c[1], unit)
	op := ir.OpWhere
	if len(n.in) > 2 {
		op = OpBranch
	}
	var choose func(first, end int) *Expr
	choose = func(first, end int) *Expr {
		if mid := (first + end) / 2; mid > first {
			before := l.apply(ir.OpLt, ir.Bool, l.indexValue(block), l.constant(ir.I32, float64(starts[mid]/unit)))
			return l.apply(op, n.dtype, before, choose(first, mid), choose(mid, end))
		}
		length := n.in[first].shape[n.axis()]
		_, within := l.divMod(l.offset(c[1], (length-starts[first]%length)%length), length)
		return l.elementAt(n.in[first], n.axis(), c[0], within, c[2])
	}
	return choose(0, len(n.in))
}

func (l *lowering) gather(n *node, at *Index) *Expr {
	c := l.split(at, around(n.shape, n.axis())...)
	check, picked := l.checked(l.value(n.in[1], at), n.in[0].shape[n.axis()])
	e := l.elementAt(n.in[0], n.axis(), c[0], picked, c[2])
	if !slices.Contains(Reachable(e), check) {
		// The source is broadcast along the axis, but an index out of range must still be reported.
		return l.apply(ir.OpWhere, n.dtype, l.apply(ir.OpEq, ir.Bool, check, check), e, e)
	}
	return e
}

// scatter lowers the indices and values of n.
func (l *lowering) scatter(n *node) *ScatterSpec {
	size := around(n.in[1].shape, n.axis())
	at := l.join([]*Index{l.variable(Row, size[0]), l.variable(K, size[1]), l.variable(Col, size[2])}, size...)
	s := &ScatterSpec{K: size[1], Extent: n.shape[n.axis()], Add: n.op == ir.OpScatterAdd, Sorted: n.sorted}
	s.Target, _ = l.checked(l.value(n.in[1], at), s.Extent)
	s.Value = l.value(n.in[2], at)
	return s
}
