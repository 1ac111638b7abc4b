package gen

import (
	"errors"
	"fmt"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// The limits of a launch on every target (CUDA C++ Programming Guide, "Technical
// Specifications per Compute Capability").
const maxThreads = 1024

var maxGrid = [3]int{1<<31 - 1, 65535, 65535}

// A userKernel is the launch of a user's op, or the error that Generate reports for it.
type userKernel struct {
	launch *tile.Launch
	err    error
}

// writeUserKernel is the plan.Options.Write of a target.
func writeUserKernel(c *ir.Call, t ptx.Target) any {
	launch, err := runBuilder(c, t)
	if launch == nil && err == nil {
		return nil
	}
	return userKernel{launch, err}
}

// runBuilder runs the op's builder, and returns no launch if that declines. The kernel is not a
// tile.Kernel: it starts only after the previous launch has ended, so it may return at any point.
func runBuilder(c *ir.Call, t ptx.Target) (_ *tile.Launch, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("its builder panicked: %v", p)
		}
	}()
	k := ptx.NewKernel("op_"+c.Name, t) // the prefix avoids the names of other kernels
	l := &tile.Launch{Name: k.Name(), Why: "the op's own kernel"}
	addresses := make([]ptx.Reg, len(c.Inputs)+len(c.Results))
	for slot := range addresses {
		addresses[slot], l.Args = k.Param(ptx.U64), append(l.Args, tile.Arg{Kind: tile.ArgBuffer, Slot: slot})
	}
	var ok bool
	l.Grid, l.Threads, ok = c.Build(k, addresses)
	if !ok {
		return nil, nil
	}
	if k.Params() > len(addresses) {
		return nil, errors.New("its builder declared a parameter, which no launch would fill; use a constant or an input")
	}
	if l.Threads < 1 || l.Threads > maxThreads {
		return nil, fmt.Errorf("a block has from 1 to %d threads, not %d", maxThreads, l.Threads)
	}
	for axis, blocks := range l.Grid {
		if blocks < 1 || blocks > maxGrid[axis] {
			return nil, fmt.Errorf("axis %d of a grid has from 1 to %d blocks, not %d", axis, maxGrid[axis], blocks)
		}
	}
	k.Bound(l.Threads, 0)
	l.Shared = k.SharedBytes()
	l.PTX, err = k.Text()
	return l, err
}
