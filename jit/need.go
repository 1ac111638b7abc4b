package jit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// A Workload is what somebody means to do on a device.
type Workload struct {
	// Programs run first in this order and then in any, with the inputs and the
	// outputs of one run of each on the device at a time.
	Programs []*Program
	// Offloaded lists the Vars that go to the host; see [tensor.Var.Offload]. One
	// that is on the device already counts all the same.
	Offloaded []*tensor.Var
	// Extra is the bytes of any other tensors.
	Extra int
}

// Need returns the most memory that w takes on d, if d has nothing else to do.
// Unlike a sum of [Program.Memory], it counts shared Vars once, the peak while
// they are initialised, the allocator's rounding, and on a card the code.
//
// Need reads no data and allocates no device memory.
func (d *Device) Need(ctx context.Context, w Workload) (int, error) {
	var need int
	err := d.do(ctx, func() error {
		t, err := d.tally(w)
		if err == nil {
			need = max(d.backend.Footprint(sizes(t.kept, t.workspace), t.launches),
				d.backend.Footprint(sizes(t.loading.kept, t.loading.passing...), t.launches))
		}
		return err
	})
	return need, wrap(err)
}

// A tally lists the blocks that a workload needs.
type tally struct {
	kept                []wanted // in the order of their allocation
	workspace, launches int
	loading             loading
}

// A wanted block holds a Var or, if that is nil, passing tensors.
type wanted struct {
	bytes    int
	variable *ir.Var
}

// loading is the worst moment of initialising the Vars, when variable gets its value.
type loading struct {
	variable *ir.Var
	kept     []wanted // that exist by then
	passing  []int    // the initialiser's own
}

// sizes lists the bytes of blocks and then more, less those that are 0.
func sizes(blocks []wanted, more ...int) []int {
	all := make([]int, 0, len(blocks)+len(more))
	for _, b := range blocks {
		all = append(all, b.bytes)
	}
	return slices.DeleteFunc(append(all, more...), func(n int) bool { return n == 0 })
}

// A counter makes a tally.
type counter struct {
	tally
	device      *Device
	offloaded   []*tensor.Var
	seen        map[*ir.Var]bool
	bytes, peak int // that are kept so far, and at the worst moment of loading
}

func (d *Device) tally(w Workload) (*tally, error) {
	if w.Extra < 0 {
		return nil, fmt.Errorf("a workload's extra memory, %d bytes, is negative", w.Extra)
	}
	c := counter{device: d, offloaded: w.Offloaded, seen: map[*ir.Var]bool{}}
	for _, p := range w.Programs {
		if err := c.addProgram(p); err != nil {
			return nil, err
		}
	}
	c.keep(w.Extra, nil)
	c.loading.kept = slices.Clone(c.loading.kept)
	return &c.tally, nil
}

func (c *counter) keep(n int, v *ir.Var) { c.kept, c.bytes = append(c.kept, wanted{n, v}), c.bytes+n }

func (c *counter) addProgram(p *Program) error {
	if p.device != c.device {
		return errors.New("a program belongs to another device")
	}
	plan := p.code.plan
	for i, b := range plan.Buffers[:plan.Params+plan.Outputs] {
		if i >= plan.Params || p.params[i].kind != fromVar {
			c.keep(b.Bytes(), nil)
		} else if err := c.addVar(p.params[i].variable); err != nil {
			return err
		}
	}
	c.workspace, c.launches = max(c.workspace, p.memory.Workspace), c.launches+len(plan.Kernels)
	return nil
}

func (c *counter) addVar(v *ir.Var) error {
	if c.seen[v] {
		return nil
	}
	c.seen[v] = true
	passing, onHost, err := c.initialising(v)
	if err != nil {
		return fmt.Errorf("variable %q: %w", v.Name(), err)
	}
	if !onHost {
		c.keep(v.Value().Bytes(), v)
	}
	bytes := c.bytes
	for _, n := range passing {
		bytes += n
	}
	if bytes > c.peak {
		c.peak, c.loading = bytes, loading{v, c.kept, passing}
	}
	return nil
}

// initialising returns the blocks that exist only while v gets its first value,
// and whether v then lies in the host's memory.
func (c *counter) initialising(v *ir.Var) (blocks []int, onHost bool, err error) {
	storage, init := v.Storage()
	onHost = slices.Contains(c.offloaded, (*tensor.Var)(v))
	if init == nil {
		b, err := c.device.bufferOf(storage)
		return nil, onHost && err == nil && b.memory.onHost, err
	}
	if onHost {
		blocks = append(blocks, init.Bytes()) // it passes through the device
	}
	if isUpload(init) {
		return blocks, onHost, nil
	}
	e, params, err := c.device.initialiser(init)
	if err != nil {
		return nil, false, err
	}
	blocks = append(blocks, e.Workspace())
	for _, n := range params {
		if def := n.Def(); def.Op != ir.OpVar {
			blocks = append(blocks, n.Bytes())
		} else if err := c.addVar(def.Var); err != nil {
			return nil, false, err
		}
	}
	return blocks, onHost, nil
}
