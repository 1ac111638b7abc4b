package simd

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPairs(t *testing.T) {
	eachPath(t, func(t *testing.T, p *Path) {
		for rows := 1; rows <= StripRows+1; rows++ {
			for cols := p.Lanes; cols <= p.Panel+p.Lanes; cols += p.Lanes {
				words := p.Lanes * (1 + (rows+cols/p.Lanes)%6)
				a, b := As[uint8](normal(1, rows*words/2)), As[uint8](normal(2, cols*words/2))
				a[0], a[1], b[0], b[1] = 0x80, 0x80, 0x80, 0x80 // whose products would saturate 16 bits
				left, byColumn, right := make([]float32, rows*words), make([]float32, cols*words), make([]float32, cols*words)
				p.WidenPairs(left, a)
				p.WidenPairs(byColumn[:3], b)
				p.WidenPairs(byColumn[3:], b[6:])
				p.Transpose(&Args{Out: Dense(right, cols), X: Dense(byColumn, words), Rows: cols, Cols: words})

				sums, want := Dense(normal(3, rows*cols), cols), make([]int32, rows*cols)
				for _, add := range []bool{false, true} {
					p.Multiply(&MatMul{C: sums, A: Left{Data: left, Stride: words, KStride: 1}, B: Right{right, p.Panel, cols}, Rows: rows, Cols: cols, K: words, Add: add, Pairs: true})
				}
				for i := range rows {
					p.DotPairs(&Args{Out: sums.From(i, 0), X: Dense(As[float32](b), words/2), Y: Dense(left[i*words:], 0), Rows: cols, Cols: words})
					for j := range cols {
						for k := range 2 * words {
							want[i*cols+j] += 3 * int32(int8(a[2*i*words+k])) * int32(int8(b[2*j*words+k]))
						}
					}
				}
				require.Equal(t, want, As[int32](sums.Data), "%d×%d×%d", rows, cols, words)
			}
		}
	})
}
