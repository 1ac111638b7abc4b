package ptxsim

// A scalar computes one lane of an instruction. Its operands arrive extended
// to 64 bits by their types.
type scalar func(a, b, c uint64) uint64

// elementwise takes a result and up to three sources, and returns the action that applies f
// lane by lane. That action defines the instruction. If the opcode has a fast path, the op
// uses that instead.
func (d *decoder) elementwise(f scalar, result dtype, sources ...dtype) action {
	dst := d.result(result)
	var src [3]typedValue
	for i, t := range sources {
		src[i] = typedValue{d.source(t), uint8(t.bits), t.class}
	}
	d.op.fastPath = vectorFastPaths[d.opcode]
	if d.op.fastPath == nil {
		d.op.fastPath = fastPaths[d.opcode]
	}
	d.op.d, d.op.a, d.op.b, d.op.c = dst, src[0].slot, src[1].slot, src[2].slot
	return func(w *warp, mask uint32) {
		for l := range lanesOf(mask) {
			w.set(dst, l, f(src[0].get(w, l), src[1].get(w, l), src[2].get(w, l)))
		}
	}
}

// A typedValue is a source with what it takes to extend it. The zero one is 0.
type typedValue struct {
	value
	bits  uint8
	class class
}

func (v typedValue) get(w *warp, lane int) uint64 {
	return dtype{class: v.class, bits: int(v.bits)}.extend(w.get(v.value, lane))
}

// arities has the number of sources of each arithmetic instruction that has more than one.
var arities = map[string]int{"add": 2, "sub": 2, "mul": 2, "div": 2, "rem": 2, "min": 2, "max": 2, "mad": 3, "fma": 3}

func decodeArithmetic(d *decoder) action {
	if d.name == "fma" && d.has("f64") {
		return decodeFMA64(d)
	}
	t := d.dtype()
	sources := []dtype{t, t, t}[:max(arities[d.name], 1)]
	if t.class == floating {
		return d.elementwise(d.floatOperation(t), t, sources...)
	}
	d.known((t.class == signed || t.class == unsigned) && t.bits >= 16)
	if d.name == "mul" || d.name == "mad" {
		return d.integerProduct(t, sources)
	}
	f := integerOperation(d.name, t)
	d.known(f != nil)
	return d.elementwise(f, t, sources...)
}
