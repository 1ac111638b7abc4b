package ptxsim

import (
	"fmt"
	"slices"
	"strings"
)

// An action executes an instruction in the lanes of mask, which is not empty.
type action func(w *warp, mask uint32)

// An op is a decoded instruction. The commonest have a fast path, which the warp calls
// directly on slots d, a, b and c. The others have an action.
type op struct {
	fastPath fastPath
	action   action
	guard    predicate
	d        value
	a, b, c  int32
	line     int32
}

// instructions holds the decoder of each mnemonic. It takes the modifiers that
// it knows; one that it leaves makes the instruction unknown.
var instructions = map[string]func(*decoder) action{
	"add": decodeArithmetic, "sub": decodeArithmetic, "mul": decodeArithmetic, "mad": decodeArithmetic,
	"fma": decodeArithmetic, "div": decodeArithmetic, "rem": decodeArithmetic, "abs": decodeArithmetic,
	"neg": decodeArithmetic, "min": decodeArithmetic, "max": decodeArithmetic, "copysign": decodeCopysign,
	"rcp": decodeArithmetic, "sqrt": decodeArithmetic, "rsqrt": decodeArithmetic, "ex2": decodeArithmetic,
	"lg2": decodeArithmetic, "sin": decodeArithmetic, "cos": decodeArithmetic, "tanh": decodeArithmetic,

	"and": decodeLogic, "or": decodeLogic, "xor": decodeLogic, "not": decodeLogic, "lop3": decodeLop3,
	"shl": decodeShift, "shr": decodeShift, "prmt": decodePermute,
	"bfe": decodeExtract, "popc": decodeCount,

	"setp": decodeSetp, "selp": decodeSelp,
	"mov": decodeMov, "cvt": decodeCvt, "cvta": decodeCvta,

	"ld": decodeLoad, "st": decodeStore, "atom": decodeAtomic,
	"prefetch": decodePrefetch, "cp": decodeCopy,

	"bra": decodeBranch, "ret": decodeExit, "trap": decodeTrap,
	"griddepcontrol": decodeGridDependency, "setmaxnreg": decodeSetMaxNReg,

	"bar": decodeBarrier, "mbarrier": decodeMbarrier,
	"membar": decodeMembar, "fence": decodeFence,

	"shfl": decodeShuffle, "vote": decodeVote, "redux": decodeRedux,

	"dp4a": decodeDotBytes, "mma": decodeMMA, "wgmma": decodeWgmma,
	"ldmatrix": decodeLoadMatrix, "stmatrix": decodeStoreMatrix,
}

// A decoder turns statements into ops.
type decoder struct {
	mod      *Module
	labels   map[string]int
	literals map[literal]value
	specials map[string]value
	lastPoll int // the latest statement that reads global memory as it changes

	*statement
	pc        int
	modifiers []string // those not yet taken
	taken     int      // operands
	op        *op
}

func decode(m *Module, body []statement, labels map[string]int) {
	d := &decoder{mod: m, labels: labels, literals: map[literal]value{}, specials: map[string]value{}, lastPoll: -1}
	m.code = make([]op, len(body))
	for pc := range body {
		d.statement, d.pc, d.op, d.taken = &body[pc], pc, &m.code[pc], 0
		d.instruction()
	}
}

func (d *decoder) instruction() {
	if _, modifiers, ok := strings.Cut(d.opcode, "."); ok {
		d.modifiers = slices.AppendSeq(d.modifiers, strings.SplitSeq(modifiers, "."))
	}
	f := instructions[d.name]
	d.known(f != nil)
	d.op.line = int32(d.line)
	if d.guard != nil {
		d.op.guard = d.asPredicate(*d.guard)
	}
	d.op.action = f(d)
	d.known(len(d.modifiers) == 0)
	if d.more() {
		d.reject("too many operands")
	}
	if d.mod.watched > 0 && d.name != "wgmma" {
		d.watchRegisters()
	}
}

func (d *decoder) reject(format string, args ...any) {
	reject(d.line, "%s: %s", d.opcode, fmt.Sprintf(format, args...))
}

// known rejects the instruction as unknown unless ok.
func (d *decoder) known(ok bool) {
	if !ok {
		reject(d.line, "unknown instruction %s", d.opcode)
	}
}

// needs rejects the instruction if the target is older than sm.
func (d *decoder) needs(sm int) {
	if d.mod.sm < sm {
		d.reject("needs sm_%d, and the target is sm_%d", sm, d.mod.sm)
	}
}

// needsHopper rejects the instruction on every target but sm_90a.
func (d *decoder) needsHopper() {
	if d.mod.sm != 90 || !d.mod.specific {
		d.reject("needs sm_90a")
	}
}

// option takes the first modifier that is one of names and returns it, or "".
func (d *decoder) option(names ...string) string {
	for i, m := range d.modifiers {
		if slices.Contains(names, m) {
			d.modifiers = slices.Delete(d.modifiers, i, i+1)
			return m
		}
	}
	return ""
}

func (d *decoder) has(name string) bool { return d.option(name) != "" }

// choice is option for a modifier that must be there.
func (d *decoder) choice(names ...string) string {
	m := d.option(names...)
	d.known(m != "")
	return m
}

// require takes every one of names.
func (d *decoder) require(names ...string) {
	for _, name := range names {
		d.choice(name)
	}
}

// lookup takes the first modifier that is a key of table.
func lookup[T any](d *decoder, table map[string]T) (entry T, ok bool) {
	for _, m := range d.modifiers {
		entry, ok = table[m]
		if ok {
			d.option(m)
			break
		}
	}
	return entry, ok
}

// dtype takes the first modifier that is a type.
func (d *decoder) dtype() dtype {
	t, ok := lookup(d, dtypes)
	d.known(ok)
	return t
}
