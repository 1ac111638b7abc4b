package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
)

// pairs emits the loops of simd.Pairs. Those of AVX-512 need VNNI.
func (x *x86) pairs() {
	name := "avx2"
	if x.wide() {
		name = "vnni"
	}
	fmt.Fprintf(&x.fields, "p.Pairs.Name = %q\n", name)
	x.microKernels("MultiplyPairs", "Pairs.multiply", func(symbol string, rows, vectors int) {
		m := x.microKernel(symbol, rows, vectors)
		m.pairs = true
		m.multiply()
	})
	x.widenLoop("WidenPairs", "Pairs.widen", 2, func(m operand.Mem) vec { return x.op1(x.VPMOVSXBW, m) })
	x.dotPairs()
}

// addPairs adds to each word of sum the two products of the halves of a and b.
func (x *x86) addPairs(a, b, sum vec) {
	if x.wide() {
		x.VPDPWSSD(a, b, sum)
		return
	}
	x.VPADDD(x.op2(x.VPMADDWD, a, b), sum, sum)
}

func (x *x86) dotPairs() {
	args := x.function(x.declare("DotPairs", "a *Args", "Pairs.dots"))
	out, row := x.quad(at(args, "Args_Out+Tile_Data")), x.quad(at(args, "Args_X+Tile_Data"))
	stride := x.words(at(args, "Args_X+Tile_Stride"))
	x.loop("row", x.quad(at(args, "Args_Rows")), 1, func() {
		sums, in, y := []vec{x.bits(0), x.bits(0), x.bits(0), x.bits(0)}, x.quad(row), x.quad(at(args, "Args_Y+Tile_Data"))
		add := func(sums ...vec) {
			x.PREFETCHT0(mem(in, streamAhead))
			for _, sum := range sums {
				x.addPairs(x.op1(x.VPMOVSXBW, mem(in, 0)), x.load(mem(y, 0)), sum)
				x.advance(in, x.bytes()/2)
				x.advance(y, x.bytes())
			}
		}
		cols := x.quad(at(args, "Args_Cols"))
		x.while("vectors", cols, len(sums)*x.lanes, func() { add(sums...) })
		x.while("vector", cols, x.lanes, func() { add(sums[0]) })
		total, word := x.foldLanes(x.intAdd(x.intAdd(sums[0], sums[1]), x.intAdd(sums[2], sums[3])), x.intAdd), x.GP32()
		x.VMOVD(total.AsX(), word)
		x.ADDL(word, mem(out, 0))
		x.advance(out, 4)
		x.ADDQ(stride, row)
	})
	x.end()
}
