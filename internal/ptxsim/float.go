package ptxsim

import "math"

// floatModifiers holds what an instruction's modifiers do to a float result.
type floatModifiers struct {
	format *format
	ftz    bool // subnormal operands and results become zero
}

func (f floatModifiers) decode(x uint64) float64 {
	if f.ftz {
		x = f.format.flush(x)
	}
	return f.format.decode(x)
}

func (f floatModifiers) encode(x float64) uint64 {
	bits := f.format.encode(x)
	if f.ftz {
		return f.format.flush(bits)
	}
	return bits
}

// approximations are computed in float64 and rounded, so they are closer than
// the hardware's.
var approximations = map[string]func(float64) float64{
	"ex2": exp2, "lg2": math.Log2, "sin": math.Sin, "cos": math.Cos, "tanh": math.Tanh,
	"rsqrt": func(x float64) float64 { return 1 / math.Sqrt(x) },
}

// exp2 is 2^x to 2^-34, for results in the range of f32. Softmax spends much of
// its time here, and math.Exp2 takes several times as long.
func exp2(x float64) float64 {
	const steps = 64
	if !(math.Abs(x) < 200) {
		return choose(x < 0, 0, x*math.MaxFloat64)
	}
	n := int(x*steps+200*steps+0.5) - 200*steps
	r := (x - float64(n)/steps) * math.Ln2
	power := math.Float64frombits(exp2Table[n&(steps-1)] + uint64(n>>6)<<52)
	return power * (1 + r*(1+r*(1.0/2+r*(1.0/6))))
}

// exp2Table holds the bits of 2^(i/64).
var exp2Table = func() (table [64]uint64) {
	for i := range table {
		table[i] = math.Float64bits(math.Exp2(float64(i) / 64))
	}
	return table
}()

// floatOperation takes the modifiers of an arithmetic instruction on t.
func (d *decoder) floatOperation(t dtype) scalar {
	d.needsFloat(t)
	out := floatModifiers{format: t.format, ftz: d.has("ftz")}
	exact := d.realFunction()
	one := func(a, b, c uint64) uint64 { return out.encode(exact(out.decode(a), out.decode(b), out.decode(c))) }
	if t.paired() {
		return func(a, b, c uint64) uint64 { return one(a>>16, b>>16, c>>16)<<16 | one(a, b, c) }
	}
	return one
}

// needsFloat rejects an arithmetic instruction that the target lacks for t.
func (d *decoder) needsFloat(t dtype) {
	switch t.format {
	case half:
		d.needs(max(53, map[string]int{"ex2": 75, "min": 80, "max": 80}[d.name]))
	case brain:
		d.needs(max(80, map[string]int{"add": 90, "sub": 90, "mul": 90, "ex2": 90, "tanh": 90}[d.name]))
	}
	if d.name == "tanh" {
		d.needs(75)
	}
}

// realFunction returns the instruction as a function whose result rounds
// correctly to its type. Products of narrower floats are exact in float64, and it has
// enough bits to round their quotients and roots twice without harm.
func (d *decoder) realFunction() func(a, b, c float64) float64 {
	rounded := d.has("rn")
	switch d.name {
	case "add":
		return func(a, b, _ float64) float64 { return stickySum(a, b) }
	case "sub":
		return func(a, b, _ float64) float64 { return stickySum(a, -b) }
	case "mul":
		return func(a, b, _ float64) float64 { return a * b }
	case "fma", "mad":
		d.known(rounded)
		return func(a, b, c float64) float64 { return stickySum(a*b, c) }
	case "neg":
		return func(a, _, _ float64) float64 { return -a }
	case "abs":
		return func(a, _, _ float64) float64 { return math.Abs(a) }
	case "min":
		return func(a, b, _ float64) float64 { return min(numberOr(a, b), numberOr(b, a)) }
	case "max":
		if d.has("NaN") {
			d.needs(80)
			return func(a, b, _ float64) float64 { return max(a, b) }
		}
		return func(a, b, _ float64) float64 { return max(numberOr(a, b), numberOr(b, a)) }
	case "div":
		d.known(rounded != d.has("full"))
		return func(a, b, _ float64) float64 { return a / b }
	case "rcp":
		d.known(rounded != d.has("approx"))
		return func(a, _, _ float64) float64 { return 1 / a }
	case "sqrt":
		d.known(rounded != d.has("approx"))
		return func(a, _, _ float64) float64 { return math.Sqrt(a) }
	}
	f := approximations[d.name]
	d.known(f != nil && !rounded && d.has("approx"))
	return func(a, _, _ float64) float64 { return f(a) }
}

func decodeCopysign(d *decoder) action {
	t := d.dtype()
	d.known(t == f32)
	sign := t.format.sign()
	return d.elementwise(func(a, b, _ uint64) uint64 { return a&sign | b&^sign }, t, t, t)
}

// decodeFMA64 decodes fma.rz.f64, the one instruction on float64 that the simulator has.
func decodeFMA64(d *decoder) action {
	d.require("rz")
	return d.elementwise(func(a, b, c uint64) uint64 {
		x, y, z := math.Float64frombits(a), math.Float64frombits(b), math.Float64frombits(c)
		nearest := math.FMA(x, y, z)
		// The error has the right sign as long as z - nearest is exact, as it is for integers.
		if math.FMA(x, y, z-nearest)*nearest < 0 {
			return math.Float64bits(nearest) - 1
		}
		return math.Float64bits(nearest)
	}, b64, b64, b64, b64)
}
