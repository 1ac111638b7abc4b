package cpu

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// This file packs the operands of an int8 matmul as simd's quads. The planner has made K a
// multiple of 16.

// maxInt8K is maxK for int8.
const maxInt8K = 768

// inPlace returns x's matrix from its element (i, K) on, with four bytes in each word.
func (x *operand) inPlace(f *frame, i, k int) simd.Tile {
	m := x.matrix
	memory := f.slots[m.Slot][f.locate(x.start, 0, 0)+i*m.Stride+k*m.KStride:]
	return simd.Dense(simd.As[float32](memory), max(m.Stride, m.KStride)/4)
}

// isKMajor reports whether x is a matrix whose rows in memory run along K.
func (x *operand) isKMajor() bool { return x.matrix != nil && x.matrix.KStride == 1 }

// quads returns part of x, with a row of quads for each line. It computes them unless x is K-major.
func (x *operand) quads(f *frame, lines, kSpan span) simd.Tile {
	if x.isKMajor() {
		return x.inPlace(f, lines.first, kSpan.first)
	}
	elements := f.w.scratch[3].words(lines.n * kSpan.n)
	x.read(f, simd.Dense(elements, kSpan.n), true, lines, kSpan)
	f.path.Narrow(ir.I8, simd.As[uint8](elements), elements) // each byte lands on a word that has been read
	return simd.Dense(elements, kSpan.n/4)
}

// leftInt8 is left for int8.
func (x *operand) leftInt8(f *frame, rows, kSpan span) simd.Left {
	return f.path.PackInt8(&f.w.int8, f.w.scratch[0].words(rows.n*kSpan.n/4), x.quads(f, rows, kSpan), rows.n, kSpan.n)
}

// packInt8 writes part of x to a panel of B.
func (x *operand) packInt8(f *frame, out simd.Tile, cols, kSpan span) {
	quads := kSpan.n / 4
	if x.matrix != nil && !x.isKMajor() {
		f.w.apply(simd.Interleave, out, x.inPlace(f, cols.first, kSpan.first), simd.Tile{}, quads, cols.n)
	} else {
		f.w.transpose(out, x.quads(f, cols, kSpan), cols.n, quads)
	}
	f.w.apply(simd.Xor, out, out, simd.Int8Offset, 1, quads*out.Stride)
}

// dotsInt8 is dots for two K-major matrices of int8.
func (t partial) dotsInt8(w *worker, sums simd.Tile, b block) {
	left, right := t.a.inPlace(&w.frames[0], b.rows.first, t.kSpan.first), t.b.inPlace(&w.frames[1], b.cols.first, t.kSpan.first)
	for i := range b.rows.n {
		w.args = simd.Args{Out: sums.From(i, 0), X: right, Y: left.From(i, 0), Rows: b.cols.n, Cols: t.kSpan.n / 4}
		w.path.DotsInt8(&w.args)
	}
}

// A scaling turns integer sums into floats, and multiplies them by the kernel's factors.
type scaling struct {
	routine *routine
	factors []*step
}

// newScaling returns nil if k has no factors.
func newScaling(k *plan.Kernel, path *simd.Path) *scaling {
	if len(k.Factors) == 0 {
		return nil
	}
	s := &scaling{routine: newRoutine(k, path, plan.Row, plan.Col)}
	for _, e := range k.Factors {
		factor := s.routine.lower(e)
		factor.result = true
		s.factors = append(s.factors, factor)
	}
	s.routine.finish()
	return s
}

// apply scales the sums of b in place.
func (s *scaling) apply(w *worker, sums simd.Tile, b block) {
	f, width := &w.frames[2], w.path.Pad(b.cols.n)
	f.start(w, s.routine, w.slots, [plan.NumVars]int{plan.Batch: b.batch})
	for i := 0; i < b.rows.n; i += tileWords / width {
		rows, tile := b.rows.part(i, tileWords/width), sums.From(i, 0)
		f.eval(rows.first, b.cols.first, rows.n, b.cols.n)
		w.apply(simd.ToFloat, tile, tile, tile, rows.n, width)
		for factors := range slices.Chunk(s.factors, 2) {
			op := simd.Mul
			if len(factors) == 2 {
				op, w.args.Z = simd.MulMul, f.values[factors[1].id]
			}
			w.apply(op, tile, tile, f.values[factors[0].id], rows.n, width)
		}
	}
}
