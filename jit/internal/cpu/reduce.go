package cpu

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A reduction reduces each tile in 32 bits, and the tiles' results in float64, so that a
// long sum is as accurate as a short one.
type reduction struct {
	reduceOps
	number int
}

type reduceOps struct {
	along, down simd.Op
	integer     bool
	identity    float64
	combine     func(x, y float64) float64
}

var (
	floatSum = reduceOps{simd.SumAlong, simd.SumDown, false, 0, func(x, y float64) float64 { return x + y }}
	floatMax = reduceOps{simd.MaxAlong, simd.MaxDown, false, math.Inf(-1), larger}
	// Magnitudes are in the order of their bits as integers, with NaN last, and integers compare faster.
	magnitudeMax = reduceOps{simd.IntMaxAlong, simd.IntMaxDown, false, 0, larger}
	intSum       = reduceOps{simd.IntSumAlong, simd.IntSumDown, true, 0, wrappingSum}
	intMax       = reduceOps{simd.IntMaxAlong, simd.IntMaxDown, true, math.MinInt32, larger}
)

func larger(x, y float64) float64      { return max(x, y) }
func wrappingSum(x, y float64) float64 { return float64(int32(x) + int32(y)) }

// newReduction adds the step that accumulates e to a routine.
func newReduction(e *plan.Expr, number int, in *routine) *reduction {
	sum, largest := floatSum, floatMax
	if e.DType != ir.F32 {
		sum, largest = intSum, intMax
	} else if e.In[0].Op == ir.OpAbs {
		largest = magnitudeMax
	}
	r := &reduction{sum, number}
	in.add(step{kind: stepReduce, in: []*step{in.perColumn(in.lower(e.In[0]))}, reduction: r})
	if e.Op == ir.OpReduceMax {
		r.reduceOps = largest
	}
	return r
}

func (w *worker) reserveTotals(reductions, rows int) {
	w.height, w.totals = rows, resize(w.totals, reductions*rows)
}

func resize(s []float64, n int) []float64 { return slices.Grow(s[:0], n)[:n] }

func (w *worker) totalsOf(number int) []float64 { return w.totals[number*w.height:][:w.height] }

func (r *reduction) reset(w *worker) []float64 {
	totals := w.totalsOf(r.number)
	for i := range totals {
		totals[i] = r.identity
	}
	return totals
}

// accumulate adds x, a value of f's tile, to the totals.
func (r *reduction) accumulate(f *frame, x simd.Tile) {
	width := f.path.Pad(f.cols)
	op, n := r.down, f.cols
	if f.inner == plan.Col {
		op, n = r.along, f.rows
		r.pad(x, f.rows, f.cols, width)
	}
	out := f.w.scratch[0].words(tileWords)
	f.w.apply(op, simd.Dense(out, 0), x, x, f.rows, width)
	totals := f.w.totalsOf(r.number)[:n]
	if r.down == simd.SumDown { // the common case, without a call for each element
		for i, v := range out[:n] {
			totals[i] += float64(v)
		}
		return
	}
	for i, word := range out[:n] {
		v := float64(word)
		if r.integer {
			v = float64(int32(math.Float32bits(word)))
		}
		totals[i] = r.combine(totals[i], v)
	}
}

// pad fills the unused lanes of each row's last vector with the identity. A tile with unused
// lanes is always scratch memory, so it may be overwritten.
func (r *reduction) pad(x simd.Tile, rows, cols, width int) {
	word := float32(r.identity)
	if r.integer {
		word = math.Float32frombits(uint32(int32(r.identity)))
	}
	for j := cols; j < width; j++ {
		for i := range rows {
			x.Data[i*x.Stride+j] = word
		}
	}
}
