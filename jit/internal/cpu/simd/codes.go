package simd

// TableWords is the size of the table of Lookup.
const TableWords = 16

// lanes numbers the lanes of a vector, for the assembly.
var lanes = [16]int32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}

// Unpack fills dst with codes of 2, 4 or 8 bits from src, after skipping some.
// The first code of a word is in its lowest bits.
func (p *Path) Unpack(bits int, dst []float32, src []uint32, skip int) {
	head, n := min(-skip&(p.Lanes-1), len(dst)), 0
	if loop := p.unpack[bits]; loop != nil {
		n = (len(dst) - head) &^ (p.Lanes - 1)
		if n > 0 {
			loop(dst[head:][:n], As[uint8](src)[(skip+head)*bits/8:][:n*bits/8])
		}
	}
	unpack(bits, dst[:head], src, skip)
	unpack(bits, dst[head+n:], src, skip+head+n)
}

func unpack(bits int, dst []float32, src []uint32, skip int) {
	out, mask := As[uint32](dst), uint32(1)<<bits-1
	for i := range out {
		at := (skip + i) * bits
		out[i] = src[at>>5] >> (at & 31) & mask
	}
}

// Spread fills dst, which is whole vectors, with a run of copies of each word of
// src, after skipping some copies of the first. The last word fills what is left.
func (p *Path) Spread(dst, src []float32, run, skip int) {
	if whole := min(len(dst)/run, len(src)); run&(p.Lanes-1) == 0 && skip == 0 && whole > 0 {
		p.spread(dst[:whole*run], src[:whole], run)
		dst, src = dst[whole*run:], src[min(whole, len(src)-1):]
	}
	for _, v := range src[:len(src)-1] {
		p.Fill(dst[:run-skip], v)
		dst, skip = dst[run-skip:], 0
	}
	p.Fill(dst, src[len(src)-1])
}

func spread(dst, src []float32, run int) {
	for i, v := range src {
		fill(dst[i*run:][:run], v)
	}
}

func lookup(a *Args) {
	table := (*[TableWords]float32)(a.Y.Data)
	for i := range a.Rows {
		out, x := a.Out.Row(i, a.Cols), row[uint32](&a.X, i)
		for j := len(out) - 1; j >= 0; j-- { // backwards, as in unary
			out[j] = table[x[j*a.X.Step]%TableWords]
		}
	}
}
