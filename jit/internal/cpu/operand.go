package cpu

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// An operand is A or B of a matmul. A routine packs it, and widens and computes it as
// needed, unless the micro-kernel can read it in place or it has tables.
type operand struct {
	routine *routine
	value   *step
	// alongK is set if the routine's vectors run along K.
	alongK bool

	int8 bool

	matrix *plan.Matrix // nil unless it holds F32, or I8 in aligned vectors
	start  *address

	// If one of these is not nil, it takes the place of the routine.
	tables *tables
	scaled *scaled
}

// runsAlongK reports whether o is best read in vectors along K.
func runsAlongK(o plan.Operand) bool {
	exprs := plan.Reachable(o.Value)
	return contiguous(exprs, plan.K, o.Outer) > contiguous(exprs, o.Outer, plan.K) || !o.Value.Uses.Has(o.Outer)
}

// newOperand lowers o.
func newOperand(k *plan.Kernel, o plan.Operand, path *simd.Path) *operand {
	x, v := &operand{alongK: runsAlongK(o)}, o.Outer
	r := newRoutine(k, path, plan.K, v)
	if x.alongK {
		r = newRoutine(k, path, v, plan.K)
	}
	value := r.lower(o.Value)
	if o.Value.DType != o.DType {
		value = r.cast(value, o.Value.DType.Class(), o.DType)
	}
	x.routine, x.value = r, r.result(value)
	x.int8 = o.DType == ir.I8
	if x.alongK && v == plan.Col {
		x.scaled = newScaled(k, o, path)
	}
	if o.Matrix != nil && len(o.Value.Inputs()) == 0 && (o.DType == ir.F32 || x.int8 && (o.InVectors(plan.K) || o.InVectors(v))) {
		x.matrix = o.Matrix
		x.start, _ = r.address(o.Matrix.Start)
	}
	r.finish()
	return x
}

// steps returns how many words of x a span of K fills.
func (x *operand) steps(kSpan span) int {
	if x.int8 {
		return kSpan.n / 4
	}
	return kSpan.n
}

// memory returns the matrix from its element (i, K) on.
func (x *operand) memory(f *frame, i, k int) []float32 {
	m := x.matrix
	return simd.As[float32](f.slots[m.Slot])[f.locate(x.start, 0, 0)+i*m.Stride+k*m.KStride:]
}

// left returns part of x as the A operand.
func (x *operand) left(f *frame, rows, kSpan span) simd.Left {
	if x.tables != nil {
		return x.tables.left(f.w, f.origin[plan.Batch], rows, kSpan)
	}
	if x.int8 {
		return x.leftInt8(f, rows, kSpan)
	}
	if m := x.matrix; m != nil && m.KStride == 1 {
		return simd.Left{Data: x.memory(f, rows.first, kSpan.first), Stride: m.Stride, KStride: 1}
	}
	a := simd.Left{Data: f.w.scratch[0].words(max(slabRows*maxK, rows.n*f.path.Pad(kSpan.n))), Stride: 1, KStride: slabRows}
	stride := slabRows
	if x.alongK {
		stride = f.path.Pad(kSpan.n)
		a.Stride, a.KStride = stride, 1
	}
	x.read(f, simd.Dense(a.Data, stride), x.alongK, rows, kSpan)
	return a
}

// right returns part of x as the B operand, for the given number of rows.
func (x *operand) right(f *frame, cols, kSpan span, rows int) simd.Right {
	panel := f.path.Panel
	if m := x.matrix; m != nil && !x.int8 && m.Stride == 1 && cols.n == f.path.Pad(cols.n) &&
		(rows <= simd.StripRows || m.KStride <= panel) {
		return simd.Right{Data: x.memory(f, cols.first, kSpan.first), PanelStride: panel, KStride: m.KStride}
	}
	stride := min(panel, f.path.Pad(cols.n))
	b := simd.Right{PanelStride: stride * x.steps(kSpan), KStride: stride}
	b.Data = f.w.scratch[1].words(ceilDiv(cols.n, panel) * b.PanelStride)
	for j := 0; j < cols.n; j += panel {
		some, out := cols.part(j, panel), b.Data[j/panel*b.PanelStride:][:b.PanelStride]
		if some.n != f.path.Pad(some.n) {
			clear(out) // stale values in the padding might be subnormal, which is slow
		}
		switch {
		case x.tables != nil:
			x.tables.pack(f.w, simd.Dense(out, stride), f.origin[plan.Batch], some, kSpan)
		case x.int8:
			x.packInt8(f, simd.Dense(out, stride), some, kSpan)
		default:
			x.read(f, simd.Dense(out, stride), false, some, kSpan)
		}
	}
	return b
}

// read copies part of x to out, whose rows run along K or across it.
func (x *operand) read(f *frame, out simd.Tile, alongK bool, lines, kSpan span) {
	if x.scaled != nil && alongK {
		x.scaled.dequantize(f, out, lines, kSpan)
		return
	}
	if x.scaled != nil {
		upright := simd.Dense(f.w.columns.words(lines.n*kSpan.n), kSpan.n)
		x.scaled.dequantize(f, upright, lines, kSpan)
		f.w.transpose(out, upright, lines.n, kSpan.n)
		return
	}
	outer, inner := kSpan, lines
	if x.alongK {
		outer, inner = lines, kSpan
	}
	// Tiles are at least one vector high, for the transposition.
	width := evenPartSize(inner.n, tileWords/f.path.Lanes, f.path.Lanes)
	height := tileWords / width &^ (f.path.Lanes - 1)
	for i := 0; i < outer.n; i += height {
		for j := 0; j < inner.n; j += width {
			rows, cols := outer.part(i, height), inner.part(j, width)
			f.eval(rows.first, cols.first, rows.n, cols.n)
			if tile := f.values[x.value.id]; alongK == x.alongK {
				f.w.copyTile(out.From(i, j), tile, rows.n, cols.n)
			} else {
				f.w.transpose(out.From(j, i), tile, rows.n, cols.n)
			}
		}
	}
}
