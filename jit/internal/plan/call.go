package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A CallSpec is a user's op with the code that a device has written for it. The
// kernel's slots are the op's inputs, and then its results.
type CallSpec struct {
	*ir.Call
	Code any // from Options.Write
}

// write returns the device's code for a user's op, or nil if the op's definition in plain ops must be
// used.
func (p *planner) write(c *ir.Call) *CallSpec {
	arrays := slices.Concat(c.Inputs, c.Results)
	empty := func(a ir.Array) bool { return ir.Size(a.Shape) == 0 }
	if p.Write == nil || len(arrays) > maxArguments || slices.ContainsFunc(arrays, empty) {
		return nil
	}
	code := p.Write(c)
	if code == nil {
		return nil
	}
	return &CallSpec{c, code}
}

// either resolves an OpEither: to the result of the user's kernel if the device has one, and to the
// definition otherwise.
func (n *node) either() *node {
	switch defined, kernel := n.in[0], n.in[1]; {
	case kernel.call == nil:
		return defined
	case n.number() == 0:
		return kernel
	default:
		return kernel.parts[n.number()-1]
	}
}
