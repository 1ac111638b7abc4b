package ptx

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

	// Exchanges in a warp. All 32 lanes must take part.

	Shuffle     // (a, lane): a of that lane
	ShuffleXor  // (a, mask): a of this lane ^ mask
	ShuffleUp   // (a, n): a of this lane - n, or its own
	ShuffleDown // (a, n): a of this lane + n, or its own
	VoteAll     // whether p holds in every lane
	VoteAny     // whether p holds in some lane
	Ballot      // p of each lane, as a mask
	WarpMin     // the least a of the warp
	WarpMax     // the greatest a of the warp

	// Atomics take an address first and return what it held.

	AtomicAdd  // (addr, a)
	AtomicMin  // (addr, a)
	AtomicMax  // (addr, a)
	AtomicOr   // (addr, a)
	AtomicInc  // (addr, limit): add 1, or wrap to 0 from limit
	AtomicSwap // (addr, a)
	AtomicCAS  // (addr, old, new)

	// Synchronisation.

	SyncBlock     // wait for the block's threads
	SyncWarp      // wait for the warp's lanes
	SyncGroup     // (id, threads): wait at a numbered barrier; 0 is SyncBlock's
	ArriveGroup   // (id, threads): count at that barrier without waiting
	Fence         // order this thread's accesses as the whole device sees them
	AwaitGrids    // wait until the launches that this one depends on are done
	ReleaseGrids  // let the launches that depend on this one start
	Trap          // abort the launch
	RaiseRegLimit // (n): wait until each thread of the warpgroup can have n registers
	LowerRegLimit // (n): give up the warpgroup's registers above n a thread

	Prefetch // (global): bring the line of an address into the L2 cache

	// Copies from global to shared memory that pass no register.

	CopyAsync       // (shared, global, n): 16 bytes, of which n are read and the rest zero
	CopyAsyncCommit // close a group of copies
	CopyAsyncWait   // (n): wait until at most n groups are pending

	// Barriers in shared memory, which count arrivals and bytes.

	BarrierInit   // (barrier, arrivals)
	BarrierArrive // (barrier)
	BarrierExpect // (barrier, bytes): arrive, and hold the phase for that many bytes
	BarrierTry    // (barrier, parity): whether the phase of that parity is complete

	// The tensor memory accelerator (TMA).

	TensorLoad     // (shared, Box, barrier)
	TensorStore    // (Box, shared)
	TensorCommit   // close a group of stores
	TensorWaitRead // (n): wait until at most n groups still read shared memory
	TensorWait     // (n): wait until at most n groups are pending
	FenceAsync     // show this thread's shared writes to the TMA and wgmma

	// The protocol around Kernel.WarpgroupMMA.

	WarpgroupFence  // order earlier register accesses before the next product
	WarpgroupCommit // close a group of products
	WarpgroupWait   // (n): wait until at most n groups are pending

	numOps
)

// needs is the oldest target and PTX version (78 for 7.8) with some feature.
type needs struct{ sm, version int }

var (
	always = needs{}
	sm53   = needs{53, 60}
	sm75   = needs{75, 65}
	sm80   = needs{80, 70}
	sm90   = needs{90, 80}
)

// A form is the spelling and the signature of an op for some types. In text,
//
//	#   is the op's type, which is that of its first $t register
//	~   is the untyped form of that type: b32 for f32
//	@   is the state space of its address, or the rank of its Box
//	$x  is the next operand, and $X the result, of class x:
//
//	t  the op's type     p  a predicate     i  a 32-bit integer    c  a constant
//	w  twice t's width   f  an fp32         h  an F16x2            b  a BF16x2
//	s  a shared Addr     g  a global Addr   a  either              x  a Box
type form struct {
	types typeSet
	needs needs
	text  string
}

