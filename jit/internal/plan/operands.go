package plan

import (
	"math/bits"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

const (
	// Limits on how often a matmul may reuse each element of an operand that is not first copied to a
	// strided matrix.
	maxOperandReuse  = 16  // for any operand
	maxPackedReuse   = 128 // for a quantised one: the width of a tile
	maxGatheredReuse = 256 // for a view that can be copied in vectors: the width of the widest tile

	// vectorBytes is the size and the alignment of a GPU's widest load.
	vectorBytes = 16
)

// reuse is how often a matmul uses each element of its input i.
func reuse(matmul *node, i int) int { return matmul.shape[len(matmul.shape)-1-i%2] }

func matrixSize(x *node) int { return ir.Size(x.shape[len(x.shape)-2:]) }

// picks reports whether n is a gather of whole matrices of a size, as when each block of tokens has its
// own expert or adapter. A matmul reads such an operand where it lies, like a view.
func (n *node) picks(matrix int) bool {
	if n.op != ir.OpGather || n.in[1].op != ir.OpExpand || matrix == 0 {
		return false
	}
	after := n.axis() + 1
	return ir.Size(n.in[1].in[0].shape[after:]) == 1 && ir.Size(n.shape[after:]) >= matrix
}

// alignMatMuls pads the operands and the results of large matmuls, so that their rows are aligned to
// vectorBytes. The copies cost far less than loading tiles element by element. Only the contiguous
// axis is padded, so an operand may be shorter than its matmul, and counts as zero past its end.
func (p *planner) alignMatMuls() {
	const fewRows, littleWork = 32, 1 << 24 // few rows use matvec kernels, and little work is not worth more launches
	if !p.AlignMatMuls {
		return
	}
	s := newSimplifier(p)
	p.rewrite(func(n *node) {
		last := len(n.shape) - 1
		if n.op != ir.OpMatMul || n.shape[last-1] <= fewRows || n.shape[last] <= maxOperandReuse ||
			float64(n.size())*float64(n.in[0].shape[last]) < littleWork {
			return
		}
		for i, x := range n.operands() {
			if x.dtype != ir.I8 {
				n.in[i] = s.alignedOperand(x)
			}
		}
		cols := n.shape[last]
		if lanes := vectorBytes / n.dtype.Bytes(); cols%lanes != 0 && n.factors == 0 {
			wide := *n
			wide.shape = withSize(n.shape, last, (cols+lanes-1)/lanes*lanes)
			n.op, n.in, n.attr = ir.OpSlice, []*node{p.push(wide)}, ir.Slice{Axis: last}
		}
	})
}

// alignedOperand returns x, or a padded copy if it cannot be read in vectors.
func (s simplifier) alignedOperand(x *node) *node {
	l, last := newLowering(nil), len(x.shape)-1
	_, at := l.skipViews(x, l.matrixPosition(x, Row, Col))
	lanes := vectorBytes / x.dtype.Bytes()
	if inVectors(at, Col, x.shape[last], lanes) || inVectors(at, Row, x.shape[last-1], lanes) {
		return x
	}
	// The copy keeps the order of memory, so that x and its transpose share it.
	transposed := at.Along(Row).Stride == 1 && at.Along(Col).Stride != 1
	if transposed {
		x = s.transpose(x)
	}
	padded := s.padTo(x, last, lanes, 0)
	if padded == x { // the row length is aligned, but the start is not
		padded = s.apply(ir.OpCast, x.dtype, x)
	}
	padded.stored = true
	if transposed {
		return s.transpose(padded)
	}
	return padded
}

func inVectors(at *Index, v Var, extent, lanes int) bool {
	return extent%lanes == 0 && at.Along(v).Vector(lanes)
}

// prepareOperands copies each heavily reused operand to a strided matrix, unless it already is one.
// The copy is made just before the matmul, so it is live only briefly.
func (p *planner) prepareOperands(matmul *node) {
	for i, x := range matmul.operands() {
		if x.dtype == ir.I8 && p.KMajorInt8 {
			p.makeKMajor(matmul, i)
			continue
		}
		base, uses := x, reuse(matmul, i)
		for !base.stored && (base.isView() || base.picks(matrixSize(x))) {
			if base.op == ir.OpGather {
				uses *= max(base.size()/base.in[0].size(), 1) // each matrix is picked that often
			}
			base = base.in[0]
		}
		if !p.Unfused && (uses <= maxOperandReuse || uses <= maxPackedReuse && !base.stored) && !p.scatters(matmul, i) {
			continue
		}
		if p.reorders(matmul, i) {
			matmul.in[i] = p.copyOf(x)
			continue
		}
		matmul.in[i] = p.viewOfCopy(x, matrixSize(x))
		o := newLowering(nil).operand(matmul, i)
		// A copy of overlapping windows would be many times the size of their source.
		gathers := o.Gathered() && (uses <= maxGatheredReuse || x.size() > base.size() && hasWindow(x)) || p.indexes(matmul, i, o)
		if o.Matrix == nil && !gathers {
			matmul.in[i] = p.copyOf(x)
		}
	}
}

// indexes reports whether the device reads o, an operand of matmul, by tables of offsets.
func (p *planner) indexes(matmul *node, i int, o Operand) bool {
	if !p.Tiled || o.DType != ir.F32 {
		return false
	}
	if o.Outer == Col {
		return o.Permuted() && newLowering(nil).operand(matmul, i-1).Separable()
	}
	return o.Separable()
}

// scatters reports whether an operand that is used many times would be computed from elements
// that are not adjacent, which takes a CPU many times as long as a copy in tiles.
func (p *planner) scatters(matmul *node, i int) bool {
	if !p.Tiled || reuse(matmul, i) <= maxOperandReuse {
		return false
	}
	o := newLowering(nil).operand(matmul, i)
	return o.Value.Uses.Has(K) && o.Value.Uses.Has(o.Outer) && !slices.ContainsFunc(Reachable(o.Value), func(e *Expr) bool {
		return e.Uses.Has(K) && e.Uses.Has(o.Outer) && (e.RunsAlong(K) || e.RunsAlong(o.Outer))
	})
}

// reorders reports whether an operand needs a copy even if what it is a view of is stored.
func (p *planner) reorders(matmul *node, i int) bool {
	base := underViews(matmul.in[i])
	if !p.Tiled || base.stored || base == matmul.in[i].flat() {
		return false
	}
	base.stored = true
	o := newLowering(nil).operand(matmul, i)
	base.stored = false
	return o.Matrix == nil && !o.Gathered() && !p.indexes(matmul, i, o)
}

// hasWindow reports whether one of the inlined views of x is a window.
func hasWindow(x *node) bool {
	for ; x.isView() && !x.stored; x = x.in[0] {
		if x.op == ir.OpWindow {
			return true
		}
	}
	return false
}

// viewOfCopy returns x as views of a stored node. If the node under x's views is not stored, it adds a
// copy.
func (p *planner) viewOfCopy(x *node, matrix int) *node {
	if x.stored {
		return x
	}
	if !x.isView() && !x.picks(matrix) {
		x = p.copyOf(x)
		x.unfusable, x.operand = true, true
		return x
	}
	view := *x
	view.in = append([]*node{p.viewOfCopy(x.in[0], matrix)}, x.in[1:]...)
	if slices.Equal(view.in, x.in) {
		return x
	}
	return p.push(view)
}

// Gathered reports whether o is a plain load of aligned vectors, and no term of its index depends on
// both axes. A GPU can copy such an operand to shared memory without going through registers.
func (o Operand) Gathered() bool {
	mixed := func(t Term) bool { return t.Uses().Has(K) && t.Uses().Has(o.Outer) }
	return (o.InVectors(K) || o.InVectors(o.Outer)) && !slices.ContainsFunc(o.Value.Index.Terms, mixed)
}

// Separable reports whether o is a plain load at an index whose every term depends on one
// variable, and on no data.
func (o Operand) Separable() bool {
	mixed := func(t Term) bool { return bits.OnesCount8(uint8(t.Uses())) != 1 || len(t.checks(nil)) > 0 }
	return o.Value.Op == OpLoad && o.Value.DType == o.DType && !slices.ContainsFunc(o.Value.Index.Terms, mixed)
}

// Permuted reports whether o is a matrix with contiguous lines, but for the order of K's digits.
func (o Operand) Permuted() bool {
	if o.Matrix != nil || !o.Separable() || o.Value.Index.Along(o.Outer).Run != 0 {
		return false
	}
	digits := slices.DeleteFunc(slices.Clone(o.Value.Index.Terms), func(t Term) bool { return !t.Uses().Has(K) })
	tiles := func(weight func(Term) int) bool { // whether the digits make up each number below K once
		slices.SortFunc(digits, func(a, b Term) int { return weight(a) - weight(b) })
		covered := 1
		for _, t := range digits {
			if !t.Plain() || weight(t) != covered {
				return false
			}
			covered *= t.Max() + 1
		}
		return covered == o.K
	}
	return tiles(func(t Term) int { return t.Div }) && tiles(func(t Term) int { return t.Coef })
}

// InVectors reports whether o is a plain load of aligned vectors along K, or along o.Outer.
func (o Operand) InVectors(v Var) bool {
	extent := o.Extent
	if v == K {
		extent = o.K
	}
	return o.Value.Op == OpLoad && o.Value.DType == o.DType && inVectors(o.Value.Index, v, extent, vectorBytes/o.DType.Bytes())
}

// matrixPosition returns the index of the element (Batch, row, col) of x, a batch of matrices.
func (l *lowering) matrixPosition(x *node, row, col Var) *Index {
	last := len(x.shape) - 1
	batches, rows, cols := ir.Size(x.shape[:last-1]), x.shape[last-1], x.shape[last]
	return l.join([]*Index{l.variable(Batch, batches), l.variable(row, rows), l.variable(col, cols)}, batches, rows, cols)
}

// operand lowers input i of a matmul.
func (l *lowering) operand(matmul *node, i int) Operand {
	x := matmul.in[i]
	rows, cols := x.shape[len(x.shape)-2], x.shape[len(x.shape)-1]
	var o Operand
	if i%2 == 0 {
		o = Operand{Outer: Row, Extent: rows, K: cols, Value: l.value(x, l.matrixPosition(x, Row, K))}
	} else {
		o = Operand{Outer: Col, Extent: cols, K: rows, Value: l.value(x, l.matrixPosition(x, K, Col))}
	}
	o.DType = x.dtype
	o.Matrix = l.matrix(o)
	return o
}

// matrix returns the strided matrix that o loads, if it does.
func (l *lowering) matrix(o Operand) *Matrix {
	e := o.Value
	if e.Op != OpLoad || e.DType != o.DType {
		return nil
	}
	m := Matrix{Slot: e.Slot}
	var start []Term
	for _, t := range e.Index.Terms {
		whole := t.Plain() && t.Div == 1 && t.Mod == 0
		switch {
		case whole && t.Var == o.Outer:
			m.Stride = t.Coef
		case whole && t.Var == K:
			m.KStride = t.Coef
		case t.Uses()&^(1<<Batch) == 0:
			start = append(start, t)
		default:
			return nil
		}
	}
	if o.K == 1 {
		m.KStride = 1
		if m.Stride == 1 {
			m.KStride = o.Extent
		}
	}
	if o.Extent == 1 {
		m.Stride = 1
		if m.KStride == 1 {
			m.Stride = o.K
		}
	}
	if min(m.Stride, m.KStride) != 1 {
		return nil
	}
	m.Start = l.sum(e.Index.Const, start)
	return &m
}
