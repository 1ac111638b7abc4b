package main

import (
	"math"
	"regexp"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// An x86 emits AVX-512 or AVX2. The methods in this file hide their differences,
// take operands in the order of mathematics, and return new registers.
type x86 struct {
	*build.Context
	table
	constants []uint32
}

type (
	vec  = reg.VecVirtual
	mask = reg.Register // an opmask, or in AVX2 a vector of all-ones lanes
)

func (x *x86) wide() bool { return x.lanes == 16 }

// bytes is the size of a vector.
func (x *x86) bytes() int { return 4 * x.lanes }

func (x *x86) vec() vec {
	if x.wide() {
		return x.ZMM()
	}
	return x.YMM()
}

// half returns a register that holds one 16-bit element for each lane.
func (x *x86) half() vec {
	if x.wide() {
		return x.YMM()
	}
	return x.XMM()
}

// function starts a function, and returns its only parameter: a pointer.
func (x *x86) function(symbol string) reg.Register {
	x.begin(symbol, "a *Args", "")
	return x.Load(x.Param("a"), x.GP64())
}

// pointerType matches the types of package simd, which avo cannot look up.
var pointerType = regexp.MustCompile(`\*\w+`)

func (x *x86) begin(symbol, params, results string) {
	x.Function(symbol)
	x.Attributes(attr.NOSPLIT)
	x.SignatureExpr("func(" + pointerType.ReplaceAllString(params, "*byte") + ")" + results)
}

func (x *x86) base(slice string) reg.Register   { return x.Load(x.Param(slice).Base(), x.GP64()) }
func (x *x86) length(slice string) reg.Register { return x.Load(x.Param(slice).Len(), x.GP64()) }

func (x *x86) paramAddress(name string) operand.Mem {
	param, err := x.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return param.Addr
}

// global addresses a variable of package simd.
func global(name string) operand.Mem {
	return operand.NewDataAddr(operand.Symbol{Name: "·" + name}, 0)
}

func (x *x86) end() {
	x.VZEROUPPER()
	x.RET()
}

// at addresses a field by the name that go_asm.h gives its offset.
func at(base reg.Register, field string) operand.Mem {
	return operand.Mem{Symbol: operand.Symbol{Name: field}, Base: base}
}

func mem(base reg.Register, offset int) operand.Mem { return operand.Mem{Base: base, Disp: offset} }

// quad returns a general register that holds a copy of from.
func (x *x86) quad(from operand.Op) reg.Register {
	r := x.GP64()
	x.MOVQ(from, r)
	return r
}

// words loads a count of words as one of bytes.
func (x *x86) words(from operand.Mem) reg.Register {
	r := x.quad(from)
	x.SHLQ(operand.U8(2), r)
	return r
}

// loop repeats body while n, which it takes step from each time, is positive.
func (x *x86) loop(label string, n reg.Register, step int, body func()) {
	x.Label(label)
	body()
	x.SUBQ(immediate(step), n)
	x.JG(operand.LabelRef(label))
}

// while repeats body as often as step can be taken from n, and leaves the remainder in n. body must
// not read n, which is a step ahead so that the loop needs no comparison.
func (x *x86) while(label string, n reg.Register, step int, body func()) {
	x.SUBQ(immediate(step), n)
	x.JL(operand.LabelRef(label + "Done"))
	x.Label(label)
	body()
	x.SUBQ(immediate(step), n)
	x.JGE(operand.LabelRef(label))
	x.Label(label + "Done")
	x.ADDQ(immediate(step), n)
}

func (x *x86) advance(p reg.Register, bytes int) { x.ADDQ(immediate(bytes), p) }

func immediate(n int) operand.Constant {
	if n > math.MaxInt8 {
		return operand.U32(n)
	}
	return operand.U8(n)
}

func (x *x86) load(from operand.Op) vec {
	v := x.vec()
	x.VMOVUPS(from, v)
	return v
}

// bits broadcasts a constant, which takes a load port and no arithmetic.
func (x *x86) bits(u uint32) vec {
	if !slices.Contains(x.constants, u) {
		x.constants = append(x.constants, u)
	}
	v := x.vec()
	x.VBROADCASTSS(operand.NewDataAddr(operand.NewStaticSymbol("constants"), 4*slices.Index(x.constants, u)), v)
	return v
}

func (x *x86) float(f float64) vec { return x.bits(math.Float32bits(float32(f))) }

func (x *x86) emitConstants() {
	x.StaticGlobal("constants")
	x.DataAttributes(attr.RODATA | attr.NOPTR)
	for _, u := range x.constants {
		x.AppendDatum(operand.U32(u))
	}
}

// op1 and op2 emit an instruction of one and two inputs.
func (x *x86) op1(emit func(...operand.Op), a operand.Op) vec {
	out := x.vec()
	emit(a, out)
	return out
}

func (x *x86) op2(emit func(...operand.Op), a, b operand.Op) vec {
	out := x.vec()
	emit(b, a, out)
	return out
}

func (x *x86) add(a, b vec) vec    { return x.op2(x.VADDPS, a, b) }
func (x *x86) sub(a, b vec) vec    { return x.op2(x.VSUBPS, a, b) }
func (x *x86) mul(a, b vec) vec    { return x.op2(x.VMULPS, a, b) }
func (x *x86) div(a, b vec) vec    { return x.op2(x.VDIVPS, a, b) }
func (x *x86) and(a, b vec) vec    { return x.op2(x.VANDPS, a, b) }
func (x *x86) or(a, b vec) vec     { return x.op2(x.VORPS, a, b) }
func (x *x86) xor(a, b vec) vec    { return x.op2(x.VXORPS, a, b) }
func (x *x86) intAdd(a, b vec) vec { return x.op2(x.VPADDD, a, b) }
func (x *x86) intSub(a, b vec) vec { return x.op2(x.VPSUBD, a, b) }
func (x *x86) abs(a vec) vec       { return x.and(a, x.bits(math.MaxInt32)) }
func (x *x86) toInt(a vec) vec     { return x.op1(x.VCVTTPS2DQ, a) }
func (x *x86) toFloat(a vec) vec   { return x.op1(x.VCVTDQ2PS, a) }

func (x *x86) shl(a vec, n int) vec       { return x.op2(x.VPSLLD, a, operand.U8(n)) }
func (x *x86) shr(a vec, n int) vec       { return x.op2(x.VPSRLD, a, operand.U8(n)) }
func (x *x86) shrSigned(a vec, n int) vec { return x.op2(x.VPSRAD, a, operand.U8(n)) }

// mulAdd returns a·b + c, rounded once.
func (x *x86) mulAdd(a, b, c vec) vec {
	out := x.load(c)
	x.VFMADD231PS(a, b, out)
	return out
}

// VMAXPS and VMINPS return their second input if either is NaN.
func (x *x86) max(a, b vec) vec       { return x.choose(x.isNaN(b), b, x.op2(x.VMAXPS, b, a)) }
func (x *x86) min(a, b vec) vec       { return x.choose(x.isNaN(b), b, x.op2(x.VMINPS, b, a)) }
func (x *x86) atMost(a, most vec) vec { return x.op2(x.VMINPS, most, a) }

// Rounding modes, with the inexact exception suppressed.
const (
	nearest  = operand.U8(8)
	downward = operand.U8(9)
)

func (x *x86) round(a vec, mode operand.U8) vec {
	if x.wide() {
		return x.op2(x.VRNDSCALEPS, a, mode)
	}
	out := x.vec()
	x.VROUNDPS(mode, a, out)
	return out
}

// Predicates of VCMPPS.
const (
	equal     = operand.U8(0)
	less      = operand.U8(1)
	lessEqual = operand.U8(2)
	unordered = operand.U8(3)
)

func (x *x86) mask() mask {
	if x.wide() {
		return x.K()
	}
	return x.vec()
}

func (x *x86) compare(a vec, predicate operand.U8, b vec) mask {
	m := x.mask()
	x.VCMPPS(predicate, b, a, m)
	return m
}

func (x *x86) isNaN(a vec) mask { return x.compare(a, unordered, a) }

func (x *x86) intEqual(a, b vec) mask {
	m := x.mask()
	x.VPCMPEQD(b, a, m)
	return m
}

func (x *x86) intLess(a, b vec) mask {
	m := x.mask()
	x.VPCMPGTD(a, b, m)
	return m
}

func (x *x86) choose(m mask, yes, no vec) vec {
	out := x.vec()
	if x.wide() {
		x.VBLENDMPS(yes, no, m, out)
	} else {
		x.VBLENDVPS(m, yes, no, out)
	}
	return out
}

// truth turns a mask into integers 0 and 1.
func (x *x86) truth(m mask) vec { return x.choose(m, x.bits(1), x.bits(0)) }

// interleave takes the even lanes from one vector and the odd from another.
func (x *x86) interleave(even, odd vec) vec {
	out := x.vec()
	if !x.wide() {
		x.VPBLENDD(operand.U8(0xaa), odd, even, out)
		return out
	}
	bits, m := x.GP32(), x.K()
	x.MOVL(operand.U32(0xaaaa), bits)
	x.KMOVW(bits, m)
	return x.choose(m, odd, even)
}

// swapLanes exchanges each lane of a with the one whose number differs by a bit.
func (x *x86) swapLanes(a vec, bit int) vec {
	const swapNeighbours, swapHalves = operand.U8(0xb1), operand.U8(0x4e) // among four parts
	order, out := swapNeighbours, x.vec()
	if bit == 2 || bit == 8 {
		order = swapHalves
	}
	switch {
	case bit < 4:
		x.VPERMILPS(order, a, out)
	case x.wide():
		x.VSHUFF32X4(order, a, a, out)
	default:
		x.VPERM2F128(operand.U8(1), a, a, out)
	}
	return out
}

// foldLanes returns a vector whose first lane is the fold of all of a's.
func (x *x86) foldLanes(a vec, f func(a, b vec) vec) vec {
	order := []int{2, 4, 1}
	if x.wide() {
		order = []int{2, 8, 1, 4}
	}
	for _, bit := range order {
		a = f(a, x.swapLanes(a, bit))
	}
	return a
}

// firstLane returns a general register that holds the first lane of a.
func (x *x86) firstLane(a vec) reg.Register {
	r := x.GP32()
	x.VMOVD(a.AsX(), r)
	return r
}
