package jit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/tensor"
)

// A Workload is the work that a caller plans to run on a device.
type Workload struct {
	// Programs first run in this order, and then in any. The inputs and outputs of one run of
	// each are on the device at the same time.
	Programs []*Program
	// Offloaded lists the Vars that go to the host; see [tensor.Var.Offload]. One that is on the
	// device already still counts as device memory.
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
	err := d.withLock(ctx, func() error {
		t, err := d.demand(w)
		if err == nil {
			need = max(d.backend.Footprint(sizes(t.kept, t.workspace), t.overhead), d.backend.Footprint(t.initPeak(nil), t.overhead))
		}
		return err
	})
	return need, wrap(err)
}

// A demand lists the blocks that a workload needs.
type demand struct {
	kept      []neededBlock // in the order of their allocation
	workspace int
	overhead  backend.Overhead
}

// A neededBlock holds a Var or, if that is nil, tensors that are inputs or outputs of a run.
type neededBlock struct {
	bytes      int // on the device
	variable   *ir.Var
	initBlocks []int // the blocks that exist only while the Var gets its first value
}

// initPeak returns the blocks that are live at the peak of initialising t's Vars, given
// that others exist already.
func (t *demand) initPeak(others []neededBlock) []int {
	shared := map[*ir.Var]bool{}
	for _, w := range others {
		shared[w.variable] = w.variable != nil
	}
	bytes, peak, worst := 0, 0, -1
	for i, w := range t.kept {
		if !shared[w.variable] {
			bytes += w.bytes
		}
		all := bytes
		for _, n := range w.initBlocks {
			all += n
		}
		if all > bytes && all > peak {
			peak, worst = all, i
		}
	}
	if worst < 0 {
		return nil
	}
	return sizes(distinct(slices.Concat(others, t.kept[:worst+1])), t.kept[worst].initBlocks...)
}

// distinct returns blocks with each Var once.
func distinct(blocks []neededBlock) []neededBlock {
	seen := map[*ir.Var]bool{}
	return slices.DeleteFunc(slices.Clone(blocks), func(w neededBlock) bool {
		again := w.variable != nil && seen[w.variable]
		seen[w.variable] = true
		return again
	})
}

// sizes returns the sizes of blocks followed by more, without the zeros.
func sizes(blocks []neededBlock, more ...int) []int {
	all := make([]int, 0, len(blocks)+len(more))
	for _, b := range blocks {
		all = append(all, b.bytes)
	}
	return slices.DeleteFunc(append(all, more...), func(n int) bool { return n == 0 })
}

// A demandBuilder builds a demand from programs.
type demandBuilder struct {
	demand
	device    *Device
	offloaded []*tensor.Var
	seen      map[*ir.Var]bool
	hostArena int
}

func (d *Device) demand(w Workload) (*demand, error) {
	if w.Extra < 0 {
		return nil, fmt.Errorf("a workload's extra memory, %d bytes, is negative", w.Extra)
	}
	c := demandBuilder{device: d, offloaded: w.Offloaded, seen: map[*ir.Var]bool{}}
	for _, p := range w.Programs {
		if err := c.addProgram(p); err != nil {
			return nil, err
		}
	}
	c.kept = append(c.kept, neededBlock{bytes: w.Extra})
	c.overhead.Pinned += c.hostArena
	return &c.demand, nil
}

func (c *demandBuilder) addProgram(p *Program) error {
	if p == nil || p.device != c.device {
		return errors.New("a program is nil, or belongs to another device")
	}
	plan := p.code.plan
	for i, b := range plan.Buffers[:plan.Params+plan.Outputs] {
		if i >= plan.Params || p.params[i].kind != fromVar {
			c.kept = append(c.kept, neededBlock{bytes: b.Bytes()})
		} else if err := c.addVar(p.params[i].variable); err != nil {
			return err
		}
	}
	c.workspace, c.hostArena = max(c.workspace, p.memory.Workspace), max(c.hostArena, p.memory.Host)
	c.overhead = c.overhead.Plus(backend.GraphsOf(plan))
	return nil
}

func (c *demandBuilder) addVar(v *ir.Var) error {
	if c.seen[v] {
		return nil
	}
	c.seen[v] = true
	initBlocks, onHost, err := c.initialising(v)
	if err != nil {
		return fmt.Errorf("variable %q: %w", v.Name(), err)
	}
	w := neededBlock{deviceBytes(v), v, initBlocks}
	if onHost {
		w.bytes = 0
	}
	if s := v.Stream(); onHost || s != nil && s.Pin {
		c.overhead.Pinned += v.Value().Bytes()
	}
	c.kept = append(c.kept, w)
	return nil
}

// deviceBytes returns how much of v its device holds, unless v is offloaded.
func deviceBytes(v *ir.Var) int {
	switch s := v.Stream(); {
	case s == nil:
		return v.Value().Bytes()
	case s.Ranks > 0:
		return ir.ShardBytes(v.Value().Bytes(), s.Ranks)
	}
	return 0
}

// initialising returns the blocks that exist only while v gets its first value,
// and whether v then lies in the host's memory.
func (c *demandBuilder) initialising(v *ir.Var) (blocks []int, onHost bool, err error) {
	storage, init := v.Storage()
	onHost = c.device.options.HostMemory && slices.Contains(c.offloaded, (*tensor.Var)(v))
	if init == nil {
		b, err := c.device.bufferOf(storage)
		return nil, onHost && err == nil && b.memory.onHost, err
	}
	if isUpload(init) {
		return nil, onHost, nil
	}
	if v.Stream() != nil {
		blocks = append(blocks, init.Bytes()) // the device computes it
	}
	e, nodes, err := c.device.initialiser(init)
	if err != nil {
		return nil, false, err
	}
	blocks = append(blocks, e.Workspace())
	for _, n := range nodes.Params {
		if def := n.Def(); def.Op != ir.OpVar {
			blocks = append(blocks, n.Bytes())
		} else if err := c.addVar(def.Var); err != nil {
			return nil, false, err
		}
	}
	return blocks, onHost, nil
}
