package main

import (
	"math"
	"math/bits"
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// elementwise emits the loops of simd's elementwise ops. Division of integers
// has no vector instruction, and stays in Go.
func (x *x86) elementwise() {
	// The commonest ops are an instruction or two, which take less time than a loop around each vector.
	short := []string{"Copy", "Add", "Sub", "Mul", "MulAdd", "MulMul", "ToFloat", "And", "Xor"}
	loop := func(op string, inputs int, f func(v []vec) vec) {
		x.eachVector(x.op(op), inputs, slices.Contains(short, op), f)
	}
	unary := func(op string, f func(a vec) vec) { loop(op, 1, func(v []vec) vec { return f(v[0]) }) }
	binary := func(op string, f func(a, b vec) vec) { loop(op, 2, func(v []vec) vec { return f(v[0], v[1]) }) }
	ternary := func(op string, f func(a, b, c vec) vec) {
		loop(op, 3, func(v []vec) vec { return f(v[0], v[1], v[2]) })
	}
	instruction := func(emit func(...operand.Op)) func(a, b vec) vec {
		return func(a, b vec) vec { return x.op2(emit, a, b) }
	}

	unary("Copy", func(a vec) vec { return a })
	binary("Add", x.add)
	binary("Sub", x.sub)
	binary("Mul", x.mul)
	ternary("MulAdd", func(a, b, c vec) vec { return x.add(x.mul(a, b), c) })
	ternary("MulMul", func(a, b, c vec) vec { return x.mul(x.mul(a, b), c) })
	binary("Div", x.div)
	binary("Max", x.max)
	binary("Min", x.min)
	binary("Eq", func(a, b vec) vec { return x.truth(x.compare(a, equal, b)) })
	binary("Lt", func(a, b vec) vec { return x.truth(x.compare(a, less, b)) })
	binary("Le", func(a, b vec) vec { return x.truth(x.compare(a, lessEqual, b)) })
	unary("Sqrt", func(a vec) vec { return x.op1(x.VSQRTPS, a) })
	unary("Exp", x.exp)
	unary("Log", x.log)
	unary("Sin", func(a vec) vec { return x.sine(a, 0) })
	unary("Cos", func(a vec) vec { return x.sine(a, 1) })
	unary("Tanh", x.tanh)
	unary("Sigmoid", x.sigmoid)
	unary("Floor", func(a vec) vec { return x.round(a, downward) })
	unary("Round", func(a vec) vec { return x.round(a, nearest) })
	binary("Weight", x.weight)
	unary("RoundBF16", func(a vec) vec { return x.shl(x.toBF16(a), 16) })
	unary("RoundF16", func(a vec) vec { return x.op1(x.VCVTPH2PS, x.toF16(a)) })
	unary("ToInt", x.saturate)
	unary("ToFloat", x.toFloat)
	binary("IntAdd", x.intAdd)
	binary("IntSub", x.intSub)
	binary("IntMul", instruction(x.VPMULLD))
	binary("IntMax", instruction(x.VPMAXSD))
	binary("IntMin", instruction(x.VPMINSD))
	binary("IntEq", func(a, b vec) vec { return x.truth(x.intEqual(a, b)) })
	binary("IntLt", func(a, b vec) vec { return x.truth(x.intLess(a, b)) })
	binary("And", x.and)
	binary("Or", x.or)
	binary("Xor", x.xor)
	binary("Shl", func(a, n vec) vec { return x.op2(x.VPSLLVD, a, x.and(n, x.bits(31))) })
	binary("Shr", func(a, n vec) vec { return x.op2(x.VPSRAVD, a, x.and(n, x.bits(31))) })
	ternary("Select", func(c, a, b vec) vec { return x.choose(x.intEqual(c, x.bits(0)), b, a) })
	ternary("Philox", x.philox)
	x.gather()
}

func (x *x86) gather() {
	args := x.op("Gather")
	memory, size, most := x.quad(at(args, "Args_Y+Tile_Data")), x.GP64(), x.GP64()
	x.MOVQ(at(args, "Args_Y+Tile_Data+8"), size)
	x.DECQ(size)
	x.MOVQ(operand.U32(math.MaxInt32), most) // the instruction takes offsets as signed
	x.CMPQ(size, most)
	x.CMOVQGT(most, size)
	last := x.vec()
	x.VMOVQ(size, last.AsX())
	x.VPBROADCASTD(last.AsX(), last)
	x.eachVector(args, 1, false, func(in []vec) vec {
		offsets := x.op2(x.VPMINUD, in[0], last)
		out, all := x.bits(0), x.intEqual(last, last)
		if from := (operand.Mem{Base: memory, Index: offsets, Scale: 4}); x.wide() {
			x.VGATHERDPS(from, all, out)
		} else {
			x.VGATHERDPS(all, from, out)
		}
		return out
	})
}

// op starts the loop of a simd.Op.
func (x *x86) op(name string) (args reg.Register) {
	return x.function(x.declare(name, "a *Args", "ops["+name+"]"))
}

// A cursor walks a simd.Tile. Its steps are in bytes.
type cursor struct{ at, nextVector, nextRow reg.Register }

func (x *x86) cursor(args reg.Register, tile string) cursor {
	field := func(name string) operand.Mem { return at(args, "Args_"+tile+"+Tile_"+name) }
	c := cursor{x.quad(field("Data")), x.quad(field("Step")), x.quad(field("Stride"))}
	walked := x.quad(at(args, "Args_Cols"))
	x.IMULQ(c.nextVector, walked)
	x.SUBQ(walked, c.nextRow)
	x.SHLQ(operand.U8(2), c.nextRow)
	x.SHLQ(operand.U8(bits.TrailingZeros(uint(x.bytes()))), c.nextVector)
	return c
}

// eachVector emits the rest of an op that sets each vector of Out to f of the inputs' vectors.
func (x *x86) eachVector(args reg.Register, inputs int, unrolls bool, f func([]vec) vec) {
	out, outStride := x.quad(at(args, "Args_Out+Tile_Data")), x.quad(at(args, "Args_Out+Tile_Stride"))
	x.SUBQ(at(args, "Args_Cols"), outStride)
	var in []cursor
	for _, tile := range []string{"X", "Y", "Z"}[:inputs] {
		in = append(in, x.cursor(args, tile))
	}
	rows, cols := x.quad(at(args, "Args_Rows")), args
	// Three inputs leave no register for the width, nor for args.
	width := x.AllocLocal(8)
	x.MOVQ(at(args, "Args_Cols"), cols)
	x.MOVQ(cols, width)
	x.loop("row", rows, 1, func() {
		x.MOVQ(width, cols)
		// take does one vector or two, after some that out has not yet advanced over.
		take := func(done, n int) {
			for i := range n {
				var values []vec
				for _, c := range in {
					from := mem(c.at, 0)
					if i > 0 {
						from = from.Idx(c.nextVector, 1)
					}
					values = append(values, x.load(from))
				}
				x.VMOVUPS(f(values), mem(out, (done+i)*x.bytes()))
			}
			for _, c := range in {
				x.LEAQ(mem(c.at, 0).Idx(c.nextVector, uint8(n)), c.at)
			}
		}
		if unrolls {
			x.while("vectors", cols, unrolled*x.lanes, func() {
				for done := 0; done < unrolled; done += 2 {
					take(done, 2)
				}
				x.advance(out, unrolled*x.bytes())
			})
		}
		x.while("vector", cols, x.lanes, func() {
			take(0, 1)
			x.advance(out, x.bytes())
		})
		for _, c := range in {
			x.ADDQ(c.nextRow, c.at)
		}
		x.LEAQ(operand.Mem{Base: out, Index: outStride, Scale: 4}, out)
	})
	x.end()
}

// folds emits the reductions.
func (x *x86) folds() {
	const zero, minusInf = 0, 0xff800000
	x.foldAlong("SumAlong", zero, x.add)
	x.foldAlong("MaxAlong", minusInf, x.max)
	intMax := func(a, b vec) vec { return x.op2(x.VPMAXSD, a, b) }
	x.foldAlong("IntSumAlong", zero, x.intAdd)
	x.foldAlong("IntMaxAlong", signBit, intMax)
	x.foldDown("IntSumDown", zero, x.intAdd)
	x.foldDown("IntMaxDown", signBit, intMax)
	x.foldDown("SumDown", zero, x.add)
	x.foldDown("MaxDown", minusInf, x.max)
}

// foldAlong folds four vectors with each other first, so that few steps wait for the total.
func (x *x86) foldAlong(name string, identity uint32, f func(a, b vec) vec) {
	args := x.op(name)
	out, in := x.quad(at(args, "Args_Out+Tile_Data")), x.cursor(args, "X")
	x.loop("row", x.quad(at(args, "Args_Rows")), 1, func() {
		total, cols := x.bits(identity), x.quad(at(args, "Args_Cols"))
		next := func() vec {
			v := x.load(mem(in.at, 0))
			x.ADDQ(in.nextVector, in.at)
			return v
		}
		x.while("vectors", cols, 4*x.lanes, func() { x.VMOVAPS(f(total, f(f(next(), next()), f(next(), next()))), total) })
		x.while("vector", cols, x.lanes, func() { x.VMOVAPS(f(total, next()), total) })
		x.VMOVSS(x.foldLanes(total, f).AsX(), mem(out, 0))
		x.advance(out, 4)
		x.ADDQ(in.nextRow, in.at)
	})
	x.end()
}

func (x *x86) foldDown(name string, identity uint32, f func(a, b vec) vec) {
	args := x.op(name)
	out, top := x.quad(at(args, "Args_Out+Tile_Data")), x.quad(at(args, "Args_X+Tile_Data"))
	stride := x.words(at(args, "Args_X+Tile_Stride"))
	x.loop("vector", x.quad(at(args, "Args_Cols")), x.lanes, func() {
		total, in := x.bits(identity), x.quad(top)
		x.loop("row", x.quad(at(args, "Args_Rows")), 1, func() {
			x.VMOVAPS(f(total, x.load(mem(in, 0))), total)
			x.ADDQ(stride, in)
		})
		x.VMOVUPS(total, mem(out, 0))
		x.advance(out, x.bytes())
		x.advance(top, x.bytes())
	})
	x.end()
}
