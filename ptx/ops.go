package ptx

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ptxops"
)

// An Op is an instruction whose type comes from its operands. [Kernel.Do] emits
// one; the common ones are also methods of [Reg].
type Op uint8

// Arithmetic. Integer results wrap, and float results round to nearest even.
const (
	Move       Op = iota // a
	Add                  // a + b
	Sub                  // a - b
	Mul                  // a * b
	MulAdd               // a*b + c, rounded once
	MulHi                // the high half of a * b
	MulWide              // a * b at twice the width
	MulAddWide           // a*b + c, with c and the result at twice the width
	Div                  // a / b; integers truncate
	Rem                  // a % b
	Neg                  // -a
	Abs                  // |a|
	Min                  // the lesser of a and b, ignoring a NaN
	Max                  // the greater of a and b, ignoring a NaN
	CopySign             // the sign of a on the magnitude of b
	Floor                // a rounded down, as a float
	Ceil                 // a rounded up
	Trunc                // a rounded towards zero
	Round                // a rounded to nearest, ties to even
	Sqrt                 // √a
	Rcp                  // 1 / a

	// Approximations, with the errors that the PTX ISA gives for each.

	Exp2     // 2^a
	Log2     // log₂ a
	Sin      // accurate for |a| ≤ π
	Cos      // accurate for |a| ≤ π
	Tanh     // relative error 2^-11
	Rsqrt    // 1 / √a
	FastDiv  // a / b within 2 ulp
	FastExp2 // 2^a in one instruction, subnormals flushed to zero
	FastRcp  // 1 / a in one instruction, subnormals flushed to zero

	// Bits and predicates.

	And       // a & b
	Or        // a | b
	Xor       // a ^ b
	Not       // ^a
	Shl       // a << n
	Shr       // a >> n, arithmetic if a is signed
	Field     // (a, start, length): a bit field, sign-extended if a is signed
	Permute   // (a, b, selector): four of the eight bytes of b:a, one for each nibble
	Logic3    // (a, b, c, table): any bitwise function; table is f(0xf0, 0xcc, 0xaa)
	OnesCount // the number of set bits
	Eq        // a == b
	Ne        // a != b, true for a NaN as in Go
	Lt        // a < b
	Le        // a <= b
	Gt        // a > b
	Ge        // a >= b
	Select    // (a, b, p): a if p, else b
	PackF16   // (hi, lo): two fp32 values rounded into an F16x2
	PackBF16  // (hi, lo): the same for BF16x2

	// Shuffles, votes and reductions in a warp. All 32 lanes must take part.

	Shuffle     // (a, lane): a of that lane
	ShuffleXor  // (a, mask): a of this lane ^ mask
	ShuffleUp   // (a, n): a of this lane - n, or its own
	ShuffleDown // (a, n): a of this lane + n, or its own
	VoteAll     // whether p holds in every lane
	VoteAny     // whether p holds in some lane
	Ballot      // p of each lane, as a mask
	WarpMin     // the least a of the warp
	WarpMax     // the greatest a of the warp

	// Atomics take an address first, and return the value that was there.

	AtomicAdd  // (addr, a)
	AtomicMin  // (addr, a)
	AtomicMax  // (addr, a)
	AtomicOr   // (addr, a)
	AtomicInc  // (addr, limit): add 1, or wrap to 0 from limit
	AtomicSwap // (addr, a)
	AtomicCAS  // (addr, old, new)

	// Synchronisation.

	SyncBlock   // wait for the block's threads
	SyncWarp    // wait for the warp's lanes
	SyncGroup   // (id, threads): wait at a numbered barrier; 0 is SyncBlock's
	ArriveGroup // (id, threads): arrive at that barrier without waiting
	Fence       // order this thread's accesses as the whole device sees them
	Trap        // abort the launch

	Prefetch // (global): bring the line of an address into the L2 cache

	// Copies from global to shared memory that bypass the registers (cp.async).

	CopyAsync       // (shared, global, n): 16 bytes, of which n are read and the rest zero
	CopyAsyncCommit // close a group of copies
	CopyAsyncWait   // (n): wait until at most n groups are pending

	// Barriers in shared memory (mbarrier), which count arrivals.

	BarrierInit   // (barrier, arrivals)
	BarrierArrive // (barrier)
	BarrierTry    // (barrier, parity): whether the phase of that parity is complete

	// The protocol around Kernel.WarpgroupMMA.

	FenceAsync      // show this thread's writes to shared memory to wgmma and the TMA
	WarpgroupFence  // order earlier register accesses before the next wgmma
	WarpgroupCommit // close a group of wgmmas
	WarpgroupWait   // (n): wait until at most n groups are pending

	RoundTF32 // the bits of the fp32 a rounded to TF32's 10-bit mantissa, ties away from zero
	DotBytes  // (a, b, c): c plus the dot product of the four signed bytes of a and of b (dp4a)
	MaxNaN    // the greater of a and b, or NaN if either is
	MulAddF64 // a*b + c on the bits of float64s, rounded towards zero
)

