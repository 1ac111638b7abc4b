package tile

import "slices"

// A Launch is one generated kernel with all that a driver needs to start it.
// It names buffers by slot, so one Launch serves every kernel of a plan that
// differs only in the buffers it touches.
type Launch struct {
	Name    string // the entry point
	PTX     string // one module; outer extents are arguments, so all sequence lengths share it
	Grid    [3]int
	Threads int
	Shared  int   // bytes of dynamic shared memory
	Args    []Arg // in the order of the entry's parameters

	// Early says that the kernel waits for the launch before it by itself, so it can be a
	// programmatic dependent launch.
	Early bool

	Scratch  int // bytes of workspace, which last through the launches of one plan.Kernel
	Counters int // 32-bit counters that are zero at the start and left zero

	Atom string // the name of its ptx.Unit; empty if it multiplies no tiles
	Why  string // the path and tiling chosen, and the reason, for Explain

	canBeLate  bool
	firstSlots []int // that Kernel.EnterAfter loads
	ahead      int   // the argument that lets it do so before the wait
	firstItem  int   // the argument, counted from 1, that Kernel.Item adds; 0 if none
}

// Offset returns l with the address of each slot moved on by some bytes.
func (l *Launch) Offset(bytes []int) *Launch {
	if !slices.ContainsFunc(bytes, func(n int) bool { return n != 0 }) {
		return l
	}
	moved := *l
	moved.Args = slices.Clone(l.Args)
	for i, a := range l.Args {
		if (a.Kind == ArgBuffer || a.Kind == ArgTensorMap) && a.Slot != ScratchSlot {
			moved.Args[i].Value += int64(bytes[a.Slot])
		}
	}
	return &moved
}

// withArg returns a copy of l with another value for argument i.
func (l *Launch) withArg(i int, value int64) *Launch {
	other := *l
	other.Args = slices.Clone(l.Args)
	other.Args[i].Value = value
	return &other
}

// ArgKind tells how a driver fills a kernel parameter.
type ArgKind uint8

// The kinds of parameter. All take 8 bytes but ArgInt (4) and ArgTensorMap
// (128, aligned to 64).
const (
	ArgBuffer    ArgKind = iota // the address of buffer Slot, plus Value bytes
	ArgInt                      // Value as 32 bits
	ArgLong                     // Value as 64 bits
	ArgTensorMap                // Map over buffer Slot, starting Value bytes in
	ArgScratch                  // the address of the workspace
	ArgCounters                 // the address of the counters, plus Value bytes
	ArgFault                    // the address of a 32-bit word, set non-zero by an index out of range
)

// ScratchSlot stands for the workspace, as the Slot of an ArgTensorMap.
const ScratchSlot = -1

// An Arg is one kernel parameter. Buffers start at multiples of 256 bytes.
type Arg struct {
	Kind  ArgKind
	Slot  int
	Value int64
	Map   *TensorMap
}

// A TensorMap holds the arguments of cuTensorMapEncodeTiled. Axes run from the
// innermost outwards, and elements outside Dims read as zero.
type TensorMap struct {
	ElemBytes int
	Dims      []int
	Strides   []int // in bytes, for Dims[1:]
	Box       []int
	Swizzle   int // the span in bytes: 0, 32, 64 or 128
}
