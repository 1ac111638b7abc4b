package simd

// An int8 matmul widens its operands to pairs: words of two 16-bit integers, for consecutive
// values of K. One instruction multiplies two pairs and adds the products, exactly. The matmul
// of floats thus serves for int8 with half as many steps, and sums of 32-bit integers.

// Pairs holds a path's loops for int8. Their name is "" if they are plain Go.
type Pairs struct {
	Name     string
	multiply [StripRows][4]func(*microArgs)
	widen    func(dst []float32, src []byte)
	dots     func(*Args)
}

func portablePairs() (p Pairs) {
	p.widen, p.dots = widenPairs, dotPairs
	for rows := range p.multiply {
		for vectors := range p.multiply[rows] {
			p.multiply[rows][vectors] = func(m *microArgs) { multiplyPairs(m, rows+1) }
		}
	}
	return p
}

// WidenPairs sets dst to the signed bytes of src, two in each word.
func (p *Path) WidenPairs(dst []float32, src []byte) {
	whole := len(dst) &^ (p.Lanes - 1)
	if whole > 0 {
		p.Pairs.widen(dst[:whole], src[:2*whole])
	}
	widenPairs(dst[whole:], src[2*whole:])
}

// DotPairs is Dots for integers. A row of a.Y has a.Cols pairs, and one of a.X twice as many signed bytes.
func (p *Path) DotPairs(a *Args) {
	_ = a.X.Row(a.Rows-1, a.Cols/2) // assembly checks no bounds
	p.Pairs.dots(a)
}

func widenPairs(dst []float32, src []byte) {
	halves := As[int16](dst)
	for i := range halves {
		halves[i] = int16(int8(src[i]))
	}
}

func multiplyPairs(m *microArgs, rows int) {
	a, b, cols := As[int16](m.a), As[int16](m.b), len(m.c)-(rows-1)*m.cStride
	for i := range rows {
		sums := As[int32](m.c)[i*m.cStride:][:cols]
		if !m.add {
			clear(sums)
		}
		for k := range m.kSize {
			x, y := a[2*(i*m.aStride+k*m.aKStride):], b[2*k*m.bKStride:]
			for j := range sums {
				sums[j] += int32(x[0])*int32(y[2*j]) + int32(x[1])*int32(y[2*j+1])
			}
		}
	}
}

func dotPairs(a *Args) {
	y := As[int16](a.Y.Row(0, a.Cols))
	for i := range a.Rows {
		for k, x := range As[int8](a.X.Row(i, a.Cols/2)) {
			As[int32](a.Out.Data)[i] += int32(x) * int32(y[k])
		}
	}
}
