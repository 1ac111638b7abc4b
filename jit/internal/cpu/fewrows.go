package cpu

import "github.com/heddle-ml/heddle/jit/internal/cpu/simd"

// A batch of decoding sequences has a few rows, which use each weight too seldom to pay for
// transposing it into panels. So the operands change places: the micro-kernel broadcasts the
// weights as they lie, and its vectors run along the rows.

const (
	maxSwappedRows = slabRows
	// maxStreamedCols is the widest block whose B is not packed. Each block reads A again.
	maxStreamedCols = 768
)

// swapped adds t to sums in that way.
func (t partial) swapped(w *worker, sums simd.Tile, b block) {
	const stripWords = 12 << 10 // of B that are decoded at once
	fa, fb, height, width := &w.frames[0], &w.frames[1], w.path.Pad(b.rows.n), w.path.Pad(b.cols.n)
	rows := t.a.right(fa, b.rows, t.kSpan, b.cols.n)
	both := w.scratch[3].words((height + b.rows.n) * width)
	transposed, upright := simd.Dense(both, height), simd.Dense(both[height*width:], width)
	strip := min(max(stripWords/t.kSpan.n/simd.StripRows, 1)*simd.StripRows, slabRows)
	for j := 0; j < b.cols.n; j += strip {
		cols := b.cols.part(j, strip)
		if t.b.matrix != nil {
			t.b.prefetch(w, b.batch, b.cols.part(j+strip, strip), t.kSpan)
		}
		w.multiply(transposed.From(j, 0), t.b.left(fb, cols, t.kSpan), rows, cols.n, height, t.kSpan.n, false)
	}
	clear(both[b.cols.n*height : width*height])
	w.transpose(upright, transposed, width, b.rows.n)
	w.apply(simd.Add, sums, sums, upright, b.rows.n, width)
}
