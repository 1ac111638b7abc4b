package tile

import (
	"github.com/heddle-ml/heddle/internal/ptxops"
	"github.com/heddle-ml/heddle/ptx"
)

// A Kernel is a PTX kernel that records its arguments as it declares them.
// Declarations take effect at the entry, wherever they are made.
type Kernel struct {
	*ptx.Kernel

	Threads  int    // in a block, not counting a producer; NewMMA sets it
	Resident int    // blocks whose registers must fit on one multiprocessor; 0 for no bound
	Why      string // for Launch.Why
	Atom     string // for Launch.Atom; NewMMA sets it

	// LeanProducer says that the producer's code fits in the minimum of 24 registers, which
	// leaves the consumers eight more.
	LeanProducer bool

	launch Launch
	waits  ptx.Reg  // when the kernel waits for the launch before it: atEntry, atExit or atAwaitLate
	loop   Mainloop // NewMMA sets it
	mma    *MMA
	packed map[pair]ptx.Reg // the word that each pair was unpacked from
	// afterReads, if not nil, runs in the next matmul between its last reads of shared memory and its last atoms.
	afterReads func()
	roles
}

// NewKernel starts a kernel.
func NewKernel(name string, t ptx.Target) *Kernel {
	k := NewEarlyKernel(name, t)
	k.Enter()
	return k
}

// NewEarlyKernel starts a kernel whose first code may run beside the launch before it, and can
// thus access no memory. [Kernel.Enter] or [Kernel.EnterAfter] ends that part.
func NewEarlyKernel(name string, t ptx.Target) *Kernel {
	k := &Kernel{Kernel: ptx.NewKernel(name, t), packed: map[pair]ptx.Reg{}}
	k.launch.Early = t.Has(ptxops.AwaitGrids, 0)
	if k.launch.Early {
		k.waits = k.Int(atEntry)
	}
	return k
}

// Arg declares a parameter and returns its value.
func (k *Kernel) Arg(a Arg) ptx.Reg {
	k.launch.Args = append(k.launch.Args, a)
	switch a.Kind {
	case ArgInt:
		return k.Param(ptx.S32)
	case ArgLong:
		return k.Param(ptx.S64)
	case ArgTensorMap:
		return k.Param(ptxops.TensorMap)
	}
	return k.Param(ptx.U64)
}

// Warp returns the index of this thread's warp in its block.
func (k *Kernel) Warp() ptx.Reg { return k.Thread().Shr(log2(warp)) }

// Buffer returns the address of the buffer in a slot.
func (k *Kernel) Buffer(slot int) ptx.Reg { return k.Arg(Arg{Kind: ArgBuffer, Slot: slot}) }

// Int returns v as a 32-bit argument, which keeps it out of the kernel's text.
func (k *Kernel) Int(v int) ptx.Reg {
	if int(int32(v)) != v {
		k.Errorf("the extent %d does not fit 32 bits", v)
	}
	return k.Arg(Arg{Kind: ArgInt, Value: int64(v)})
}

// Long returns v as a 64-bit argument.
func (k *Kernel) Long(v int) ptx.Reg { return k.Arg(Arg{Kind: ArgLong, Value: int64(v)}) }

// Scratch returns the address of a workspace of at least the given size.
func (k *Kernel) Scratch(bytes int) ptx.Reg {
	k.launch.Scratch = max(k.launch.Scratch, bytes)
	return k.Arg(Arg{Kind: ArgScratch})
}

// Counters returns the address of n more counters, which the kernel must leave zero.
func (k *Kernel) Counters(n int) ptx.Reg {
	first := k.launch.Counters
	k.launch.Counters += n
	return k.Arg(Arg{Kind: ArgCounters, Value: int64(4 * first)})
}

// Fault returns the address of the word that reports an index out of range.
func (k *Kernel) Fault() ptx.Reg { return k.Arg(Arg{Kind: ArgFault}) }

// Finish ends the kernel, for a grid of the given sizes along one to three axes.
func (k *Kernel) Finish(grid ...int) (*Launch, error) {
	k.leave()
	l := k.launch
	l.Name, l.Atom, l.Why, l.Shared, l.Threads = k.Name(), k.Atom, k.Why, k.SharedBytes(), k.Threads
	l.Grid = [3]int{1, 1, 1}
	copy(l.Grid[:], grid)
	if k.specialised() {
		l.Threads += warpgroup
	}
	k.Bound(l.Threads, k.Resident)
	var err error
	l.PTX, err = k.Text()
	if err != nil {
		return nil, err
	}
	return &l, nil
}
