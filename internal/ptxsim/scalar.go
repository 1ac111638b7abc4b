package ptxsim

// A scalar computes one lane of an instruction. Its operands arrive extended
// to 64 bits by their types.
type scalar func(a, b, c uint64) uint64

// elementwise takes a result and up to three sources, and returns the action
// that applies f lane by lane. That action defines the instruction; if the
// opcode has a kernel, the op gets it as a faster equal.
func (d *decoder) elementwise(f scalar, result dtype, sources ...dtype) action {
	dst := d.result(result)
	var src [3]value
	var types [3]dtype
	for i, t := range sources {
		src[i], types[i] = d.source(t), t
	}
	if d.op.kernel = vectorKernels[d.opcode]; d.op.kernel == nil {
		d.op.kernel = kernels[d.opcode]
	}
	d.op.d, d.op.a, d.op.b, d.op.c = dst, src[0].slot, src[1].slot, src[2].slot
	return func(w *warp, mask uint32) {
		for l := range lanesOf(mask) {
			w.set(dst, l, f(types[0].extend(w.get(src[0], l)), types[1].extend(w.get(src[1], l)), types[2].extend(w.get(src[2], l))))
		}
	}
}

// arity returns the number of sources of an arithmetic instruction.
func arity(name string) int {
	switch name {
	case "mad", "fma":
		return 3
	case "add", "sub", "mul", "div", "rem", "min", "max":
		return 2
	}
	return 1
}

func decodeArithmetic(d *decoder) action {
	t := d.dtype()
	sources := []dtype{t, t, t}[:arity(d.name)]
	if t.class == floating {
		return d.elementwise(d.floatOperation(t), t, sources...)
	}
	d.known((t.class == signed || t.class == unsigned) && t.bits >= 16)
	if d.name == "mul" || d.name == "mad" {
		return d.integerProduct(t, sources)
	}
	f := integerOperation(d.name, t)
	d.known(f != nil)
	if t == s32 && (d.name == "add" || d.name == "sub") && d.has("sat") {
		exact := f
		f = func(a, b, _ uint64) uint64 { return saturate(exact(a, b, 0), true, s32) }
	}
	return d.elementwise(f, t, sources...)
}
