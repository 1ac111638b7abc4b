package ptxsim

// This file has the instructions that multiply signed bytes, four to a register, and add in
// 32 bits with wrapping.

func dotBytes(a, b uint32) uint32 {
	product := func(at int) int32 { return int32(int8(a>>at)) * int32(int8(b>>at)) }
	return uint32(product(0) + product(8) + product(16) + product(24))
}

func decodeDotBytes(d *decoder) action {
	d.needs(61)
	d.known([...]dtype{d.dtype(), d.dtype()} == [...]dtype{s32, s32})
	return d.elementwise(func(a, b, c uint64) uint64 { return uint64(dotBytes(uint32(a), uint32(b)) + uint32(c)) }, s32, b32, b32, s32)
}

// accumulateBytes adds an 8×16 matrix times the transpose of another to the sums in two
// registers. Lane 4g+t holds bytes 4t to 4t+3 of row g of each, and the sums (g, 2t) and (g, 2t+1).
func accumulateBytes(even, odd, a, b *vec) {
	for l := range warpSize {
		row, cols := a[l&^3:][:4], b[l%4*8:][:8]
		for t, word := range row {
			even[l] += dotBytes(word, cols[t])
			odd[l] += dotBytes(word, cols[4+t])
		}
	}
}

// decodeMMABytes decodes m8n8k16, and m16n8k32, which is two such matmuls along M and two along K.
func decodeMMABytes(d *decoder, large bool) action {
	d.needs(choose(large, 80, 75))
	d.known([...]dtype{d.dtype(), d.dtype(), d.dtype(), d.dtype()} == [...]dtype{s32, s8, s8, s32})
	n := choose(large, 2, 1)
	dst, a, b, c := d.results(2*n, s32), d.sources(n*n, b32), d.sources(n, b32), d.sources(2*n, s32)
	return aligned(func(w *warp) {
		var sums [4]vec
		for i, v := range c {
			sums[i] = w.regs[v.slot]
		}
		for i, v := range a {
			half := i % n
			accumulateBytes(&sums[2*half], &sums[2*half+1], &w.regs[v.slot], &w.regs[b[i/n].slot])
		}
		for i, v := range dst {
			w.regs[v.slot] = sums[i]
		}
	})
}
