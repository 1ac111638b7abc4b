package ptx

// A feature is a group of instructions that a target has in full or not at all.
// Features are bits, and a union of them is a set. A newer target need not have
// all the features of an older one.
type feature uint8

const (
	fp16Math   feature = 1 << iota
	byteDot            // dp4a
	volta              // mma.m8n8k4
	turing             // mma.m16n8k8 and m8n8k16, ldmatrix, tanh
	ampere             // mma.m16n8k16 and m16n8k32, bf16 conversions, cp.async, redux
	hopper             // the TMA, waits on mbarriers, stmatrix, bf16 sums, dependent launches
	hopperOnly         // wgmma and setmaxnreg, which are specific to the architecture sm_90a
)

// introducedBy names, for error messages, the first target that has each feature.
var introducedBy = map[feature]string{
	fp16Math: "sm_53", byteDot: "sm_61", volta: "sm_70", turing: "sm_75", ampere: "sm_80", hopper: "sm_90", hopperOnly: "sm_90a",
}

// An isa is an instruction set that a module can declare.
type isa struct {
	name     string // the operand of .target
	version  int    // the lowest PTX version to declare, as 78 for 7.8
	features feature
}

// isas is keyed by Target.ISA. No version is below 6.0, which brought shfl.sync.
var isas = map[int]isa{
	50: {"sm_50", 60, 0},
	52: {"sm_52", 60, 0},
	60: {"sm_60", 60, fp16Math},
	61: {"sm_61", 60, fp16Math | byteDot},
	70: {"sm_70", 60, fp16Math | byteDot | volta},
	75: {"sm_75", 63, fp16Math | byteDot | volta | turing},
	80: {"sm_80", 70, fp16Math | byteDot | volta | turing | ampere},
	90: {"sm_90a", 80, fp16Math | byteDot | volta | turing | ampere | hopper | hopperOnly},
}

func (s isa) has(f feature) bool { return s.features&f == f }

// A requirement is the feature and the PTX version that an instruction requires.
type requirement struct {
	feature feature
	version int
}

var (
	always = requirement{}
	sm53   = requirement{fp16Math, 60}
	sm75   = requirement{turing, 65}
	sm80   = requirement{ampere, 70}
	sm90   = requirement{hopper, 80}
	sm90a  = requirement{hopperOnly, 80}
)
