package cpu

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// In most quantised formats a weight is code·scale + zero, where the last two hold for a run
// along K. A routine takes six passes over a tile for that. Here a coarse routine computes only
// the scales and the zeros, in whatever way the format has them, and one loop does the rest.

// longestRun bounds the runs that parts of K are aligned to. It divides maxK.
const longestRun = 128

// A scaled is an operand of that form.
type scaled struct {
	coarse      *routine // with a column for each run
	scale, zero *step

	code  simd.Code
	words *plan.Expr // the load of the codes
	start *address
	table *plan.Expr // the load that a TableNibble indexes
}

// newScaled returns nil unless o has that form.
func newScaled(k *plan.Kernel, o plan.Operand, path *simd.Path) *scaled {
	if !path.ReadsScaled() || o.DType != ir.F32 || o.K%simd.ScaledUnit != 0 {
		return nil
	}
	var code *plan.Expr
	s := new(scaled)
	for _, e := range plan.Reachable(o.Value) {
		if words, bits := unpacked(e, plan.K); bits >= 4 && words.Uses.Has(o.Outer) {
			code, s.words, s.code = e, words, map[int]simd.Code{8: simd.Byte, 4: simd.Nibble}[bits]
		}
	}
	if code == nil || s.words.Index.Along(o.Outer).Run != 0 {
		return nil
	}
	r := newRoutine(k, path, o.Outer, plan.K)
	r.grain, r.overreads = plan.GCD(o.Value.ConstantRunGiven(plan.K, code), longestRun), true
	if r.grain%simd.ScaledUnit != 0 {
		return nil
	}
	s.coarse = r
	scale, zero, ok := s.linear(o.Value, code)
	if !ok {
		return nil
	}
	s.scale, s.zero = r.result(scale), r.result(zero)
	var indices []*step
	s.start, indices = r.address(s.words.Index)
	for _, x := range r.steps {
		x.result = x.result || x.kind == stepLoad // see frame.load
	}
	for _, x := range indices {
		x.result = true
	}
	r.finish()
	return s
}

// linear returns the steps for which e is code·scale + zero, if there are such.
func (s *scaled) linear(e, code *plan.Expr) (scale, zero *step, ok bool) {
	r := s.coarse
	holds := func(e *plan.Expr) bool { return e.ConstantRun(plan.K)%r.grain == 0 }
	float := func(e *plan.Expr) *step { return r.cast(r.lower(e), e.DType.Class(), ir.F32) }
	switch index := tableIndex(e); {
	case e == code:
		return r.float(1), r.float(0), true
	case index != nil:
		ok = e.DType == ir.F32 && s.code == simd.Nibble && index.CannotFail() && index.In[0] == code
		s.code, s.table = simd.TableNibble, e
		return r.float(1), r.float(0), ok
	case e.Op == ir.OpCast && e.DType == ir.F32:
		return s.linear(e.In[0], code)
	case e.Op != ir.OpAdd && e.Op != ir.OpSub && e.Op != ir.OpMul || e.DType != ir.F32 && !smallOffset(e):
		return nil, nil, false
	}
	x, y := e.In[0], e.In[1]
	if holds(x) && e.Op != ir.OpSub {
		x, y = y, x
	}
	scale, zero, ok = s.linear(x, code)
	if !ok || !holds(y) {
		return nil, nil, false
	}
	op := floatOps[e.Op]
	switch {
	case op == simd.Mul && scale.kind == stepConstant && scale.value == 1:
		scale = float(y)
	case op == simd.Mul:
		scale = r.op(op, scale, float(y))
	}
	return scale, r.op(op, zero, float(y)), true
}

// smallOffset reports whether the integer e adds or subtracts a byte or a like constant, which floats do exactly too.
func smallOffset(e *plan.Expr) bool {
	y := e.In[1]
	for y.Op == ir.OpCast && y.DType == ir.I32 {
		y = y.In[0]
	}
	return e.DType == ir.I32 && e.Op != ir.OpMul && (y.DType.Bytes() == 1 || y.Op == ir.OpConst && max(y.Value, -y.Value) <= 256)
}

// each calls visit for parts of some lines, with the index of a part's first line among those.
// The parts of K must start at a run.
func (s *scaled) each(w *worker, batch int, lines, kSpan span, visit func(i int, part *simd.Scaled)) {
	f, part, runs := &w.coarse, &w.scaled, ceilDiv(kSpan.n, s.coarse.grain)
	f.start(w, s.coarse, w.slots, [plan.NumVars]int{plan.Batch: batch})
	if s.table != nil {
		copy(part.Table[:], simd.As[float32](w.slots[s.table.Slot])[s.table.Index.Const:])
	}
	part.Stride, part.Cols, part.Run = 4*s.start.outer.Stride, kSpan.n, s.coarse.grain
	height := tileWords / w.path.Pad(runs)
	for i := 0; i < lines.n; i += height {
		some := lines.part(i, height)
		f.eval(some.first, kSpan.first, some.n, runs)
		part.Rows, part.Codes = some.n, w.slots[s.words.Slot][4*f.locate(s.start, 0, 0):]
		part.Scales, part.Zeros = f.values[s.scale.id], f.values[s.zero.id]
		visit(i, part)
	}
}

// dequantize sets the rows of out to some lines.
func (s *scaled) dequantize(f *frame, out simd.Tile, lines, kSpan span) {
	s.each(f.w, f.origin[plan.Batch], lines, kSpan, func(i int, part *simd.Scaled) {
		part.Out = out.From(i, 0)
		f.path.Dequantize(s.code, part)
	})
}

// dots adds to each row of sums the dot products of that row of left with b's columns.
func (s *scaled) dots(w *worker, sums, left simd.Tile, b block, kSpan span) {
	s.each(w, b.batch, b.cols, kSpan, func(j int, part *simd.Scaled) {
		for i := range b.rows.n {
			part.Out, part.Vector = sums.From(i, j), left.Row(i, kSpan.n)
			w.path.DotScaled(s.code, part)
		}
	})
}

// unit returns what the parts of K must be multiples of. s may be nil.
func (s *scaled) unit(path *simd.Path) int {
	if s == nil {
		return path.Lanes
	}
	return s.coarse.grain
}
