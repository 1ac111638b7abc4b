package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// scaledUnit is simd.ScaledUnit.
const scaledUnit = 32

// scaled emits the loops over a simd.Scaled.
func (x *x86) scaled() {
	for _, code := range []string{"Byte", "Nibble", "TableNibble"} {
		x.dequantize(code)
		x.dotScaled(code)
	}
}

func (x *x86) dequantize(code string) {
	args := x.function(x.declare("Dequantize"+code, "a *Scaled", "dequantize["+code+"]"))
	out := x.quad(at(args, "Scaled_Out+Tile_Data"))
	x.eachScaledRow(args, code, func(units func(func([]func() vec))) {
		to := x.quad(out)
		units(func(vectors []func() vec) {
			for i, v := range vectors {
				x.VMOVUPS(v(), mem(to, i*x.bytes()))
			}
			x.advance(to, 4*scaledUnit)
		})
		x.ADDQ(x.words(at(args, "Scaled_Out+Tile_Stride")), out)
	})
}

// dotScaled keeps a sum for each vector of a unit, so that none waits for the one before.
func (x *x86) dotScaled(code string) {
	args := x.function(x.declare("DotScaled"+code, "a *Scaled", "dotScaled["+code+"]"))
	out := x.quad(at(args, "Scaled_Out+Tile_Data"))
	x.eachScaledRow(args, code, func(units func(func([]func() vec))) {
		y, sums := x.quad(at(args, "Scaled_Vector")), make([]vec, scaledUnit/x.lanes)
		for i := range sums {
			sums[i] = x.bits(0)
		}
		units(func(vectors []func() vec) {
			for i, v := range vectors {
				x.VFMADD231PS(mem(y, i*x.bytes()), v(), sums[i])
			}
			x.advance(y, 4*scaledUnit)
		})
		for len(sums) > 1 {
			sums = append(sums[2:], x.add(sums[0], sums[1]))
		}
		total := x.foldLanes(sums[0], x.add).AsX()
		x.VADDSS(mem(out, 0), total, total)
		x.VMOVSS(total, mem(out, 0))
		x.advance(out, 4)
	})
}

// eachScaledRow emits the loop over the rows, and ends the function. row gets the function that
// emits the loop over a row's units, whose body gets a function for each vector of elements.
func (x *x86) eachScaledRow(args reg.Register, code string, row func(units func(body func(vectors []func() vec)))) {
	field := func(name string) operand.Mem { return at(args, "Scaled_"+name) }
	codes, scales, zeros := x.quad(field("Codes")), x.quad(field("Scales+Tile_Data")), x.quad(field("Zeros+Tile_Data"))
	width, read := 8, func(m operand.Mem) vec { return x.op1(x.VPMOVZXBD, m) }
	if code != "Byte" {
		width, read = 4, x.codeReader(4)
	}
	value := x.toFloat
	if code == "TableNibble" {
		table := x.GP64()
		x.LEAQ(field("Table"), table)
		value = x.tableReader(table)
	}
	x.loop("row", x.quad(field("Rows")), 1, func() {
		row(func(body func([]func() vec)) {
			from, left, run := x.quad(codes), x.quad(field("Cols")), x.GP64()
			x.XORQ(run, run)
			x.Label("run")
			scale, zero := x.op1(x.VBROADCASTSS, mem(scales, 0).Idx(run, 4)), x.op1(x.VBROADCASTSS, mem(zeros, 0).Idx(run, 4))
			n := x.quad(field("Run"))
			x.CMPQ(left, n)
			x.CMOVQLT(left, n)
			x.loop("unit", n, scaledUnit, func() {
				x.PREFETCHT0(mem(from, streamAhead))
				var vectors []func() vec
				for i := range scaledUnit / x.lanes {
					vectors = append(vectors, func() vec {
						v := value(read(mem(from, i*x.lanes*width/8)))
						x.VFMADD213PS(zero, scale, v)
						return v
					})
				}
				body(vectors)
				x.advance(from, scaledUnit*width/8)
			})
			x.INCQ(run)
			x.SUBQ(field("Run"), left)
			x.JG(operand.LabelRef("run"))
		})
		x.ADDQ(field("Stride"), codes)
		x.ADDQ(x.words(field("Scales+Tile_Stride")), scales)
		x.ADDQ(x.words(field("Zeros+Tile_Stride")), zeros)
	})
	x.end()
}
