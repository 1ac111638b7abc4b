// Package backend is the contract between package jit, which knows tensors and
// Vars, and the devices, which know plans and blocks of memory.
package backend

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// The errors after which a device is still usable.
var (
	ErrOutOfMemory = errors.New("out of memory")
	ErrIndex       = errors.New("an index is out of range")
)

// An IndexError is an [ErrIndex] as a kernel reports it. Its value is the bound that
// the index had to be below, or MaxBound if that is less.
type IndexError uint32

// MaxBound is above every I32.
const MaxBound = 1 << 31

func (e IndexError) Error() string {
	return fmt.Sprintf("%v: it must be in [0, %d)", ErrIndex, uint32(e))
}
func (e IndexError) Unwrap() error { return ErrIndex }

// Config holds what every device can be told.
type Config struct {
	Budget *Budget
	// Checked gives every buffer an allocation of its own, filled with NaN.
	Checked bool
	// Profile times every kernel.
	Profile bool
}

// A Device runs work in the order in which it is queued. Info, Planning, Compile,
// Read and any Await may be called at any time. The caller serialises all other calls,
// including those of the device's programs.
type Device interface {
	Info() Info

	// Alloc returns a block of n > 0 bytes.
	Alloc(n int) (Block, error)
	// AllocHost returns a block of n > 0 bytes in pinned host memory, which kernels can
	// reach, or false if the system refuses it.
	AllocHost(n int) (Block, bool)
	// Free gives a block back. Queued work may still use it.
	Free(Block) error
	// Trim returns the memory that the device keeps for reuse to the system.
	Trim(Keep) error
	// Write queues filling dst from src, which is not needed afterwards.
	Write(ctx context.Context, dst Block, src io.ReaderAt) (Await, error)
	// Read copies from a block that no queued work writes, and waits for none.
	Read(dst []byte, src Block, offset int) error

	// Connect lets programs run collectives.
	Connect(Ranks)

	// Planning tells the planner what the device can do.
	Planning() plan.Options
	// Compile allocates nothing.
	Compile(*plan.Plan) (Program, error)
	// Footprint returns the memory that the device takes from the system for blocks of the
	// given sizes, allocated in that order, and for an overhead. It may be called at any time.
	Footprint(blocks []int, o Overhead) int
	// Forecast is Footprint on top of the blocks that are in use now.
	Forecast(blocks []int, o Overhead) int
	// Close waits for queued work and releases all that the device holds.
	Close() error
}

// Keep names the memory that Trim does not release.
type Keep struct{ Workspace, HostArena bool }

// Info describes a device.
type Info struct {
	Name, Target, MMA string
	Int8              string     // the instruction that multiplies I8, or "" if none is faster than floats'
	Emulated          []ir.DType // stored as they are, but multiplied as fp32
	Total, Free       int        // bytes; 0 if unknown
	Taken             int        // the largest drop in a card's Free since it was opened
	Compiled          int        // the kernels that were compiled, not read from a cache
}

// A Block is memory of a device, aligned to plan.Alignment: Host on the CPU and
// Addr elsewhere. The zero Block is empty. A streamed parameter may be a File instead.
type Block struct {
	Host []byte
	Addr uint64
	File io.ReaderAt
	Size int
}

// A Program is a plan in a form that its device can run.
type Program interface {
	// Workspace is the memory that a run needs besides its arguments. The
	// programs of a device share it.
	Workspace() int
	// Kernels describes the program, and may be called at any time.
	Kernels() []Kernel
	// Load does the slow part of compiling, once. It comes before Run.
	Load(ctx context.Context) error
	// Run queues the plan, given its parameters and then its outputs. If it is
	// cancelled or out of memory, it has written no parameter.
	Run(ctx context.Context, args []Arg) (Await, error)
	// Close releases what runs have left on the device. It may be called again.
	Close() error
}

// MaxHostArg is the size in bytes up to which an Arg may be host memory.
const MaxHostArg = 256 << 10

// An Arg is a parameter or an output of a run: a block or, for a small
// parameter that is only read, bytes to copy to the device.
type Arg struct {
	Block Block
	Host  []byte
}

// An Await waits for one piece of queued work, and may be called again. It returns the small
// outputs that were downloaded with a run, by their number.
type Await func() (outputs map[int][]byte, err error)

// Done returns the Await of work that has ended with err.
func Done(err error) Await {
	return func() (map[int][]byte, error) { return nil, err }
}

// Align rounds n up to a multiple of to.
func Align(n, to int) int { return (n + to - 1) / to * to }

// Poison is the byte that fills the buffers of a checked run. It makes a NaN of
// every float type.
const Poison = 0xff

// Recover turns a panic of the compiler into an error. It must be deferred.
func Recover(err *error, doing string) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("a bug in heddle stopped it %s: %v", doing, p)
	}
}