var forms = [numOps][]form{
	Move: {{numbers | pred, always, "mov.~ $T, $t"}},
	Add:  arithmetic("add.# $T, $t, $t", "add.rn.# $T, $t, $t", sm90),
	Sub:  arithmetic("sub.# $T, $t, $t", "sub.rn.# $T, $t, $t", sm90),
	Mul:  arithmetic("mul.lo.# $T, $t, $t", "mul.rn.# $T, $t, $t", sm90),

	MulAdd:     arithmetic("mad.lo.# $T, $t, $t, $t", "fma.rn.# $T, $t, $t, $t", sm80),
	MulHi:      {{ints, always, "mul.hi.# $T, $t, $t"}},
	MulWide:    {{ints16 | ints32, always, "mul.wide.# $W, $t, $t"}},
	MulAddWide: {{ints16 | ints32, always, "mad.wide.# $W, $t, $t, $w"}},
	Div:        {{ints, always, "div.# $T, $t, $t"}, {f32, always, "div.rn.f32 $T, $t, $t"}},
	Rem:        {{ints, always, "rem.# $T, $t, $t"}},
	Neg:        {{ints&signed | f32, always, "neg.# $T, $t"}},
	Abs:        {{ints&signed | f32, always, "abs.# $T, $t"}},
	Min:        {{ints | f32, always, "min.# $T, $t, $t"}},
	Max:        {{ints | f32, always, "max.# $T, $t, $t"}},
	CopySign:   {{f32, always, "copysign.f32 $T, $t, $t"}},
	Floor:      {{f32, always, "cvt.rmi.f32.f32 $T, $t"}},
	Ceil:       {{f32, always, "cvt.rpi.f32.f32 $T, $t"}},
	Trunc:      {{f32, always, "cvt.rzi.f32.f32 $T, $t"}},
	Round:      {{f32, always, "cvt.rni.f32.f32 $T, $t"}},
	Sqrt:       {{f32, always, "sqrt.rn.f32 $T, $t"}},
	Rcp:        {{f32, always, "rcp.rn.f32 $T, $t"}},

	Exp2:     {{f32, always, "ex2.approx.f32 $T, $t"}},
	Log2:     {{f32, always, "lg2.approx.f32 $T, $t"}},
	Sin:      {{f32, always, "sin.approx.f32 $T, $t"}},
	Cos:      {{f32, always, "cos.approx.f32 $T, $t"}},
	Tanh:     {{f32, needs{75, 70}, "tanh.approx.f32 $T, $t"}},
	Rsqrt:    {{f32, always, "rsqrt.approx.f32 $T, $t"}},
	FastDiv:  {{f32, always, "div.full.f32 $T, $t, $t"}},
	FastExp2: {{f32, always, "ex2.approx.ftz.f32 $T, $t"}},
	FastRcp:  {{f32, always, "rcp.approx.ftz.f32 $T, $t"}},

	And:       {{ints | pred, always, "and.~ $T, $t, $t"}},
	Or:        {{ints | pred, always, "or.~ $T, $t, $t"}},
	Xor:       {{ints | pred, always, "xor.~ $T, $t, $t"}},
	Not:       {{ints | pred, always, "not.~ $T, $t"}},
	Shl:       {{ints, always, "shl.~ $T, $t, $i"}},
	Shr:       {{ints, always, "shr.# $T, $t, $i"}},
	Field:     {{ints32 | ints64, always, "bfe.# $T, $t, $i, $i"}},
	Permute:   {{words, always, "prmt.b32 $T, $t, $t, $i"}},
	Logic3:    {{ints32, always, "lop3.b32 $T, $t, $t, $t, $c"}},
	OnesCount: {{ints32 | ints64, always, "popc.~ $I, $t"}},
	Eq:        {{ints | f32, always, "setp.eq.# $P, $t, $t"}},
	Ne:        {{ints, always, "setp.ne.# $P, $t, $t"}, {f32, always, "setp.neu.f32 $P, $t, $t"}},
	Lt:        {{ints | f32, always, "setp.lt.# $P, $t, $t"}},
	Le:        {{ints | f32, always, "setp.le.# $P, $t, $t"}},
	Gt:        {{ints | f32, always, "setp.gt.# $P, $t, $t"}},
	Ge:        {{ints | f32, always, "setp.ge.# $P, $t, $t"}},
	Select:    {{numbers, always, "selp.~ $T, $t, $t, $p"}},
	PackF16:   {{untyped, sm80, "cvt.rn.f16x2.f32 $H, $f, $f"}},
	PackBF16:  {{untyped, sm80, "cvt.rn.bf16x2.f32 $B, $f, $f"}},

	Shuffle:     {{words, always, "shfl.sync.idx.b32 $T, $t, $i, 31, 0xffffffff"}},
	ShuffleXor:  {{words, always, "shfl.sync.bfly.b32 $T, $t, $i, 31, 0xffffffff"}},
	ShuffleUp:   {{words, always, "shfl.sync.up.b32 $T, $t, $i, 0, 0xffffffff"}},
	ShuffleDown: {{words, always, "shfl.sync.down.b32 $T, $t, $i, 31, 0xffffffff"}},
	VoteAll:     {{untyped, always, "vote.sync.all.pred $P, $p, 0xffffffff"}},
	VoteAny:     {{untyped, always, "vote.sync.any.pred $P, $p, 0xffffffff"}},
	Ballot:      {{untyped, always, "vote.sync.ballot.b32 $I, $p, 0xffffffff"}},
	WarpMin:     {{ints32, sm80, "redux.sync.min.# $T, $t, 0xffffffff"}},
	WarpMax:     {{ints32, sm80, "redux.sync.max.# $T, $t, 0xffffffff"}},

	AtomicAdd:  {{ints32 | 1<<U64 | f32, always, "atom.@.add.# $T, $a, $t"}},
	AtomicMin:  {{ints32 | ints64, always, "atom.@.min.# $T, $a, $t"}},
	AtomicMax:  {{ints32 | ints64, always, "atom.@.max.# $T, $a, $t"}},
	AtomicOr:   {{ints32 | ints64, always, "atom.@.or.~ $T, $a, $t"}},
	AtomicInc:  {{untyped, always, "atom.@.inc.u32 $I, $a, $i"}},
	AtomicSwap: {{words | ints64, always, "atom.@.exch.~ $T, $a, $t"}},
	AtomicCAS:  {{words | ints64, always, "atom.@.cas.~ $T, $a, $t, $t"}},

	SyncBlock:     {{untyped, always, "bar.sync 0"}},
	SyncWarp:      {{untyped, always, "bar.warp.sync 0xffffffff"}},
	SyncGroup:     {{untyped, always, "bar.sync $i, $c"}},
	ArriveGroup:   {{untyped, always, "bar.arrive $i, $c"}},
	Fence:         {{untyped, always, "membar.gl"}},
	AwaitGrids:    {{untyped, sm90, "griddepcontrol.wait"}},
	ReleaseGrids:  {{untyped, sm90, "griddepcontrol.launch_dependents"}},
	Trap:          {{untyped, always, "trap"}},
	RaiseRegLimit: {{untyped, sm90, "setmaxnreg.inc.sync.aligned.u32 $c"}},
	LowerRegLimit: {{untyped, sm90, "setmaxnreg.dec.sync.aligned.u32 $c"}},

	Prefetch: {{untyped, always, "prefetch.global.L2 $g"}},

	CopyAsync:       {{untyped, sm80, "cp.async.cg.shared.global $s, $g, 16, $i"}},
	CopyAsyncCommit: {{untyped, sm80, "cp.async.commit_group"}},
	CopyAsyncWait:   {{untyped, sm80, "cp.async.wait_group $c"}},

	BarrierInit:   {{untyped, sm80, "mbarrier.init.shared.b64 $s, $i"}},
	BarrierArrive: {{untyped, sm90, "mbarrier.arrive.shared.b64 _, $s"}},
	BarrierExpect: {{untyped, sm90, "mbarrier.arrive.expect_tx.shared.b64 _, $s, $i"}},
	BarrierTry:    {{untyped, sm90, "mbarrier.try_wait.parity.shared.b64 $P, $s, $i"}},

	TensorLoad:     {{untyped, sm90, "cp.async.bulk.tensor.@.shared::cluster.global.mbarrier::complete_tx::bytes $s, $x, $s"}},
	TensorStore:    {{untyped, sm90, "cp.async.bulk.tensor.@.global.shared::cta.bulk_group $x, $s"}},
	TensorCommit:   {{untyped, sm90, "cp.async.bulk.commit_group"}},
	TensorWaitRead: {{untyped, sm90, "cp.async.bulk.wait_group.read $c"}},
	TensorWait:     {{untyped, sm90, "cp.async.bulk.wait_group $c"}},
	FenceAsync:     {{untyped, sm90, "fence.proxy.async.shared::cta"}},

	WarpgroupFence:  {{untyped, sm90, "wgmma.fence.sync.aligned"}},
	WarpgroupCommit: {{untyped, sm90, "wgmma.commit_group.sync.aligned"}},
	WarpgroupWait:   {{untyped, sm90, "wgmma.wait_group.sync.aligned $c"}},
}

// arithmetic lists the forms of an op that exists for every kind of number.
func arithmetic(integer, float string, forBF16 needs) []form {
	return []form{{ints, always, integer}, {f32, always, float}, {f16, sm53, float}, {bf16, forBF16, float}}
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
