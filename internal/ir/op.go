package ir

// Op says what a node computes from its inputs.
type Op uint8

// The ops. The comments name the inputs of each, and the type of its [Attr].
const (
	// Sources.
	OpLeaf  Op = iota + 1 // Def.Data, or a placeholder if that is nil
	OpVar                 // one version of Def.Var
	OpConst               // a Constant in every element
	OpIota                // each element's position in row-major order

	// Elementwise ops, whose inputs all have the node's shape. Floats are
	// computed in fp32 and integers in 32 bits, wrapping.
	OpCast    // as DType.Round; to Bool is "not zero"
	OpBitcast // between F32 and I32
	OpNeg
	OpAbs
	OpExp
	OpLog
	OpSqrt
	OpRsqrt
	OpSin
	OpCos
	OpTanh
	OpSigmoid
	OpFloor
	OpRound // to the nearest whole number, ties to even
	OpNot   // logical on Bool, bitwise on integers, as are And, Or and Xor
	OpAdd
	OpSub
	OpMul
	OpDiv // integers truncate, and x/0 is 0
	OpRem // integers only, with the sign of the dividend; x%0 is 0
	OpMax // NaN if either input is, as is Min
	OpMin
	OpAnd
	OpOr
	OpXor
	OpShl // by the low 5 bits of the second input, as is Shr
	OpShr // keeps the sign
	OpEq
	OpLt
	OpLe
	OpWhere  // condition, value if true, value if false
	OpRandom // key and two counter words, see Philox

	// OpHadamard multiplies each HadamardBlock elements of an F32 by Sylvester's matrix of ±1.
	OpHadamard

	// Views, which only change where elements are read.
	OpReshape
	OpPermute // by a Perm
	OpExpand  // repeats axes of size 1; the rank stays
	OpSlice   // by a Slice
	OpWindow  // by a Window
	OpConcat  // along Axis
	OpGather  // x, indices along Axis; their other axes agree

	// Ops that need a kernel of their own family.
	OpReduceSum     // [rows, cols] to [rows, 1]
	OpReduceMax     // the same; cols is not 0
	OpMatMul        // [..., m, k] by [..., k, n], with equal leading axes; floats, or I8 to I32
	OpScatter       // base, indices along Axis, values; of equal indices the last wins
	OpScatterAdd    // the same, adding in fp32 or 32 bits
	OpSort          // I32 [rows, cols], by a Sort: gives the positions in order, and as part 1 the keys
	OpAttention     // q, k, v, lo, hi, with an Attention; part 1 is the log-sum-exp
	OpAttentionGrad // those, then dOut, lse and sum(dOut*out); gives dq, and parts dk and dv
	OpScan          // a selective scan, see ScanChunk
	OpScanGrad      // its gradient
	OpChunkScan     // gated linear attention, with a ChunkPass
	OpChunkGrad     // the gradients of its queries, keys and factors, with a ChunkGrad
	OpInverse       // of the identity minus each F32 [ChunkTokens, ChunkTokens], which is strictly lower triangular
	OpCall          // the kernel of a user's op, see Call
	OpPart          // result Number of an op that has several
	OpEither        // a value in plain ops, and an OpCall whose result Number equals it

	// Collectives over the ranks, whose number is the ratio of the sizes of the first axes. No two are
	// shared, so a recomputed block gathers again.
	OpAllGather     // every rank's input, in the order of the ranks
	OpReduceScatter // this rank's part of the sum of every rank's F32 input

	// Markers, whose value is their first input's.
	OpAssign       // the value is also written to Def.Var
	OpBarrier      // nothing is shared or fused across it
	OpOffload      // a barrier, up to which the value may wait in host memory
	OpStopGradient // no gradient passes
	OpCustom       // Def.Rule gives the gradient

	// NumOps is one more than the largest Op.
	NumOps
)

var opNames = [NumOps]string{
	OpLeaf: "leaf", OpVar: "var", OpConst: "const", OpIota: "iota",
	OpCast: "cast", OpBitcast: "bitcast", OpNeg: "neg", OpAbs: "abs", OpExp: "exp", OpLog: "log",
	OpSqrt: "sqrt", OpRsqrt: "rsqrt", OpSin: "sin", OpCos: "cos", OpTanh: "tanh", OpSigmoid: "sigmoid",
	OpFloor: "floor", OpRound: "round", OpNot: "not", OpAdd: "add", OpSub: "sub", OpMul: "mul",
	OpDiv: "div", OpRem: "rem", OpMax: "max", OpMin: "min", OpAnd: "and", OpOr: "or", OpXor: "xor",
	OpShl: "shl", OpShr: "shr", OpEq: "eq", OpLt: "lt", OpLe: "le", OpWhere: "where", OpRandom: "random",
	OpHadamard: "hadamard", OpReshape: "reshape", OpPermute: "permute", OpExpand: "expand", OpSlice: "slice",
	OpWindow: "window", OpConcat: "concat", OpGather: "gather",
	OpReduceSum: "sum", OpReduceMax: "reduce-max", OpMatMul: "matmul", OpScatter: "scatter",
	OpScatterAdd: "scatter-add", OpSort: "sort", OpAttention: "attention", OpAttentionGrad: "attention-grad",
	OpScan: "scan", OpScanGrad: "scan-grad", OpCall: "call", OpPart: "part", OpEither: "either",
	OpChunkScan: "chunk-scan", OpChunkGrad: "chunk-grad", OpInverse: "inverse",
	OpAllGather: "all-gather", OpReduceScatter: "reduce-scatter",
	OpAssign: "assign", OpBarrier: "barrier", OpOffload: "offload",
	OpStopGradient: "stop-gradient", OpCustom: "custom",
}

func (o Op) String() string { return opNames[o] }

// IsElementwise reports whether each element of o's result depends on the same element of each input.
func (o Op) IsElementwise() bool { return OpCast <= o && o <= OpRandom }

// HadamardBlock is the size of OpHadamard's matrix.
const HadamardBlock = 32

// The constants of Philox-2x32-10 (Salmon et al., "Parallel random numbers: as
// easy as 1, 2, 3", 2011).
const (
	PhiloxRounds     = 10
	PhiloxMultiplier = 0xd256d193
	PhiloxKeyStep    = 0x9e3779b9
)

// Philox defines OpRandom: the first word of the Philox-2x32-10 block.
func Philox(key, c0, c1 uint32) uint32 {
	for range PhiloxRounds {
		p := uint64(c0) * PhiloxMultiplier
		c0, c1 = uint32(p>>32)^key^c1, uint32(p)
		key += PhiloxKeyStep
	}
	return c0
}

// MaxHead is the largest head size of an OpAttention. A GPU computes the scores again for every 256
// columns of a head, so its work grows with the square of the size.
const MaxHead = 1024
