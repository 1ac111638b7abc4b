package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// moves emits the loops that convert, fill and transpose.
func (x *x86) moves() {
	x.widen("BF16", 2, func(m operand.Mem) vec { return x.shl(x.op1(x.VPMOVZXWD, m), 16) })
	x.widen("F16", 2, func(m operand.Mem) vec { return x.op1(x.VCVTPH2PS, m) })
	x.widen("I8", 1, func(m operand.Mem) vec { return x.op1(x.VPMOVSXBD, m) })
	x.narrow("BF16", 2, func(a vec, m operand.Mem) { x.VMOVUPS(x.packHalves(x.toBF16(a)), m) })
	x.narrow("F16", 2, func(a vec, m operand.Mem) { x.VMOVUPS(x.toF16(a), m) })
	x.narrowToBytes()
	for _, dtype := range []string{"U8", "Bool"} {
		x.widen(dtype, 1, func(m operand.Mem) vec { return x.op1(x.VPMOVZXBD, m) })
		fmt.Fprintf(&x.fields, "p.narrow[ir.%s] = p.narrow[ir.I8]\n", dtype)
	}
	x.fill()
	x.transpose("Transpose", "transpose", false)
	x.transpose("TransposeTo", "transposeTo", true)
}

// widen emits a loop that makes each word of size bytes.
func (x *x86) widen(dtype string, size int, load func(operand.Mem) vec) {
	const params = "dst []float32, src []byte"
	x.begin(x.declare("Widen"+dtype, params, "widen[ir."+dtype+"]"), params, "")
	dst, src := x.base("dst"), x.base("src")
	x.loop("vector", x.length("dst"), x.lanes, func() {
		x.PREFETCHT0(mem(src, streamAhead))
		x.VMOVUPS(load(mem(src, 0)), mem(dst, 0))
		x.advance(src, size*x.lanes)
		x.advance(dst, x.bytes())
	})
	x.end()
}

func (x *x86) narrow(dtype string, size int, store func(vec, operand.Mem)) {
	const params = "dst []byte, src []float32"
	x.begin(x.declare("Narrow"+dtype, params, "narrow[ir."+dtype+"]"), params, "")
	dst, src := x.base("dst"), x.base("src")
	x.loop("vector", x.length("src"), x.lanes, func() {
		store(x.load(mem(src, 0)), mem(dst, 0))
		x.advance(src, x.bytes())
		x.advance(dst, size*x.lanes)
	})
	x.end()
}

// packHalves packs lanes that are below 2¹⁶.
func (x *x86) packHalves(a vec) vec {
	out := x.half()
	if x.wide() {
		x.VPMOVDW(a, out)
	} else {
		x.VEXTRACTI128(operand.U8(1), a, out)
		x.VPACKUSDW(out, a.AsX(), out)
	}
	return out
}

// narrowToBytes keeps the low byte of each word. AVX2 packs within each half of a vector, so it
// takes four vectors and then puts their quarters in order.
func (x *x86) narrowToBytes() {
	if x.wide() {
		x.narrow("I8", 1, func(a vec, to operand.Mem) { x.VPMOVDB(a, to) })
		return
	}
	const params = "dst []byte, src []float32"
	x.begin(x.declare("NarrowI8", params, "narrow[ir.I8]"), params, "")
	dst, src, n := x.base("dst"), x.base("src"), x.length("src")
	lowByte, lane := x.bits(0xff), x.load(global("lanes"))
	order := x.or(x.shr(lane, 1), x.shl(lane, 2)) // 0 4 1 5 2 6 3 7, in the three bits that count
	// pack returns the bytes of four vectors that lie so many bytes apart.
	pack := func(apart int) vec {
		low := func(i int) vec { return x.op2(x.VANDPS, lowByte, mem(src, i*apart)) }
		return x.op2(x.VPERMD, order, x.op2(x.VPACKUSWB, x.op2(x.VPACKUSDW, low(0), low(1)), x.op2(x.VPACKUSDW, low(2), low(3))))
	}
	x.while("vectors", n, 4*x.lanes, func() {
		x.VMOVUPS(pack(x.bytes()), mem(dst, 0))
		x.advance(src, 4*x.bytes())
		x.advance(dst, x.bytes())
	})
	x.while("vector", n, x.lanes, func() {
		x.VMOVQ(pack(0).AsX(), mem(dst, 0))
		x.advance(src, x.bytes())
		x.advance(dst, x.lanes)
	})
	x.end()
}

func (x *x86) fill() {
	const params = "dst []float32, v float32"
	x.begin(x.declare("Fill", params, "fill"), params, "")
	dst, v := x.base("dst"), x.op1(x.VBROADCASTSS, x.paramAddress("v"))
	x.loop("vector", x.length("dst"), x.lanes, func() {
		x.VMOVUPS(v, mem(dst, 0))
		x.advance(dst, x.bytes())
	})
	x.end()
}

// transpose takes four columns of a vector's worth of rows at a time. Its loads
// put each group of four rows in its own 128 bits, which leaves only shuffles
// within those. If permuted is set, Y has the row of Out for each column.
func (x *x86) transpose(name, field string, permuted bool) {
	args := x.function(x.declare(name, "a *Args", field))
	top, left := x.quad(at(args, "Args_X+Tile_Data")), x.quad(at(args, "Args_Out+Tile_Data"))
	stride, outStride := x.words(at(args, "Args_X+Tile_Stride")), x.words(at(args, "Args_Out+Tile_Stride"))
	x.loop("rows", x.quad(at(args, "Args_Rows")), x.lanes, func() {
		in, out := x.quad(top), x.quad(left)
		var table reg.Register
		if permuted {
			table = x.quad(at(args, "Args_Y+Tile_Data"))
		}
		x.loop("columns", x.quad(at(args, "Args_Cols")), 4, func() {
			r, row := [4]vec{x.vec(), x.vec(), x.vec(), x.vec()}, x.quad(in)
			for i := range x.lanes {
				switch v, group := r[i%4], operand.U8(i/4); {
				case group == 0 && x.wide():
					x.VBROADCASTF32X4(mem(row, 0), v)
				case group == 0:
					x.VBROADCASTF128(mem(row, 0), v)
				case x.wide():
					x.VINSERTF32X4(group, mem(row, 0), v, v)
				default:
					x.VINSERTF128(group, mem(row, 0), v, v)
				}
				x.ADDQ(stride, row)
			}
			for _, unpack := range []func(...operand.Op){x.VUNPCKLPS, x.VUNPCKHPS} {
				upper, lower := x.op2(unpack, r[0], r[1]), x.op2(unpack, r[2], r[3])
				for _, pair := range []func(...operand.Op){x.VUNPCKLPD, x.VUNPCKHPD} {
					if permuted {
						x.MOVLQSX(mem(table, 0), out)
						x.IMULQ(outStride, out)
						x.ADDQ(left, out)
						x.advance(table, 4)
					}
					x.VMOVUPS(x.op2(pair, upper, lower), mem(out, 0))
					if !permuted {
						x.ADDQ(outStride, out)
					}
				}
			}
			x.advance(in, 16)
		})
		for range x.lanes / 8 {
			x.LEAQ(operand.Mem{Base: top, Index: stride, Scale: 8}, top)
		}
		x.advance(left, x.bytes())
	})
	x.end()
}
