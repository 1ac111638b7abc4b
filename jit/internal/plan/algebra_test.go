package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

// TestIndexAlgebra follows random arithmetic on both an Index and plain numbers.
func TestIndexAlgebra(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{1, 2, 3, 4, 6, 8, 12, 16, 24, 35})
		b, rows, cols := newBuilder(), size.Draw(t, "rows"), 4*size.Draw(t, "cols")
		type pair struct {
			x *Index
			f func(row, col int) int
		}
		pool := []pair{
			{b.variable(Row, rows), func(row, _ int) int { return row }},
			{b.variable(Col, cols), func(_, col int) int { return col }},
		}
		for range rapid.IntRange(1, 8).Draw(t, "steps") {
			pick := rapid.IntRange(0, len(pool)-1)
			p, q, n := pool[pick.Draw(t, "p")], pool[pick.Draw(t, "q")], size.Draw(t, "n")
			quotient, remainder := b.divMod(p.x, n)
			pool = append(pool,
				pair{quotient, func(r, c int) int { return p.f(r, c) / n }},
				pair{remainder, func(r, c int) int { return p.f(r, c) % n }},
				pair{b.offset(p.x, n), func(r, c int) int { return p.f(r, c) + n }},
				pair{b.add(p.x, q.x, n), func(r, c int) int { return p.f(r, c) + q.f(r, c)*n }})
		}
		for _, p := range pool {
			w := p.x.Along(Col)
			for i := range rows * cols {
				row, col := i/cols, i%cols
				want := p.f(row, col)
				got := p.x.Eval(&[NumVars]int{Row: row, Col: col}, nil)
				switch {
				case got != want || want > p.x.Max:
					t.Fatalf("%v at (%d, %d) is %d, want %d, at most %d", p.x, row, col, got, want, p.x.Max)
				case col > 0 && (w.Run == 0 || col%w.Run != 0) && want != p.f(row, col-1)+w.Stride:
					t.Fatalf("%v does not walk as %+v at (%d, %d)", p.x, w, row, col)
				case w.Vector(4) && col%4 == 0 && want%4 != 0:
					t.Fatalf("%v is not aligned at (%d, %d)", p.x, row, col)
				}
			}
		}
	})
}

func TestJoinUndoesSplit(t *testing.T) {
	b := newBuilder()
	for _, shape := range [][]int{{6, 35, 4}, {1, 840, 1}, {7, 1, 3, 40}} {
		x := b.variable(Col, 840)
		assert.Same(t, x, b.join(b.split(x, shape...), shape...), "%v", shape)
	}
}
