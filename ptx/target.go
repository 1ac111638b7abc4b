package ptx

import (
	"fmt"
	"slices"
	"strings"
)

// A Unit is the hardware that multiplies tiles of matrices.
type Unit uint8

// The units. Do not rely on their order.
const (
	FMA      Unit = iota // plain multiply-adds, where nothing faster takes the type
	M8N8K4               // Volta's tensor cores: fp16
	M16N8K8              // Turing's: fp16, and from Ampere on TF32
	M16N8K16             // Ampere's: fp16 and bf16
	WGMMA                // Hopper's, driven by four warps at once: fp16, bf16 and int8
	DP4A                 // dot products of four int8, from sm_61 on
	M8N8K16              // Turing's tensor cores for int8
	M16N8K32             // Ampere's
)

func (u Unit) String() string {
	return [...]string{"fma", "m8n8k4", "m16n8k8", "m16n8k16", "wgmma", "dp4a", "m8n8k16", "m16n8k32"}[u]
}

// A Target describes a card to generate code for. The table gives the limits
// of a typical card of each kind; a driver overrides those it can ask for.
type Target struct {
	Name string // as ptxas spells it: "sm_86", "sm_90a"
	SM   int    // the compute capability, as 86 for 8.6
	ISA  int    // the capability whose instructions kernels use and declare
	Unit Unit   // the fastest matrix unit for floats

	SharedPerBlock int // bytes of shared memory that one block may ask for
	SharedPerSM    int // bytes that the blocks on one multiprocessor share
	ThreadsPerSM   int // resident threads on one multiprocessor
	SMs            int // multiprocessors

	// FastFP64 says that fp64 runs at half the rate of fp32. Cards of one architecture differ in that.
	FastFP64 bool
}

const kib = 1024

// Cards after sm_80 whose new instructions heddle does not use declare sm_80. Drivers that do
// not know the card's own name can then load their kernels, and Hopper can run them in tests.
var targets = []Target{
	{"sm_50", 50, 50, FMA, 48 * kib, 64 * kib, 2048, 5, false},
	{"sm_52", 52, 52, FMA, 48 * kib, 96 * kib, 2048, 13, false},
	{"sm_60", 60, 60, FMA, 48 * kib, 64 * kib, 2048, 56, true},
	{"sm_61", 61, 61, FMA, 48 * kib, 96 * kib, 2048, 28, false},
	{"sm_70", 70, 70, M8N8K4, 96 * kib, 96 * kib, 2048, 80, true},
	{"sm_75", 75, 75, M16N8K8, 64 * kib, 64 * kib, 1024, 40, false},
	{"sm_80", 80, 80, M16N8K16, 163 * kib, 164 * kib, 2048, 108, true},
	{"sm_86", 86, 80, M16N8K16, 99 * kib, 100 * kib, 1536, 82, false},
	{"sm_89", 89, 80, M16N8K16, 99 * kib, 100 * kib, 1536, 128, false},
	{"sm_90a", 90, 90, WGMMA, 227 * kib, 228 * kib, 2048, 132, true},
	{"sm_100", 100, 80, M16N8K16, 227 * kib, 228 * kib, 2048, 148, true},
	{"sm_103", 103, 80, M16N8K16, 227 * kib, 228 * kib, 2048, 148, false},
	{"sm_120", 120, 80, M16N8K16, 99 * kib, 100 * kib, 1536, 170, false},
	{"sm_121", 121, 80, M16N8K16, 99 * kib, 100 * kib, 1536, 48, false},
}

// Targets returns the table of targets, oldest first.
func Targets() []Target { return slices.Clone(targets) }

// ParseTarget finds a target by name. "sm_90a", "sm_90" and "90" are the same.
func ParseTarget(name string) (Target, error) {
	number := func(s string) string { return strings.TrimSuffix(strings.TrimPrefix(s, "sm_"), "a") }
	var names []string
	for _, t := range targets {
		if number(t.Name) == number(name) {
			return t, nil
		}
		names = append(names, t.Name)
	}
	return Target{}, fmt.Errorf("ptx: unknown target %q; the targets are %s", name, strings.Join(names, ", "))
}

// CardTarget returns the target for a card, given its compute capability (86 for 8.6) and the
// name that the driver reports. A card that is not in the table gets the nearest older target
// that it can run.
func CardTarget(sm int, card string) (Target, error) {
	if sm < targets[0].SM {
		return Target{}, fmt.Errorf("ptx: %s has compute capability %d.%d; the oldest supported is 5.0", card, sm/10, sm%10)
	}
	var t Target
	for _, row := range targets {
		if row.SM == sm || row.SM < sm && !isas[row.ISA].has(hopperOnly) {
			t = row
		}
	}
	if t.SM != sm {
		t.Name, t.SM = fmt.Sprintf("sm_%d", sm), sm
	}
	if sm == 75 && slices.ContainsFunc(turingWithoutTensorCores, func(s string) bool { return strings.Contains(card, s) }) {
		t.Unit = FMA
	}
	return t, nil
}

// The TU116 and TU117 chips accept mma instructions but run them slowly.
var turingWithoutTensorCores = []string{
	"GTX 16", "MX450", "MX550", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000",
}

// UnitFor returns the fastest unit that multiplies elements of the given type exactly. It
// never narrows fp32, and never converts bf16 to fp16, which has less range.
func (t Target) UnitFor(elem Type) Unit {
	if elem == S8 && t.Has(DotBytes, S32) {
		return int8Units[t.Unit]
	}
	if form, ok := mmaForms[mmaKey{t.Unit, elem}]; ok && elem != F32 && isas[t.ISA].has(form.needs.feature) {
		return t.Unit
	}
	return FMA
}

// int8Units gives the unit for int8 of a target that has dp4a, by its unit for floats.
var int8Units = map[Unit]Unit{FMA: DP4A, M8N8K4: DP4A, M16N8K8: M8N8K16, M16N8K16: M16N8K32, WGMMA: WGMMA}

// Has reports whether the target has op for operands of the given type.
// The type is ignored for an op whose operands have fixed types.
func (t Target) Has(op Op, typ Type) bool {
	f := op.form(typ)
	return f != nil && isas[t.ISA].has(f.needs.feature)
}

// Runs reports whether a card of target t can run the code for another target.
func (t Target) Runs(other Target) bool {
	return t.ISA >= other.ISA && isas[t.ISA].has(isas[other.ISA].features)
}
