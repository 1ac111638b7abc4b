package twin

import (
	"iter"
	"math"
	"slices"
)

func size(shape []int) int {
	n := 1
	for _, extent := range shape {
		n *= extent
	}
	return n
}

// positions yields each row-major position of shape with its coordinates.
func positions(shape []int) iter.Seq2[int, []int] {
	return func(yield func(int, []int) bool) {
		at := make([]int, len(shape))
		for i := range size(shape) {
			if !yield(i, at) {
				return
			}
			for axis := len(at) - 1; axis >= 0; axis-- {
				if at[axis]++; at[axis] < shape[axis] {
					break
				}
				at[axis] = 0
			}
		}
	}
}

// offset returns the position in shape that broadcasts to the coordinates at.
func offset(shape, at []int) (i int) {
	for axis, c := range at[len(at)-len(shape):] {
		if shape[axis] != 1 {
			i = i*shape[axis] + c
		}
	}
	return i
}

// with returns a copy of ints whose element i is n.
func with(ints []int, i, n int) []int {
	ints = slices.Clone(ints)
	ints[i] = n
	return ints
}

// common returns the shape that all of shapes broadcast to.
func common(shapes ...[]int) (all []int) {
	for _, shape := range shapes {
		all = append(slices.Repeat([]int{1}, max(len(shape)-len(all), 0)), all...)
		for i, n := range shape {
			if n != 1 {
				all[len(all)-len(shape)+i] = n
			}
		}
	}
	return all
}

func tabulate[T any](n int, f func(i int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = f(i)
	}
	return all
}

// A matrix is a strided window on spans.
type matrix struct {
	spans                           []Span
	start, rows, cols, down, across int
}

func dense(spans []Span, rows, cols int) matrix { return matrix{spans, 0, rows, cols, cols, 1} }

func (m matrix) at(i, j int) *Span { return &m.spans[m.start+i*m.down+j*m.across] }
func (m matrix) t() matrix         { return matrix{m.spans, m.start, m.cols, m.rows, m.across, m.down} }

// A ball is a span in the form that multiplies fastest.
type ball struct{ value, centre, reach float64 } // reach is |centre| + radius

// balls returns m's elements in row-major order, and whether all are known
// whole numbers.
func (m matrix) balls() (balls []ball, whole bool) {
	balls, whole = make([]ball, 0, m.rows*m.cols), true
	for i := range m.rows {
		for j := range m.cols {
			s := m.at(i, j)
			balls, whole = append(balls, ball{s.Value, (s.Lo + s.Hi) / 2, s.magnitude()}), whole && s.whole()
		}
	}
	return balls, whole
}

// product returns a·b as fp32 sums give it, in row-major order.
func product(a, b matrix) []Span {
	rows, wholeRows := a.balls()
	cols, wholeCols := b.t().balls()
	k := a.cols
	return tabulate(a.rows*b.cols, func(at int) Span {
		i, j := at/b.cols, at%b.cols
		var value, centre, inner, outer float64
		col := cols[j*k:][:k]
		for d, x := range rows[i*k:][:k] {
			y := &col[d]
			term := x.centre * y.centre
			value, centre, inner, outer = value+x.value*y.value, centre+term, inner+math.Abs(term), outer+x.reach*y.reach
		}
		t := total{Span{value, centre, centre}.widened(0, outer-inner), outer, k, !wholeRows || !wholeCols}
		if math.IsInf(outer, 0) || math.IsNaN(outer) { // balls have no infinities
			t = total{}
			for d := range k {
				t.add(a.at(i, d).times(*b.at(d, j)))
			}
		}
		return t.sum.widened(0, t.error())
	})
}
