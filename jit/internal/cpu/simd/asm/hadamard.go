package main

import "math/bits"

// hadamardBlock is ir.HadamardBlock.
const hadamardBlock = 32

// hadamard does the butterflies of a block in registers, the nearest elements first.
func (x *x86) hadamard() {
	args := x.op("Hadamard")
	out, in := x.cursor(args, "Out"), x.cursor(args, "X")
	var signs []vec // for each distance within a vector: -1 in the second lane of each pair, and 1 in the first
	for level := range bits.TrailingZeros(uint(x.lanes)) {
		signs = append(signs, x.or(x.shl(x.shr(x.load(global("lanes")), level), 31), x.float(1)))
	}
	x.loop("row", x.quad(at(args, "Args_Rows")), 1, func() {
		x.loop("block", x.quad(at(args, "Args_Cols")), hadamardBlock, func() {
			block := make([]vec, hadamardBlock/x.lanes)
			for i := range block {
				block[i] = x.load(mem(in.at, 0))
				x.ADDQ(in.nextVector, in.at)
				for level, sign := range signs {
					other := x.swapLanes(block[i], 1<<level)
					x.VFMADD231PS(sign, block[i], other)
					block[i] = other
				}
			}
			for distance := 1; distance < len(block); distance *= 2 {
				for i := range block {
					if j := i + distance; i&distance == 0 {
						block[i], block[j] = x.add(block[i], block[j]), x.sub(block[i], block[j])
					}
				}
			}
			for i, v := range block {
				x.VMOVUPS(v, mem(out.at, i*x.bytes()))
			}
			x.advance(out.at, 4*hadamardBlock)
		})
		x.ADDQ(in.nextRow, in.at)
		x.ADDQ(out.nextRow, out.at)
	})
	x.end()
}