// A form is the spelling and the signature of an op for some types. In text,
//
//	#   is the op's type, which is that of its first $t register
//	~   is the untyped form of that type: b32 for f32
//	@   is the state space of its address, or the rank of its box
//	$x  is the next operand, and $X the result, of class x:
//
//	t  the op's type     p  a predicate     i  a 32-bit integer    c  a constant
//	w  twice t's width   f  an fp32         h  an F16x2            b  a BF16x2
//	s  a shared Addr     g  a global Addr   a  either              x  a box of the TMA
type form struct {
	types typeSet
	needs requirement
	text  string

	// effect says that the instruction does more than compute its result, so
	// When must predicate it.
	effect bool
}

func pure(types typeSet, n requirement, text string) []form { return []form{{types, n, text, false}} }

func effect(types typeSet, n requirement, text string) []form { return []form{{types, n, text, true}} }

var forms = [...][]form{
	Move: pure(numbers|pred, always, "mov.~ $T, $t"),
	Add:  arithmetic("add.# $T, $t, $t", "add.rn.# $T, $t, $t", sm90),
	Sub:  arithmetic("sub.# $T, $t, $t", "sub.rn.# $T, $t, $t", sm90),
	Mul:  arithmetic("mul.lo.# $T, $t, $t", "mul.rn.# $T, $t, $t", sm90),

	MulAdd:     arithmetic("mad.lo.# $T, $t, $t, $t", "fma.rn.# $T, $t, $t, $t", sm80),
	MulHi:      pure(ints, always, "mul.hi.# $T, $t, $t"),
	MulWide:    pure(ints16|ints32, always, "mul.wide.# $W, $t, $t"),
	MulAddWide: pure(ints16|ints32, always, "mad.wide.# $W, $t, $t, $w"),
	Div:        slices.Concat(pure(ints, always, "div.# $T, $t, $t"), pure(f32, always, "div.rn.f32 $T, $t, $t")),
	Rem:        pure(ints, always, "rem.# $T, $t, $t"),
	Neg:        pure(ints&signed|f32, always, "neg.# $T, $t"),
	Abs:        pure(ints&signed|f32, always, "abs.# $T, $t"),
	Min:        pure(ints|f32, always, "min.# $T, $t, $t"),
	Max:        pure(ints|f32, always, "max.# $T, $t, $t"),
	MaxNaN:     pure(f32, sm80, "max.NaN.f32 $T, $t, $t"),
	DotBytes:   pure(ints32, requirement{byteDot, 60}, "dp4a.s32.s32 $T, $t, $t, $t"),
	MulAddF64:  pure(ints64, always, "fma.rz.f64 $T, $t, $t, $t"),
	CopySign:   pure(f32, always, "copysign.f32 $T, $t, $t"),
	Floor:      pure(f32, always, "cvt.rmi.f32.f32 $T, $t"),
	Ceil:       pure(f32, always, "cvt.rpi.f32.f32 $T, $t"),
	Trunc:      pure(f32, always, "cvt.rzi.f32.f32 $T, $t"),
	Round:      pure(f32, always, "cvt.rni.f32.f32 $T, $t"),
	Sqrt:       pure(f32, always, "sqrt.rn.f32 $T, $t"),
	Rcp:        pure(f32, always, "rcp.rn.f32 $T, $t"),

	Exp2:     pure(f32, always, "ex2.approx.f32 $T, $t"),
	Log2:     pure(f32, always, "lg2.approx.f32 $T, $t"),
	Sin:      pure(f32, always, "sin.approx.f32 $T, $t"),
	Cos:      pure(f32, always, "cos.approx.f32 $T, $t"),
	Tanh:     pure(f32, requirement{turing, 70}, "tanh.approx.f32 $T, $t"),
	Rsqrt:    pure(f32, always, "rsqrt.approx.f32 $T, $t"),
	FastDiv:  pure(f32, always, "div.full.f32 $T, $t, $t"),
	FastExp2: pure(f32, always, "ex2.approx.ftz.f32 $T, $t"),
	FastRcp:  pure(f32, always, "rcp.approx.ftz.f32 $T, $t"),

	And:       pure(ints|pred, always, "and.~ $T, $t, $t"),
	Or:        pure(ints|pred, always, "or.~ $T, $t, $t"),
	Xor:       pure(ints|pred, always, "xor.~ $T, $t, $t"),
	Not:       pure(ints|pred, always, "not.~ $T, $t"),
	Shl:       pure(ints, always, "shl.~ $T, $t, $i"),
	Shr:       pure(ints, always, "shr.# $T, $t, $i"),
	Field:     pure(ints32|ints64, always, "bfe.# $T, $t, $i, $i"),
	Permute:   pure(words, always, "prmt.b32 $T, $t, $t, $i"),
	Logic3:    pure(ints32, always, "lop3.b32 $T, $t, $t, $t, $c"),
	OnesCount: pure(ints32|ints64, always, "popc.~ $I, $t"),
	Eq:        pure(ints|f32, always, "setp.eq.# $P, $t, $t"),
	Ne:        slices.Concat(pure(ints, always, "setp.ne.# $P, $t, $t"), pure(f32, always, "setp.neu.f32 $P, $t, $t")),
	Lt:        pure(ints|f32, always, "setp.lt.# $P, $t, $t"),
	Le:        pure(ints|f32, always, "setp.le.# $P, $t, $t"),
	Gt:        pure(ints|f32, always, "setp.gt.# $P, $t, $t"),
	Ge:        pure(ints|f32, always, "setp.ge.# $P, $t, $t"),
	Select:    pure(numbers, always, "selp.~ $T, $t, $t, $p"),
	PackF16:   pure(untyped, sm80, "cvt.rn.f16x2.f32 $H, $f, $f"),
	PackBF16:  pure(untyped, sm80, "cvt.rn.bf16x2.f32 $B, $f, $f"),
	RoundTF32: pure(untyped, sm80, "cvt.rna.tf32.f32 $I, $f"),

	Shuffle:     pure(words, always, "shfl.sync.idx.b32 $T, $t, $i, 31, 0xffffffff"),
	ShuffleXor:  pure(words, always, "shfl.sync.bfly.b32 $T, $t, $i, 31, 0xffffffff"),
	ShuffleUp:   pure(words, always, "shfl.sync.up.b32 $T, $t, $i, 0, 0xffffffff"),
	ShuffleDown: pure(words, always, "shfl.sync.down.b32 $T, $t, $i, 31, 0xffffffff"),
	VoteAll:     pure(untyped, always, "vote.sync.all.pred $P, $p, 0xffffffff"),
	VoteAny:     pure(untyped, always, "vote.sync.any.pred $P, $p, 0xffffffff"),
	Ballot:      pure(untyped, always, "vote.sync.ballot.b32 $I, $p, 0xffffffff"),
	WarpMin:     pure(ints32, sm80, "redux.sync.min.# $T, $t, 0xffffffff"),
	WarpMax:     pure(ints32, sm80, "redux.sync.max.# $T, $t, 0xffffffff"),

	AtomicAdd:  effect(ints32|1<<U64|f32, always, "atom.@.add.# $T, $a, $t"),
	AtomicMin:  effect(ints32|ints64, always, "atom.@.min.# $T, $a, $t"),
	AtomicMax:  effect(ints32|ints64, always, "atom.@.max.# $T, $a, $t"),
	AtomicOr:   effect(ints32|ints64, always, "atom.@.or.~ $T, $a, $t"),
	AtomicInc:  effect(untyped, always, "atom.@.inc.u32 $I, $a, $i"),
	AtomicSwap: effect(words|ints64, always, "atom.@.exch.~ $T, $a, $t"),
	AtomicCAS:  effect(words|ints64, always, "atom.@.cas.~ $T, $a, $t, $t"),

	SyncBlock:   effect(untyped, always, "bar.sync 0"),
	SyncWarp:    effect(untyped, always, "bar.warp.sync 0xffffffff"),
	SyncGroup:   effect(untyped, always, "bar.sync $i, $c"),
	ArriveGroup: effect(untyped, always, "bar.arrive $i, $c"),
	Fence:       effect(untyped, always, "membar.gl"),
	Trap:        effect(untyped, always, "trap"),

	Prefetch: effect(untyped, always, "prefetch.global.L2 $g"),

	CopyAsync:       effect(untyped, sm80, "cp.async.cg.shared.global $s, $g, 16, $i"),
	CopyAsyncCommit: effect(untyped, sm80, "cp.async.commit_group"),
	CopyAsyncWait:   effect(untyped, sm80, "cp.async.wait_group $c"),

	BarrierInit:   effect(untyped, sm80, "mbarrier.init.shared.b64 $s, $i"),
	BarrierArrive: effect(untyped, sm90, "mbarrier.arrive.shared.b64 _, $s"),
	BarrierTry:    pure(untyped, sm90, "mbarrier.try_wait.parity.shared.b64 $P, $s, $i"),

	FenceAsync:      effect(untyped, sm90, "fence.proxy.async.shared::cta"),
	WarpgroupFence:  effect(untyped, sm90a, "wgmma.fence.sync.aligned"),
	WarpgroupCommit: effect(untyped, sm90a, "wgmma.commit_group.sync.aligned"),
	WarpgroupWait:   effect(untyped, sm90a, "wgmma.wait_group.sync.aligned $c"),

	ptxops.AwaitGrids:      effect(untyped, sm90, "griddepcontrol.wait"),
	ptxops.ReleaseGrids:    effect(untyped, sm90, "griddepcontrol.launch_dependents"),
	ptxops.RaiseRegLimit:   effect(untyped, sm90a, "setmaxnreg.inc.sync.aligned.u32 $c"),
	ptxops.LowerRegLimit:   effect(untyped, sm90a, "setmaxnreg.dec.sync.aligned.u32 $c"),
	ptxops.CopyAsyncArrive: effect(untyped, sm80, "cp.async.mbarrier.arrive.noinc.shared.b64 $s"),
	ptxops.BarrierExpect:   effect(untyped, sm90, "mbarrier.arrive.expect_tx.shared.b64 _, $s, $i"),
	ptxops.TensorLoad:      effect(untyped, sm90, "cp.async.bulk.tensor.@.shared::cluster.global.mbarrier::complete_tx::bytes $s, $x, $s"),
	ptxops.TensorStore:     effect(untyped, sm90, "cp.async.bulk.tensor.@.global.shared::cta.bulk_group $x, $s"),
	ptxops.TensorCommit:    effect(untyped, sm90, "cp.async.bulk.commit_group"),
	ptxops.TensorWaitRead:  effect(untyped, sm90, "cp.async.bulk.wait_group.read $c"),
	ptxops.TensorWait:      effect(untyped, sm90, "cp.async.bulk.wait_group $c"),
}

// arithmetic lists the forms of an op that exists for every kind of number.
func arithmetic(integer, float string, forBF16 requirement) []form {
	return slices.Concat(pure(ints, always, integer), pure(f32, always, float), pure(f16, sm53, float), pure(bf16, forBF16, float))
}

// form returns the form of op for operands of type t, or nil.
func (op Op) form(t Type) *form {
	for i := range forms[op] {
		if f := &forms[op][i]; f.types == untyped || f.types.has(t) {
			return f
		}
	}
	return nil
}
