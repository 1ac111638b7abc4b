package simd

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
)

func TestConversions(t *testing.T) {
	const n = 4099
	x := samples(1, n)
	eachPath(t, func(t *testing.T, p *Path) {
		for d := ir.F32; d <= ir.Bool; d++ {
			words, value := x, func(x []float32, i int) float64 { return float64(x[i]) }
			if d.Class() != ir.F32 {
				value = func(x []float32, i int) float64 { return float64(As[int32](x)[i]) }
			}
			if d == ir.Bool {
				words = make([]float32, n)
				for i, v := range As[int32](x) {
					As[int32](words)[i] = v & 1
				}
			}
			memory, back := make([]byte, (n+1)*d.Bytes()), make([]float32, n+1)
			p.Narrow(d, memory, words)
			p.Widen(d, back[:n], memory)
			for i := range words {
				want, stored := d.Round(value(words, i)), d.Decode(memory[i*d.Bytes():])
				if stored != want && ulps(float32(stored), want) != 0 || ulps(float32(value(back, i)), want) != 0 {
					t.Fatalf("%g as %v is %g, and widens to %g; want %g", value(words, i), d, stored, value(back, i), want)
				}
			}
			require.Zero(t, d.Decode(memory[n*d.Bytes():]), "%v: stored past the end", d)
			require.Zero(t, back[n], "%v: widened past the end", d)
		}
	})
}

func TestFill(t *testing.T) {
	eachPath(t, func(t *testing.T, p *Path) {
		for n := range 40 {
			x := make([]float32, n+1)
			p.Fill(x[:n], 3)
			require.Equal(t, append(slices.Repeat([]float32{3}, n), 0), x)
		}
	})
}

func TestTranspose(t *testing.T) {
	eachPath(t, func(t *testing.T, p *Path) {
		for _, size := range [][2]int{{1, 1}, {16, 16}, {3, 40}, {32, 5}, {35, 50}} {
			rows, cols := size[0], size[1]
			x := Dense(normal(1, rows*(cols+1)), cols+1)
			got, want := make([]float32, cols*(rows+2)), make([]float32, cols*(rows+2))
			p.Transpose(&Args{Out: Dense(got, rows+2), X: x, Rows: rows, Cols: cols})
			for i := range rows {
				for j, v := range x.Row(i, cols) {
					want[j*(rows+2)+i] = v
				}
			}
			require.Equal(t, want, got, "%d×%d", rows, cols)
		}
	})
}
