package simd

// StripRows is the number of rows that the matmul keeps in registers.
const StripRows = 6

// Left is the A operand of a matmul, with its element (i, k) at Data[i·Stride + k·KStride].
// Its words are broadcast one at a time, so any layout will do.
type Left struct {
	Data            []float32
	Stride, KStride int
	// If these are not nil, the element is at Data[Offsets[i] + KOffsets[k]] instead, as that of a
	// convolution's patch is. Nothing checks their bounds. They need Path.Indexes.
	Offsets, KOffsets []int32
	// Int8 is set by [Path.PackInt8]. The words of A and B are then quads, which K counts, and those of C integers.
	Int8 *Int8Left
}

// Indexes reports whether a Left may have offsets.
func (p *Path) Indexes() bool { return p.indexed[0][0] != nil }

// Right is the B operand of a matmul, cut into panels of Path.Panel columns. Column j of
// panel p has its element k at Data[p·PanelStride + k·KStride + j].
type Right struct {
	Data                 []float32
	PanelStride, KStride int
}

// A MatMul sets C to A·B, or adds that to it. Cols is a multiple of Lanes.
type MatMul struct {
	C             Tile
	A             Left
	B             Right
	Rows, Cols, K int
	Add           bool
	// Ahead has the addresses of cache lines to prefetch meanwhile, as far as time allows.
	// Multiply empties it.
	Ahead []uintptr

	micro microArgs // here so that it need not be allocated
}

// microArgs is the part of a MatMul that fits in registers. Strides count words.
type microArgs struct {
	a, b, c                              []float32
	aStride, aKStride, bKStride, cStride int
	offsets, kOffsets                    []int32
	starts                               []int32 // of the sums of each row, for int8
	kSize                                int
	add                                  bool
	ahead                                []uintptr // no more than one for every two steps of K
}

// Multiply computes x. Each element is summed from zero in the order of k, and
// only then added to C.
func (p *Path) Multiply(x *MatMul) {
	m := &x.micro
	m.aStride, m.aKStride, m.bKStride, m.cStride = x.A.Stride, x.A.KStride, x.B.KStride, x.C.Stride
	m.kSize, m.add = x.K, x.Add
	kernels, strip := &p.multiply, StripRows
	if x.A.Int8 != nil {
		kernels, strip = &p.int8.multiply, int8StripRows
	} else if x.A.Offsets != nil {
		kernels, m.a, m.kOffsets = &p.indexed, x.A.Data, x.A.KOffsets[:x.K]
	}
	ahead, share := x.Ahead, 0
	if len(ahead) > 0 {
		calls := (x.Cols + p.Panel - 1) / p.Panel * ((x.Rows + strip - 1) / strip)
		x.Ahead, share = ahead[:0], min(x.K/2, len(ahead)/calls+1)
	}
	for j, panel := 0, 0; j < x.Cols; j, panel = j+p.Panel, panel+1 {
		cols := min(p.Panel, x.Cols-j)
		vectors := cols / p.Lanes
		// The slices end where the micro-kernel does, which checks its bounds.
		m.b = x.B.Data[panel*x.B.PanelStride:][:(x.K-1)*m.bKStride+cols]
		for i := 0; i < x.Rows; i += strip {
			last := min(strip, x.Rows-i) - 1
			if x.A.Offsets != nil {
				m.offsets = x.A.Offsets[i : i+last+1]
			} else {
				m.a = x.A.Data[i*m.aStride:][:last*m.aStride+(x.K-1)*m.aKStride+1]
			}
			if x.A.Int8 != nil {
				m.starts = x.A.Int8.starts[i:]
			}
			m.c = x.C.Data[i*m.cStride+j:][:last*m.cStride+cols]
			n := min(share, len(ahead))
			m.ahead, ahead = ahead[:n], ahead[n:]
			kernels[last][vectors-1](m)
		}
	}
	if x.A.Int8 != nil && len(x.A.Int8.residuals) > 0 {
		p.int8.addResiduals(x, x.A.Int8.residuals)
	}
}

// Dots adds to each word i of a.Out's first row the dot product of row i of a.X
// and the first row of a.Y.
func (p *Path) Dots(a *Args) { p.dots(a) }

// multiply is the portable micro-kernel, four columns wide. It takes two rows at
// a time, which is what sixteen registers hold.
func multiply(m *microArgs, rows int) {
	for i := 0; i < rows; i += 2 {
		upper, lower := m.a[i*m.aStride:], m.a[min(i+1, rows-1)*m.aStride:]
		var u0, u1, u2, u3, l0, l1, l2, l3 float32
		for k := range m.kSize {
			b := (*[4]float32)(m.b[k*m.bKStride:])
			u, l := upper[k*m.aKStride], lower[k*m.aKStride]
			u0, u1, u2, u3 = u0+u*b[0], u1+u*b[1], u2+u*b[2], u3+u*b[3]
			l0, l1, l2, l3 = l0+l*b[0], l1+l*b[1], l2+l*b[2], l3+l*b[3]
		}
		m.put(i, [4]float32{u0, u1, u2, u3})
		if i+1 < rows {
			m.put(i+1, [4]float32{l0, l1, l2, l3})
		}
	}
}

func (m *microArgs) put(i int, sums [4]float32) {
	c := (*[4]float32)(m.c[i*m.cStride:])
	if m.add {
		for j := range sums {
			sums[j] += c[j]
		}
	}
	*c = sums
}

func dots(a *Args) {
	y := a.Y.Row(0, a.Cols)
	for i := range a.Rows {
		x := a.X.Row(i, a.Cols)
		var s0, s1, s2, s3 float32
		for k := 0; k < len(x); k += 4 {
			u, v := (*[4]float32)(x[k:]), (*[4]float32)(y[k:])
			s0, s1, s2, s3 = s0+u[0]*v[0], s1+u[1]*v[1], s2+u[2]*v[2], s3+u[3]*v[3]
		}
		a.Out.Data[i] += (s0 + s1) + (s2 + s3)
	}
}
