package ptxsim

import "math"

// Every tensor-core product but Volta's is made of one step: an 8×8 matrix of
// sums gains the product of two 8×8 matrices of 16-bit floats.

// A square is an 8×8 matrix, widened, in row-major order.
type square [64]float32

// widen unpacks the matrix in a register (see matrix.go).
func (s *square) widen(v *vec, f *format) {
	if f == brain {
		for l, x := range v {
			s[2*l], s[2*l+1] = math.Float32frombits(x<<16), math.Float32frombits(x&0xFFFF0000)
		}
		return
	}
	table := halves()
	for l, x := range v {
		s[2*l], s[2*l+1] = table[uint16(x)], table[x>>16]
	}
}

// accumulate adds a·b to the sums in two registers: lane l holds element 2l in
// even and 2l+1 in odd. The products are exact, and are added in order of k.
func accumulate(even, odd *vec, a, b *square) {
	x, y := view[float32](even), view[float32](odd)
	for row := range 8 {
		e, o := x[4*row:][:4], y[4*row:][:4]
		c0, c1, c2, c3, c4, c5, c6, c7 := e[0], o[0], e[1], o[1], e[2], o[2], e[3], o[3]
		for k := range 8 {
			f, r := a[8*row+k], b[8*k:][:8]
			c0, c1, c2, c3 = c0+f*r[0], c1+f*r[1], c2+f*r[2], c3+f*r[3]
			c4, c5, c6, c7 = c4+f*r[4], c5+f*r[5], c6+f*r[6], c7+f*r[7]
		}
		e[0], o[0], e[1], o[1], e[2], o[2], e[3], o[3] = c0, c1, c2, c3, c4, c5, c6, c7
	}
}
