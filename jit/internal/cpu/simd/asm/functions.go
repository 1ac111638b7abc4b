package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
)

// The functions reduce their argument to a short interval, and there sum a
// Taylor series up to the last term that float32 can see.

const signBit = 1 << 31

// horner returns c[0] + c[1]·z + c[2]·z² + ….
func (x *x86) horner(z vec, c ...float64) vec {
	sum := x.float(c[len(c)-1])
	for i := len(c) - 2; i >= 0; i-- {
		x.VFMADD213PS(x.float(c[i]), z, sum)
	}
	return sum
}

// reduce returns the whole n and the small r for which a = n·period + r. The
// period is taken in several float32 pieces.
func (x *x86) reduce(a vec, period float64, pieces int) (n, r vec) {
	n, r = x.round(x.mul(a, x.float(1/period)), nearest), a
	for range pieces {
		r = x.mulAdd(n, x.float(-period), r)
		period -= float64(float32(period))
	}
	return n, r
}

// expParts returns n and q such that exp(a) = 2ⁿ·(1+q).
func (x *x86) expParts(a vec) (n, q vec) {
	n, r := x.reduce(a, math.Ln2, 2)
	return n, x.mulAdd(x.mul(r, r), x.horner(r, 1./2, 1./6, 1./24, 1./120, 1./720, 1./5040), r)
}

// powerOfTwo takes an integer within the range of normal exponents.
func (x *x86) powerOfTwo(n vec) vec { return x.shl(x.intAdd(n, x.bits(127)), 23) }

// expAbove returns exp(a), or 0 if a is below least. Those lanes compute exp(0),
// because an underflow is slow.
func (x *x86) expAbove(a vec, least float64) vec {
	tiny, zero := x.compare(a, less, x.float(least)), x.float(0)
	n, q := x.expParts(x.choose(tiny, zero, x.atMost(a, x.float(89))))
	y := x.add(q, x.float(1))
	if x.wide() {
		y = x.op2(x.VSCALEFPS, y, n)
	} else { // in two steps, as 2ⁿ itself may be out of range
		whole := x.toInt(n)
		half := x.shrSigned(whole, 1)
		y = x.mul(x.mul(y, x.powerOfTwo(half)), x.powerOfTwo(x.intSub(whole, half)))
	}
	return x.choose(tiny, zero, y)
}

func (x *x86) exp(a vec) vec { return x.expAbove(a, -104) }

func (x *x86) weight(a, b vec) vec {
	const minWeight = -60 // simd.MinWeight
	return x.expAbove(x.sub(a, b), minWeight)
}

// tanh is e/(e+2) with e = exp(2|a|)-1, which keeps its accuracy near 0.
func (x *x86) tanh(a vec) vec {
	size := x.atMost(x.abs(a), x.float(10))
	n, q := x.expParts(x.add(size, size))
	power := x.powerOfTwo(x.toInt(n))
	e := x.mulAdd(power, q, x.sub(power, x.float(1)))
	return x.or(x.div(e, x.add(e, x.float(2))), x.and(a, x.bits(signBit)))
}

// sigmoid takes exp(-|a|), which cannot overflow.
func (x *x86) sigmoid(a vec) vec {
	e, one := x.exp(x.or(a, x.bits(signBit))), x.float(1)
	return x.div(x.choose(x.compare(a, less, x.float(0)), e, one), x.add(e, one))
}

// log splits a into 2ⁿ·(1+f) with 1+f between √½ and √2. Then log(1+f) is
// 2·atanh(s) with s = f/(2+f), and its first term 2s is f - s·f.
func (x *x86) log(a vec) vec {
	subnormal := x.compare(a, less, x.float(0x1p-126))
	normal := x.mul(a, x.choose(subnormal, x.float(0x1p24), x.float(1)))
	exponent := x.shrSigned(x.intSub(normal, x.float(math.Sqrt2/2)), 23)
	n := x.sub(x.toFloat(exponent), x.choose(subnormal, x.float(24), x.float(0)))
	f := x.sub(x.intSub(normal, x.shl(exponent, 23)), x.float(1))
	s := x.div(f, x.add(f, x.float(2)))
	z := x.mul(s, s)
	rest := x.mul(z, x.horner(z, 2./3, 2./5, 2./7, 2./9))
	ln2 := float64(float32(math.Ln2))
	y := x.mulAdd(n, x.float(ln2), x.mulAdd(n, x.float(math.Ln2-ln2), x.mulAdd(s, x.sub(rest, f), f)))

	y = x.choose(x.compare(a, less, x.float(math.Inf(1))), y, a)
	y = x.choose(x.compare(a, less, x.float(0)), x.float(math.NaN()), y)
	return x.choose(x.compare(a, equal, x.float(0)), x.float(math.Inf(-1)), y)
}

// sine returns sin(a + quarters·π/2). Lanes too large to reduce keep their a,
// for Go to finish.
func (x *x86) sine(a vec, quarters uint32) vec {
	n, r := x.reduce(a, math.Pi/2, 3)
	z := x.mul(r, r)
	sin := x.mulAdd(x.mul(r, z), x.horner(z, -1./6, 1./120, -1./5040, 1./362880), r)
	cos := x.horner(z, 1, -1./2, 1./24, -1./720, 1./40320, -1./3628800)
	quadrant := x.intAdd(x.toInt(n), x.bits(quarters))
	y := x.choose(x.intEqual(x.and(quadrant, x.bits(1)), x.bits(0)), sin, cos)
	y = x.xor(y, x.shl(x.shr(quadrant, 1), 31))
	return x.choose(x.compare(x.abs(a), less, x.float(1<<17)), y, a)
}

// philox follows ir.Philox. VPMULUDQ multiplies only the even lanes.
func (x *x86) philox(key, c0, c1 vec) vec {
	swap := func(a vec) vec { return x.op2(x.VPSHUFD, a, operand.U8(0xb1)) }
	multiplier, step := x.bits(0xd256d193), x.bits(0x9e3779b9)
	for range 10 {
		even, odd := x.op2(x.VPMULUDQ, c0, multiplier), x.op2(x.VPMULUDQ, swap(c0), multiplier)
		c0, c1 = x.xor(x.interleave(swap(even), odd), x.xor(key, c1)), x.interleave(even, swap(odd))
		key = x.intAdd(key, step)
	}
	return c0
}

// saturate follows ir.ToI32. The instruction gives the least integer for all
// that does not fit.
func (x *x86) saturate(a vec) vec {
	n := x.choose(x.compare(x.float(1<<31), lessEqual, a), x.bits(math.MaxInt32), x.toInt(a))
	return x.choose(x.isNaN(a), x.bits(0), n)
}

// toBF16 follows ir.ToBF16, and leaves the result in the low half of each lane.
func (x *x86) toBF16(a vec) vec {
	rounded := x.intAdd(x.intAdd(a, x.bits(0x7fff)), x.and(x.shr(a, 16), x.bits(1)))
	return x.choose(x.isNaN(a), x.bits(0x7fff), x.shr(rounded, 16))
}

// toF16 follows ir.ToF16.
func (x *x86) toF16(a vec) vec {
	out := x.half()
	x.VCVTPS2PH(operand.U8(0), x.choose(x.isNaN(a), x.bits(math.MaxInt32), a), out)
	return out
}
