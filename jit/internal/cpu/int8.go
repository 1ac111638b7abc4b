package cpu

import "github.com/heddle-ml/heddle/jit/internal/cpu/simd"

// This file reads the operands of an int8 matmul as simd's pairs. The planner has made K a
// multiple of 16.

// bytes returns a K-major matrix of I8 from its element (i, K) on.
func (x *operand) bytes(f *frame, i, k int) []byte {
	return f.slots[x.matrix.Slot][f.locate(x.start, 0, 0)+i*x.matrix.Stride+k:]
}

// widen sets the rows of out to the pairs of some lines of a K-major matrix.
func (x *operand) widen(f *frame, out simd.Tile, lines, kSpan span) {
	memory := x.bytes(f, lines.first, kSpan.first)
	for i := range lines.n {
		f.path.WidenPairs(out.Row(i, kSpan.n/2), memory[i*x.matrix.Stride:])
	}
}

// readPairs copies part of x to out, whose rows run across K.
func (x *operand) readPairs(f *frame, out simd.Tile, lines, kSpan span) {
	w := f.w
	if x.matrix != nil {
		pairs := simd.Dense(w.scratch[3].words(lines.n*kSpan.n/2), kSpan.n/2)
		x.widen(f, pairs, lines, kSpan)
		w.transpose(out, pairs, lines.n, kSpan.n/2)
		return
	}
	width := f.path.Pad(lines.n)
	elements := w.scratch[3].words(kSpan.n * width)
	x.read(f, simd.Dense(elements, width), false, lines, kSpan)
	w.apply(simd.Pair, out, simd.Dense(elements, 2*width), simd.Dense(elements[width:], 2*width), kSpan.n/2, width)
}

// leftPairs is left for int8.
func (x *operand) leftPairs(f *frame, rows, kSpan span) simd.Left {
	data := f.w.scratch[0].words(slabRows * maxK)
	if x.matrix != nil {
		x.widen(f, simd.Dense(data, kSpan.n/2), rows, kSpan)
		return simd.Left{Data: data, Stride: kSpan.n / 2, KStride: 1}
	}
	x.readPairs(f, simd.Dense(data, slabRows), rows, kSpan)
	return simd.Left{Data: data, Stride: 1, KStride: slabRows}
}

// dotPairs is dots for two K-major matrices of int8.
func (t partial) dotPairs(w *worker, sums simd.Tile, b block) {
	words := t.kSpan.n / 2
	left := simd.Dense(w.scratch[0].words(b.rows.n*words), words)
	t.a.widen(&w.frames[0], left, b.rows, t.kSpan)
	right := simd.Dense(simd.As[float32](t.b.bytes(&w.frames[1], b.cols.first, t.kSpan.first)), t.b.matrix.Stride/4)
	for i := range b.rows.n {
		w.args = simd.Args{Out: sums.From(i, 0), X: right, Y: left.From(i, 0), Rows: b.cols.n, Cols: words}
		w.path.DotPairs(&w.args)
	}
}
