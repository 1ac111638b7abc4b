// Package ptxsim executes PTX on the CPU, warp by warp.
package ptxsim

import "errors"

var errEarly = errors.New("ptxsim: not implemented")

// Config describes the simulated card.
type Config struct {
	MaxShared int   // bytes of shared memory a block
	MaxMemory int64 // bytes of global memory; 0 is no limit
}

// ErrOutOfMemory is returned by Alloc past Config.MaxMemory.
var ErrOutOfMemory = errors.New("ptxsim: out of memory")

// A Machine is a card.
type Machine struct{}

// A Module is a parsed kernel.
type Module struct{}

// A TensorMap holds the arguments of cuTensorMapEncodeTiled.
type TensorMap struct {
	Addr               uint64
	ElemBytes          int
	Dims, Strides, Box []int
	Swizzle            int
}

func New(Config) *Machine                    { return &Machine{} }
func (*Machine) Alloc(int) (uint64, error)   { return 0, errEarly }
func (*Machine) Free(uint64) error           { return errEarly }
func (*Machine) Write(uint64, []byte) error  { return errEarly }
func (*Machine) Read(uint64, []byte) error   { return errEarly }
func Parse(string) (*Module, error)          { return nil, errEarly }
func (*Module) Name() string                 { return "" }
func (TensorMap) Encode() ([128]byte, error) { return [128]byte{}, errEarly }
func (*Machine) Launch(mod *Module, grid, block [3]int, sharedBytes int, params [][]byte) error {
	return errEarly
}
