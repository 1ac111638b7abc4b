package simd

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// randomBytes returns a tile of random bytes, of which half lie where products begin to saturate or are largest.
func randomBytes(seed uint64, rows, cols int) Tile {
	edges := []int8{-128, -127, -65, -64, -1, 0, 1, 2, 64, 65, 127}
	r, t := rand.New(rand.NewPCG(seed, 1)), Dense(make([]float32, rows*(cols/4+1)), cols/4+1)
	for i := range As[int8](t.Data) {
		As[int8](t.Data)[i] = [2]int8{int8(r.Uint32()), edges[r.IntN(len(edges))]}[r.IntN(2)]
	}
	return t
}

func byteAt(t Tile, i, j int) int32 { return int32(As[int8](t.From(i, 0).Data)[j]) }

// checkInt8 multiplies a by the transpose of b three times: twice with Multiply, and once with DotsInt8.
func checkInt8(t *testing.T, p *Path, a, b Tile, rows, cols, kSize int) {
	t.Helper()
	right := Dense(make([]float32, kSize/4*cols), cols)
	p.Transpose(&Args{Out: right, X: b, Rows: cols, Cols: kSize / 4})
	p.Do(Xor, &Args{Out: right, X: right, Y: Int8Offset, Rows: kSize / 4, Cols: cols})
	left := p.PackInt8(new(Int8Left), make([]float32, rows*kSize/4), a, rows, kSize)

	sums := Dense(normal(3, rows*(cols+1)), cols+1)
	want := As[int32](slices.Clone(sums.Data))
	for _, add := range []bool{false, true} {
		p.Multiply(&MatMul{
			C: sums, A: left, B: Right{right.Data, p.Panel, cols}, Rows: rows, Cols: cols, K: kSize / 4, Add: add,
			Ahead: make([]uintptr, rows%3*rows),
		})
	}
	for i := range rows {
		p.DotsInt8(&Args{Out: sums.From(i, 0), X: b, Y: a.From(i, 0), Rows: cols, Cols: kSize / 4})
		for j := range cols {
			var sum int32
			for k := range kSize {
				sum += byteAt(a, i, k) * byteAt(b, j, k)
			}
			want[i*sums.Stride+j] = 3 * sum
		}
	}
	require.Equal(t, want, As[int32](sums.Data), "%d×%d×%d", rows, cols, kSize)
}

func TestMultiplyInt8(t *testing.T) {
	eachPath(t, func(t *testing.T, p *Path) {
		check := func(rows, cols, kSize int) {
			checkInt8(t, p, randomBytes(1, rows, kSize), randomBytes(2, cols, kSize), rows, cols, kSize)
		}
		for rows := 1; rows <= 2*int8StripRows; rows++ {
			for cols := p.Lanes; cols <= p.Panel+p.Lanes; cols += p.Lanes {
				check(rows, cols, 16*(1+(rows+cols/p.Lanes)%7))
			}
		}
		check(int8StripRows, p.Panel, 112) // B is dense, as the unrolled loop needs
		check(3, 5*p.Panel+p.Lanes, 48)
		check(MaxInt8Rows, p.Lanes, MaxInt8K)
	})
}

// Every pair of bytes of A meets the largest and the smallest bytes of B.
func TestInt8NeverSaturates(t *testing.T) {
	const rows, kSize = 2 << 16 / MaxInt8K, MaxInt8K
	a := Dense(make([]float32, rows*kSize/4), kSize/4)
	for i := range As[uint16](a.Data) {
		As[uint16](a.Data)[i] = uint16(i)
	}
	eachPath(t, func(t *testing.T, p *Path) {
		b := Dense(make([]float32, p.Lanes*kSize/4), kSize/4)
		for i := range As[uint16](b.Data) {
			As[uint16](b.Data)[i] = []uint16{0x7f7f, 0x7f80, 0x807f, 0x8080}[i/(kSize/2)%4]
		}
		checkInt8(t, p, a, b, rows, p.Lanes, kSize)
	})
}

func TestFewPairsOfNormalRowsAreResiduals(t *testing.T) {
	const rows, kSize = 48, 576
	x, a := normal(1, rows*kSize), Dense(make([]float32, rows*kSize/4), kSize/4)
	for i := range rows {
		row := x[i*kSize:][:kSize]
		scale := 127 / max(slices.Max(row), -slices.Min(row))
		for k, v := range row {
			As[int8](a.Data)[i*kSize+k] = int8(v * scale)
		}
	}
	eachPath(t, func(t *testing.T, p *Path) {
		left := p.PackInt8(new(Int8Left), make([]float32, len(a.Data)), a, rows, kSize)
		assert.Less(t, len(left.Int8.residuals), len(a.Data)/20)
	})
}

func TestInterleave(t *testing.T) {
	const rows, cols = 3, 48
	x := randomBytes(1, 4*rows, cols)
	eachPath(t, func(t *testing.T, p *Path) {
		got, want := Dense(normal(2, rows*(cols+1)), cols+1), Dense(normal(2, rows*(cols+1)), cols+1)
		p.Do(Interleave, &Args{Out: got, X: x, Rows: rows, Cols: cols})
		for k := range 4 * rows {
			for j := range cols {
				As[int8](want.From(k/4, j).Data)[k%4] = int8(byteAt(x, k, j))
			}
		}
		require.Equal(t, As[uint32](want.Data), As[uint32](got.Data))
	})
}

func BenchmarkMultiplyInt8(b *testing.B) {
	const rows, cols, kSize = 48, 192, 576
	a := Dense(make([]float32, rows*kSize/4), kSize/4)
	for i, v := range normal(1, rows*kSize) {
		As[int8](a.Data)[i] = int8(max(-127, min(127, 38*v)))
	}
	for _, p := range Paths() {
		b.Run(p.Name, func(b *testing.B) {
			x := &MatMul{
				C: Dense(normal(1, rows*cols), cols), Rows: rows, Cols: cols, K: kSize / 4,
				B: Right{normal(3, kSize/4*cols), kSize / 4 * p.Panel, p.Panel},
			}
			left, quads := new(Int8Left), make([]float32, len(a.Data))
			for b.Loop() {
				x.A = p.PackInt8(left, quads, a, rows, kSize)
				p.Multiply(x)
			}
			b.ReportMetric(2*rows*cols*kSize*float64(b.N)/float64(b.Elapsed()), "GOP/s")
		})
	}
}
