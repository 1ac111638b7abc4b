package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// int8StripRows is simd.int8StripRows.
const int8StripRows = 4

// int8 emits simd.int8Loops. AVX-512 needs VNNI for them, and takes from AVX2 those that memory bounds.
func (x *x86) int8() {
	x.microKernels("Int8Multiply", "int8.multiply", int8StripRows, x.multiplyInt8)
	x.interleaveBytes()
	if x.wide() {
		fmt.Fprintln(&x.fields, `p.int8.name, p.int8.packRow, p.int8.dots = "vnni", avx2PackInt8Row, avx2DotsInt8`)
		return
	}
	fmt.Fprintln(&x.fields, `p.int8.name, p.int8.largestPair = "avx2", 128`)
	x.packInt8Row()
	x.addResiduals()
	x.dotsInt8()
}

// quadProducts returns a function that adds to each word of sum the four products of the bytes of
// unsigned and signed.
func (x *x86) quadProducts() func(unsigned, signed, sum vec) {
	if x.wide() {
		return func(unsigned, signed, sum vec) { x.VPDPBUSD(signed, unsigned, sum) }
	}
	ones := x.bits(0x00010001)
	return func(unsigned, signed, sum vec) { x.VPADDD(x.quadSums(unsigned, signed, ones), sum, sum) }
}

// quadSums returns the sum of the four products in each word, in AVX2. Each half of ones is 1.
func (x *x86) quadSums(unsigned, signed, ones vec) vec {
	return x.op2(x.VPMADDWD, x.op2(x.VPMADDUBSW, unsigned, signed), ones)
}

func (x *x86) multiplyInt8(symbol string, rows, vectors int) {
	m := x.microKernel(symbol, rows, vectors)
	starts := x.quad(m.field("starts"))
	for i := range m.sums {
		m.sums[i] = x.op1(x.VBROADCASTSS, mem(starts, 4*(i/vectors)))
	}
	m.addProducts, m.addSums = x.quadProducts(), x.VPADDD
	m.multiply(rows == int8StripRows)
}

// packInt8Row lists the residuals without a branch, which could not be predicted. It moves those of
// a vector to its front, stores all of it, and goes on after the last. So it may write a word of
// the list for each quad.
func (x *x86) packInt8Row() {
	const params = "dst []float32, src []byte, residuals []uint32, position uint32, largestPair int32"
	const results = "(sum int32, n int)"
	x.begin(x.declareReturning("PackInt8Row", params, results, "int8.packRow"), params, results)
	dst, src, list, n, orders := x.base("dst"), x.base("src"), x.base("residuals"), x.GP64(), x.GP64()
	x.XORQ(n, n)
	x.LEAQ(global("compactions"), orders)
	position := x.intAdd(x.op1(x.VBROADCASTSS, x.paramAddress("position")), x.load(global("lanes")))
	largest := x.op1(x.VPBROADCASTW, x.op1(x.VBROADCASTSS, x.paramAddress("largestPair")).AsX())
	byteOnes, ones, oddBytes, step := x.bits(0x01010101), x.bits(0x00010001), x.bits(0xff00ff00), x.bits(uint32(x.lanes))
	sum, zero := x.bits(0), x.bits(0)
	x.while("vector", x.length("src"), x.bytes(), func() {
		quads := x.load(mem(src, 0))
		pairs := x.op2(x.VPMADDUBSW, byteOnes, quads)
		x.VPADDD(x.op2(x.VPMADDWD, pairs, ones), sum, sum)
		residuals := x.and(x.op2(x.VPCMPGTW, x.op1(x.VPABSW, pairs), largest), x.and(quads, oddBytes))
		x.VMOVUPS(x.xor(quads, residuals), mem(dst, 0))

		found := x.GP64()
		x.VMOVMSKPS(x.intEqual(residuals, zero), found.As32())
		x.XORL(operand.U32(1<<x.lanes-1), found.As32())
		order := x.op1(x.VPMOVZXBD, mem(orders, 0).Idx(found, 8))
		x.VMOVUPS(x.op2(x.VPERMD, order, x.or(residuals, position)), mem(list, 0).Idx(n, 4))
		x.POPCNTQ(found, found)
		x.ADDQ(found, n)

		x.VPADDD(step, position, position)
		x.advance(src, x.bytes())
		x.advance(dst, x.bytes())
	})
	x.Store(x.firstLane(x.foldLanes(sum, x.intAdd)), x.Return("sum"))
	x.Store(n, x.Return("n"))
	x.end()
}

