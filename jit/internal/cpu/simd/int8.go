package simd

import "math"

// An int8 matmul is the matmul of floats on quads: words that hold the bytes of four consecutive
// values of K. x86 multiplies signed bytes only by unsigned ones. So 128 is added to each byte
// of B, and each sum starts at -128 times the sum of its row of A.
//
// AVX2 adds the first two products of a quad in 16 bits, and the last two, and saturates. That
// cannot happen if the two bytes of A add up to at most 128 in magnitude, as 98% of the pairs in
// a normally distributed row do. The second byte of any other pair is moved to a list of
// residuals, whose products are added afterwards. Sums are thus exact for all values, and at
// worst take about as long as those of floats.

const (
	// int8StripRows is StripRows for int8, which leaves AVX2 the registers for its constant and products.
	int8StripRows = 4
	// MaxInt8Rows limits what is packed at once, since a residual has a byte for its row.
	MaxInt8Rows = 256
	// MaxInt8K does so too, since it has another byte for its quad.
	MaxInt8K = 4 * 256
	// int8Vector is the number of bytes that the assembly packs at a time.
	int8Vector = 32
)

// int8Loops are a path's loops for int8.
type int8Loops struct {
	name     string
	multiply [StripRows][4]func(*microArgs)
	// largestPair is the largest sum of a pair of bytes of A that multiply takes.
	largestPair int32
	packRow     func(dst []float32, src []byte, residuals []uint32, position uint32, largestPair int32) (sum int32, n int)
	// addResiduals is nil if every pair is within largestPair.
	addResiduals func(x *MatMul, residuals []uint32)
	dots         func(*Args)
}

func portableInt8() int8Loops {
	loops := int8Loops{largestPair: -2 * math.MinInt8, packRow: packInt8Row, dots: dotsInt8}
	for rows := range int8StripRows {
		for vectors := range loops.multiply[rows] {
			loops.multiply[rows][vectors] = func(m *microArgs) { multiplyInt8(m, rows+1) }
		}
	}
	return loops
}

// Int8 names the instructions that multiply int8, and is "" for plain Go.
func (p *Path) Int8() string { return p.int8.name }

// An Int8Left holds what the quads of an A need beside them. Its zero value is ready for [Path.PackInt8].
type Int8Left struct {
	starts [MaxInt8Rows]int32 // of each row's sums
	// A residual is a quad whose even bytes count as 0. They hold its position: byte 0 the quad's
	// number in its row, and byte 2 the row's.
	residuals []uint32
}

// PackInt8 returns the first kSize signed bytes of some rows of src as an A, which lies in dst and a.
// kSize is a multiple of 4. The B must have quads of bytes that are xored with [Int8Offset].
func (p *Path) PackInt8(a *Int8Left, dst []float32, src Tile, rows, kSize int) Left {
	quads, whole := Dense(dst, kSize/4), kSize&^(int8Vector-1)
	if most := rows * quads.Stride; cap(a.residuals) < most {
		a.residuals = make([]uint32, most)
	}
	residuals, n := a.residuals[:cap(a.residuals)], 0
	for i := range rows {
		to, from, position := quads.Row(i, quads.Stride), As[uint8](src.Row(i, quads.Stride)), uint32(i)<<16
		sum, found := p.int8.packRow(to, from[:whole], residuals[n:], position, p.int8.largestPair)
		n += found
		rest, found := packInt8Row(to[whole/4:], from[whole:], residuals[n:], position+uint32(whole/4), p.int8.largestPair)
		n += found
		a.starts[i] = -128 * (sum + rest)
	}
	a.residuals = residuals[:n]
	return Left{Data: dst, Stride: quads.Stride, KStride: 1, Int8: a}
}

// Int8Offset is the tile whose Xor with signed bytes adds 128 to each.
var Int8Offset = func() Tile {
	vector := make([]float32, len(lanes))
	fill(vector, math.Float32frombits(0x80808080))
	return Tile{Data: vector}
}()

// DotsInt8 is Dots for signed bytes, whose sums are integers. a.Cols counts quads, and is a multiple of 4.
func (p *Path) DotsInt8(a *Args) {
	_, _, _ = a.Out.Row(0, a.Rows), a.X.Row(a.Rows-1, a.Cols), a.Y.Row(0, a.Cols) // assembly checks no bounds
	p.int8.dots(a)
}

// packInt8Row copies src to dst but for its residuals, of which it returns the number. It also
// returns the sum of src. position is that of the first quad.
func packInt8Row(dst []float32, src []byte, residuals []uint32, position uint32, largestPair int32) (sum int32, n int) {
	for k, quad := range As[uint32](src) {
		var residual uint32
		for shift := 0; shift < 32; shift += 16 {
			pair := int32(int8(quad>>shift)) + int32(int8(quad>>(shift+8)))
			if max(pair, -pair) > largestPair {
				residual |= quad & (0xff00 << shift)
			}
			sum += pair
		}
		As[uint32](dst)[k] = quad ^ residual
		if residual != 0 {
			residuals[n] = residual | (position + uint32(k))
			n++
		}
	}
	return sum, n
}

func multiplyInt8(m *microArgs, rows int) {
	a, b, cols := As[int8](m.a), As[uint8](m.b), len(m.c)-(rows-1)*m.cStride
	for i := range rows {
		sums := As[int32](m.c)[i*m.cStride:][:cols]
		if !m.add {
			clear(sums)
		}
		for j := range sums {
			sums[j] += m.starts[i]
		}
		for k := range m.kSize {
			x, row := (*[4]int8)(a[4*(i*m.aStride+k):]), b[4*k*m.bKStride:]
			for j := range sums {
				y := (*[4]uint8)(row[4*j:])
				sums[j] += int32(x[0])*int32(y[0]) + int32(x[1])*int32(y[1]) + int32(x[2])*int32(y[2]) + int32(x[3])*int32(y[3])
			}
		}
	}
}

func dotsInt8(a *Args) {
	y := As[int8](a.Y.Row(0, a.Cols))
	for i := range a.Rows {
		for k, x := range As[int8](a.X.Row(i, a.Cols)) {
			As[int32](a.Out.Data)[i] += int32(x) * int32(y[k])
		}
	}
}

func interleave(a *Args) {
	for k := range 4 * a.Rows {
		out := As[uint8](a.Out.Row(k/4, a.Cols))
		for j, b := range As[uint8](a.X.Row(k, a.Cols/4)) {
			out[4*j+k%4] = b
		}
	}
}
