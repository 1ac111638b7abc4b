package backend

import (
	"context"

	"github.com/heddle-ml/heddle/internal/ir"
)

// An Access lets the packages under jit work on the memory of a jit.Device, which
// exports no way to do so.
type Access struct {
	Device Device
	Budget *Budget
	// Overwrite calls edit, in the device's turn, with the memory of distinct nodes:
	// the values of Vars, or results of a run that nobody else holds. written waits
	// for the work that has filled the blocks, and edit returns the Await of its own.
	Overwrite func(ctx context.Context, nodes []*ir.Node, edit func(blocks []Block, written func() error) (Await, error)) error
	// Borrow binds a new Var to a card's memory at addr, which the device never frees.
	Borrow func(v *ir.Var, addr uint64) error
}

// AccessTo takes a *jit.Device. Package jit sets it.
var AccessTo func(device any) Access