// addResiduals adds each residual's products with a row of B to a row of C.
func (x *x86) addResiduals() {
	const params = "a *MatMul, residuals []uint32"
	x.begin(x.declare("AddResiduals", params, "int8.addResiduals"), params, "")
	args, list := x.Load(x.Param("a"), x.GP64()), x.base("residuals")
	panelStride := x.words(at(args, "MatMul_B+Right_PanelStride"))
	ones, oddBytes := x.bits(0x00010001), x.bits(0xff00ff00)
	// row returns the address of the row of a matrix that a byte of the residual names.
	row := func(byteNumber int, data, stride string) reg.Register {
		r := x.GP64()
		x.MOVBQZX(mem(list, byteNumber), r)
		x.IMULQ(x.words(at(args, stride)), r)
		x.ADDQ(at(args, data), r)
		return r
	}
	x.loop("residual", x.length("residuals"), 1, func() {
		residual := x.and(x.op1(x.VBROADCASTSS, mem(list, 0)), oddBytes)
		b, c := row(0, "MatMul_B+Right_Data", "MatMul_B+Right_KStride"), row(2, "MatMul_C+Tile_Data", "MatMul_C+Tile_Stride")
		add := func(first, vectors int) {
			for j := range vectors {
				sum := mem(c, (first+j)*x.bytes())
				x.VMOVUPS(x.op2(x.VPADDD, x.quadSums(x.load(mem(b, j*x.bytes())), residual, ones), sum), sum)
			}
		}
		cols := x.quad(at(args, "MatMul_Cols"))
		for _, panels := range []int{unrolled, 1} {
			x.while(fmt.Sprint("panels", panels), cols, panels*x.vectors*x.lanes, func() {
				for panel := range panels {
					add(panel*x.vectors, x.vectors)
					x.ADDQ(panelStride, b)
				}
				x.advance(c, panels*x.vectors*x.bytes())
			})
		}
		x.while("vector", cols, x.lanes, func() { add(0, 1) }) // at most once, in a panel of two
		x.advance(list, 4)
	})
	x.end()
}

// dotsInt8 widens the bytes to 16 bits, whose products cannot saturate.
func (x *x86) dotsInt8() {
	args := x.function(x.declare("DotsInt8", "a *Args", "int8.dots"))
	out, row := x.quad(at(args, "Args_Out+Tile_Data")), x.quad(at(args, "Args_X+Tile_Data"))
	stride, half := x.words(at(args, "Args_X+Tile_Stride")), x.bytes()/2
	x.loop("row", x.quad(at(args, "Args_Rows")), 1, func() {
		sum, in, y := x.bits(0), x.quad(row), x.quad(at(args, "Args_Y+Tile_Data"))
		add := func(vectors int) {
			x.PREFETCHT0(mem(in, streamAhead))
			for i := range vectors {
				x.VPADDD(x.op2(x.VPMADDWD, x.op1(x.VPMOVSXBW, mem(in, i*half)), x.op1(x.VPMOVSXBW, mem(y, i*half))), sum, sum)
			}
			x.advance(in, vectors*half)
			x.advance(y, vectors*half)
		}
		bytes := x.words(at(args, "Args_Cols"))
		x.while("vectors", bytes, unrolled*half, func() { add(unrolled) })
		x.while("vector", bytes, half, func() { add(1) })
		x.ADDL(x.firstLane(x.foldLanes(sum, x.intAdd)), mem(out, 0))
		x.advance(out, 4)
		x.ADDQ(stride, row)
	})
	x.end()
}

func (x *x86) interleaveBytes() {
	args := x.op("Interleave")
	outRow, inRow := x.quad(at(args, "Args_Out+Tile_Data")), x.quad(at(args, "Args_X+Tile_Data"))
	outStride, stride := x.words(at(args, "Args_Out+Tile_Stride")), x.words(at(args, "Args_X+Tile_Stride"))
	threeRows := x.GP64()
	x.LEAQ(mem(stride, 0).Idx(stride, 2), threeRows)
	x.loop("row", x.quad(at(args, "Args_Rows")), 1, func() {
		out, in := x.quad(outRow), x.quad(inRow)
		x.loop("vector", x.quad(at(args, "Args_Cols")), x.lanes, func() {
			quads := x.op1(x.VPMOVZXBD, mem(in, 0))
			for i, from := range []operand.Mem{mem(in, 0).Idx(stride, 1), mem(in, 0).Idx(stride, 2), mem(in, 0).Idx(threeRows, 1)} {
				quads = x.or(quads, x.shl(x.op1(x.VPMOVZXBD, from), 8*(i+1)))
			}
			x.VMOVUPS(quads, mem(out, 0))
			x.advance(in, x.lanes)
			x.advance(out, x.bytes())
		})
		x.LEAQ(mem(inRow, 0).Idx(stride, 4), inRow)
		x.ADDQ(outStride, outRow)
	})
	x.end()
}
