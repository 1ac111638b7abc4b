package ptxsim

func decodeMMA(d *decoder) action {
	d.require("sync", "aligned")
	shape := d.choice("m8n8k4", "m16n8k8", "m16n8k16", "m8n8k16", "m16n8k32")
	rowA, rowB := d.choice("row", "col") == "row", d.choice("row", "col") == "row"
	if shape == "m8n8k16" || shape == "m16n8k32" {
		d.known(rowA && !rowB)
		return decodeMMABytes(d, shape == "m16n8k32")
	}
	if d.has("tf32") {
		d.known(shape == "m16n8k8" && rowA && !rowB)
		return decodeMMATF32(d)
	}
	sum, elem := d.dtype(), d.dtype()
	d.known(sum == f32 && (elem == f16 || elem == bf16) && d.dtype() == elem && d.dtype() == f32)
	if shape == "m8n8k4" {
		d.needs(70)
		d.known(elem == f16)
		return decodeQuadPairMMA(d, rowA, !rowB)
	}
	d.known(rowA && !rowB)
	steps := choose(shape == "m16n8k8", 1, 2) // of 8 along k
	d.needs(choose(steps == 1 && elem == f16, 75, 80))
	dst, a, b, c := d.results(4, f32), d.sources(2*steps, b32), d.sources(steps, b32), d.sources(4, f32)

	// Registers of A and C hold the upper 8 rows and the lower by turns; B's
	// hold its transpose.
	return aligned(func(w *warp) {
		var sums [4]vec
		var left, right square
		for i, v := range c {
			sums[i] = w.regs[v.slot]
		}
		for k, v := range b {
			transpose(&w.scratch[0], &w.regs[v.slot])
			widen(&right, &w.scratch[0], elem.format)
			for half := range 2 {
				widen(&left, &w.regs[a[2*k+half].slot], elem.format)
				accumulate(&sums[2*half], &sums[2*half+1], &left, &right)
			}
		}
		for i, v := range dst {
			w.regs[v.slot] = sums[i]
		}
	})
}

// decodeQuadPairMMA decodes Volta's m8n8k4, in which lanes 4q to 4q+3 and the
// four from 4q+16 compute the q'th of four separate matmuls. An operand is
// k-major if it is A and .row, or B and .col.
func decodeQuadPairMMA(d *decoder, kMajorA, kMajorB bool) action {
	dst, a, b, c := d.results(8, f32), d.sources(2, b32), d.sources(2, b32), d.sources(8, f32)
	return aligned(func(w *warp) {
		left, right := w.quadPairOperand(a, kMajorA), w.quadPairOperand(b, kMajorB)
		var sums [8]vec
		for i, v := range c {
			in, out := view[float32](&w.regs[v.slot]), view[float32](&sums[i])
			for l := range warpSize {
				// The lanes whose numbers hold the sum's row and its column.
				x := &left[l&^2|i&2]
				y := &right[l&14|i&1|i&4<<2]
				out[l] = in[l] + x[0]*y[0] + x[1]*y[1] + x[2]*y[2] + x[3]*y[3]
			}
		}
		for i, v := range dst {
			w.regs[v.slot] = sums[i]
		}
	})
}

// quadPairOperand returns, for each lane, the four values along k of the row of
// A or column of B that a k-major operand keeps there: number l%4 + l/16*4.
// The other order is the transpose of that within each four lanes.
func (w *warp) quadPairOperand(regs []value, kMajor bool) (rows [warpSize][4]float32) {
	table := halves()
	for l := range warpSize {
		lo, hi := w.regs[regs[0].slot][l], w.regs[regs[1].slot][l]
		held := [4]float32{table[uint16(lo)], table[lo>>16], table[uint16(hi)], table[hi>>16]}
		if kMajor {
			rows[l] = held
			continue
		}
		for i, x := range held {
			rows[l&^3|i][l&3] = x
		}
	}
	return rows
}
