package main

import (
	"fmt"
	"math/bits"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// codes emits the loops that decode quantised weights.
func (x *x86) codes() {
	x.unpack(2)
	x.unpack(4)
	x.fields.WriteString("p.unpack[8] = p.widen[ir.U8]\n")
	x.lookup()
	x.spread()
	x.scaled()
}

// codeReader returns a function that loads a vector of codes. It gives each lane the word that
// holds its code, and shifts the code down.
func (x *x86) codeReader(width int) func(operand.Mem) vec {
	first := x.shl(x.load(global("lanes")), bits.TrailingZeros(uint(width)))
	word, shift, mask := x.shr(first, 5), x.and(first, x.bits(31)), x.bits(1<<width-1)
	return func(from operand.Mem) vec {
		var words vec
		switch x.lanes * width / 8 {
		case 2:
			words = x.op1(x.VPBROADCASTW, from)
		case 4:
			words = x.op1(x.VPBROADCASTD, from)
		default:
			words = x.op2(x.VPERMD, word, x.op1(x.VPBROADCASTQ, from))
		}
		return x.and(x.op2(x.VPSRLVD, words, shift), mask)
	}
}

func (x *x86) unpack(width int) {
	const params = "dst []float32, src []byte"
	x.begin(x.declare(fmt.Sprint("Unpack", width), params, fmt.Sprintf("unpack[%d]", width)), params, "")
	dst, src, read := x.base("dst"), x.base("src"), x.codeReader(width)
	x.loop("vector", x.length("dst"), x.lanes, func() {
		x.PREFETCHT0(mem(src, streamAhead))
		x.VMOVUPS(read(mem(src, 0)), mem(dst, 0))
		x.advance(src, x.lanes*width/8)
		x.advance(dst, x.bytes())
	})
	x.end()
}

// tableReader returns a function that looks codes up. It keeps the table in one register, or in
// two between which a code's bit 3 chooses.
func (x *x86) tableReader(table reg.Register) func(codes vec) vec {
	low := x.load(mem(table, 0))
	if x.wide() {
		return func(codes vec) vec { return x.op2(x.VPERMPS, codes, low) }
	}
	high := x.load(mem(table, x.bytes()))
	return func(codes vec) vec {
		return x.choose(x.shl(codes, 28), x.op2(x.VPERMPS, codes, high), x.op2(x.VPERMPS, codes, low))
	}
}

func (x *x86) lookup() {
	args := x.op("Lookup")
	read := x.tableReader(x.quad(at(args, "Args_Y+Tile_Data")))
	x.eachVector(args, 1, false, func(in []vec) vec { return read(in[0]) })
}

func (x *x86) spread() {
	const params = "dst, src []float32, run int"
	x.begin(x.declare("Spread", params, "spread"), params, "")
	dst, src, run := x.base("dst"), x.base("src"), x.Load(x.Param("run"), x.GP64())
	x.loop("word", x.length("src"), 1, func() {
		v := x.op1(x.VBROADCASTSS, mem(src, 0))
		x.loop("vector", x.quad(run), x.lanes, func() {
			x.VMOVUPS(v, mem(dst, 0))
			x.advance(dst, x.bytes())
		})
		x.advance(src, 4)
	})
	x.end()
}
