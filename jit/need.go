package jit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// Need returns the most memory that d takes to run programs, first in the given
// order and then in any, with the inputs and outputs of one run of each. Unlike a
// sum of [Program.Memory], it counts shared Vars once, the peak while they are
// initialised, the allocator's rounding, and on a card the code. Vars count even
// if they are offloaded.
//
// Need reads no data and allocates no device memory.
func (d *Device) Need(programs ...*Program) (int, error) {
	t := tally{device: d, seen: map[*ir.Var]bool{}}
	err := d.do(context.Background(), func() error {
		for _, p := range programs {
			if err := t.addProgram(p); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, wrap(err)
	}
	footprint := func(blocks ...[]int) int {
		return d.backend.Footprint(slices.DeleteFunc(slices.Concat(blocks...), func(n int) bool { return n == 0 }), t.launches)
	}
	return max(footprint(t.kept, []int{t.workspace}), footprint(t.kept[:t.loading.kept], t.loading.passing)), nil
}

// A tally adds up the blocks that programs need.
type tally struct {
	device *Device
	seen   map[*ir.Var]bool

	kept                       []int // in the order of their allocation
	bytes, workspace, launches int

	// loading is the worst moment of initialising the Vars: so many of kept exist
	// then, beside the initialiser's own blocks.
	loading struct {
		kept, bytes int
		passing     []int
	}
}

func (t *tally) keep(n int) { t.kept, t.bytes = append(t.kept, n), t.bytes+n }

func (t *tally) addProgram(p *Program) error {
	if p.device != t.device {
		return errors.New("a program belongs to another device")
	}
	plan := p.code.plan
	for i, b := range plan.Buffers[:plan.Params+plan.Outputs] {
		if i >= plan.Params || p.params[i].kind != fromVar {
			t.keep(b.Bytes())
		} else if err := t.addVar(p.params[i].variable); err != nil {
			return err
		}
	}
	t.workspace, t.launches = max(t.workspace, p.memory.Workspace), t.launches+len(plan.Kernels)
	return nil
}

func (t *tally) addVar(v *ir.Var) error {
	if t.seen[v] {
		return nil
	}
	t.seen[v] = true
	passing, err := t.initialising(v)
	if err != nil {
		return fmt.Errorf("variable %q: %w", v.Name(), err)
	}
	t.keep(v.Value().Bytes())
	bytes := t.bytes
	for _, n := range passing {
		bytes += n
	}
	if l := &t.loading; bytes > l.bytes {
		l.kept, l.bytes, l.passing = len(t.kept), bytes, passing
	}
	return nil
}

// initialising returns the blocks that exist only while v gets its first value.
func (t *tally) initialising(v *ir.Var) ([]int, error) {
	_, init := v.Storage()
	if init == nil || onHost(init) {
		return nil, nil
	}
	e, params, err := t.device.initialiser(init)
	if err != nil {
		return nil, err
	}
	blocks := []int{e.Workspace()}
	for _, n := range params {
		if def := n.Def(); def.Op != ir.OpVar {
			blocks = append(blocks, n.Bytes())
		} else if err := t.addVar(def.Var); err != nil {
			return nil, err
		}
	}
	return blocks, nil
}
