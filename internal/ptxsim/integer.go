package ptxsim

import "math/bits"

// integerOperation returns the integer instruction of that name, or nil.
func integerOperation(name string, t dtype) scalar {
	less := func(a, b uint64) bool { return a < b }
	if t.class == signed {
		less = func(a, b uint64) bool { return int64(a) < int64(b) }
	}
	switch name {
	case "add":
		return func(a, b, _ uint64) uint64 { return a + b }
	case "sub":
		return func(a, b, _ uint64) uint64 { return a - b }
	case "neg":
		return func(a, _, _ uint64) uint64 { return -a }
	case "abs":
		return func(a, _, _ uint64) uint64 { return choose(less(a, 0), -a, a) }
	case "min":
		return func(a, b, _ uint64) uint64 { return choose(less(a, b), a, b) }
	case "max":
		return func(a, b, _ uint64) uint64 { return choose(less(a, b), b, a) }
	case "div":
		return func(a, b, _ uint64) uint64 { return quotient(a, b, t) }
	case "rem":
		return func(a, b, _ uint64) uint64 { return choose(b == 0, ones(64), a-b*quotient(a, b, t)) }
	case "and":
		return func(a, b, _ uint64) uint64 { return a & b }
	case "or":
		return func(a, b, _ uint64) uint64 { return a | b }
	case "xor":
		return func(a, b, _ uint64) uint64 { return a ^ b }
	case "not":
		return func(a, _, _ uint64) uint64 { return ^a }
	}
	return nil
}

func choose[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// quotient divides. PTX leaves division by zero unspecified, but it does not trap.
func quotient(a, b uint64, t dtype) uint64 {
	switch {
	case b == 0:
		return ones(64)
	case t.class == signed:
		return uint64(int64(a) / int64(b))
	}
	return a / b
}

// integerProduct decodes mul, and mad, which differs only in having a c.
func (d *decoder) integerProduct(t dtype, sources []dtype) action {
	result, f := t, func(a, b, c uint64) uint64 { return a*b + c }
	switch d.choice("lo", "hi", "wide") {
	case "wide":
		d.known(t.bits < 64)
		result.bits *= 2
		if len(sources) == 3 {
			sources[2] = result
		}
	case "hi":
		f = func(a, b, c uint64) uint64 { return highProduct(a, b, t) + c }
	}
	return d.elementwise(f, result, sources...)
}

func highProduct(a, b uint64, t dtype) uint64 {
	if t.bits < 64 {
		return a * b >> t.bits
	}
	hi, _ := bits.Mul64(a, b)
	if t.class == signed {
		hi -= a>>63*b + b>>63*a
	}
	return hi
}

// saturate clamps an integer of 64 bits to the range of t.
func saturate(x uint64, isSigned bool, t dtype) uint64 {
	switch negative := isSigned && int64(x) < 0; {
	case t.class != signed:
		return choose(negative, 0, min(x, ones(t.bits)))
	case negative:
		return max(x, ^ones(t.bits-1))
	}
	return min(x, ones(t.bits-1))
}
