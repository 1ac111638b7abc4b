package cuda

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/gen"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
)

// A program is a plan's launches. Their arguments refer to numbered regions of
// memory: the plan's buffers, then the fault word, then the counters and the
// scratch of each kernel that has some.
type program struct {
	backend.Tally
	device *device
	plan   *plan.Plan
	layout layout

	steps     []step
	committed int     // the first step that must not be cancelled
	batches   []batch // of steps
	// transfers has the plan's Transfer and Join kernels, by the step that they
	// come before.
	transfers   map[int][]*plan.Kernel
	collectives backend.Collectives
	files       map[int]io.ReaderAt // of the current run's parameters that are in files

	launches []*launch // for each step, once loaded
	bound    []address // of each region, as the launches have them; nil after a failure
	hasRun   bool
	replays  bool // whether later runs use CUDA graphs
}

type step struct {
	code
	kernel  *plan.Kernel // that it is part of
	regions []int        // for each argument; -1 for a number
	row     int          // in the tally
}

func (d *device) Planning() plan.Options {
	o := gen.Planning(d.target)
	o.HostMemory = !d.unified
	return o
}

func (d *device) Compile(pl *plan.Plan) (backend.Program, error) {
	codes, err := d.kernels.generate(pl.Kernels)
	if err != nil {
		return nil, err
	}
	p := &program{device: d, plan: pl, layout: layout{plan: pl}, transfers: map[int][]*plan.Kernel{}, collectives: backend.CollectivesOf(pl)}
	committed, batcher := backend.Committed(pl), batcher{target: d.target, watchdog: d.watchdog}
	constant := pl.Constants() // which is enough, since launches overlap only within one CUDA graph
	for i, k := range pl.Kernels {
		if k.Moves() {
			p.transfers[len(p.steps)], batcher.cut = append(p.transfers[len(p.steps)], k), true
		}
		regionOf := p.layout.add(k, codes[k.Key])
		for nth, c := range codes[k.Key] {
			row := backend.Kernel{Name: c.Name, Ops: k.Ops, MMA: c.Atom, Why: c.Why, PTX: c.PTX}
			s := step{code: c, kernel: k, row: p.Add(c.Launch, row)}
			for _, a := range c.Args {
				s.regions = append(s.regions, regionOf(a))
			}
			c.Launch = c.LoadingAhead(func(slot int) bool { return constant[k.Buffers[slot]] })
			if k.Beside && nth == 0 {
				c.Launch = c.Beside()
			} else if k.Late {
				c.Launch = c.Late()
			}
			for _, part := range batcher.add(k, c.Offset(k.Offsets)) {
				s.Launch = part
				p.steps = append(p.steps, s)
			}
		}
		if i < committed {
			p.committed = len(p.steps)
		}
	}
	p.layout.finish()
	p.batches, p.replays = batcher.batches, !d.Profile && len(p.steps) >= minGraphLaunches && backend.GraphsOf(pl).Graphs > 0
	return p, nil
}

func (p *program) Workspace() int {
	if !p.device.Checked {
		return p.layout.inputs
	}
	n := backend.Arena(p.plan, true) + faultBytes
	for _, e := range p.layout.extras {
		n += e.size
	}
	return n
}

func (p *program) Load(ctx context.Context) error {
	if p.device.driver == nil {
		return errNoCard
	}
	if len(p.launches) == len(p.steps) {
		return nil
	}
	codes := make([]code, len(p.steps))
	for i, s := range p.steps {
		codes[i] = s.code
	}
	if err := p.device.kernels.load(ctx, codes); err != nil {
		return err
	}
	for _, s := range p.steps {
		p.launches = append(p.launches, newLaunch(s.Launch, s.module.function))
	}
	return nil
}

// bind writes the regions' addresses into the launches and their graphs. In a steady loop no
// region has moved, or only that of a large input or output.
func (p *program) bind(addresses []address) error {
	old := p.bound
	if slices.Equal(old, addresses) {
		return nil
	}
	p.bound = nil
	moved := func(region int) bool { return region >= 0 && old[region] != addresses[region] }
	for _, b := range p.batches {
		for i := b.first; i < b.end; i++ {
			if old != nil && !slices.ContainsFunc(p.steps[i].regions, moved) {
				continue
			}
			err := p.encode(i, addresses)
			if err == nil && b.graph != nil {
				err = b.graph.update(i - b.first)
			}
			if err != nil {
				return p.failed(i, err)
			}
		}
	}
	p.bound = addresses
	return nil
}

func (p *program) encode(step int, addresses []address) error {
	l, regions := p.launches[step], p.steps[step].regions
	for i, a := range l.Args {
		value := address(a.Value)
		if regions[i] >= 0 {
			value += addresses[regions[i]]
		}
		switch a.Kind {
		case tile.ArgInt:
			binary.LittleEndian.PutUint32(l.params[i], uint32(value))
		case tile.ArgTensorMap:
			if err := p.device.driver.encodeMap(l.params[i], value, a.Map); err != nil {
				return err
			}
		default:
			binary.LittleEndian.PutUint64(l.params[i], value)
		}
	}
	return nil
}

func (p *program) failed(step int, err error) error {
	k := p.Kernels()[p.steps[step].row]
	return fmt.Errorf("kernel %s (%s) for %s: %w", k.Name, k.Ops, p.device.target.Name, err)
}

func (p *program) Close() error {
	delete(p.device.withGraphs, p)
	var first error
	for i, b := range p.batches {
		if b.graph != nil {
			first = cmp.Or(first, b.graph.destroy())
			p.batches[i].graph = nil
		}
	}
	return first
}
