package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/cpu"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

type program struct {
	backend.Tally
	device *device
	plan   *plan.Plan
	rows   []int // in the tally, for each kernel
	stages []stage

	collectives backend.Collectives
}

// A stage is a sequence of kernels: each kernel alone when profiling, and otherwise the part
// that can be cancelled and the part that cannot. A Transfer is a stage too, which is done at once.
type stage struct {
	code      *cpu.Program // nil for a Transfer
	first     int
	committed bool
}

func (d *device) Planning() plan.Options { return cpu.Planning }

func (d *device) Compile(pl *plan.Plan) (backend.Program, error) {
	p := &program{device: d, plan: pl, rows: make([]int, len(pl.Kernels)), collectives: backend.CollectivesOf(pl)}
	for i, k := range pl.Kernels {
		if !k.Moves() {
			p.rows[i] = p.Add(k.Key, backend.Kernel{Name: k.Kind.String(), Ops: k.Ops})
		}
	}
	return p, nil
}

func (p *program) Workspace() int { return backend.Arena(p.plan, p.device.Checked) }

func (p *program) Load(context.Context) (err error) {
	if p.stages != nil {
		return nil
	}
	defer backend.Recover(&err, "compiling for the CPU")
	var stages []stage
	committed, code := backend.Committed(p.plan), cpu.Compile(p.plan)
	for first := 0; first < len(p.plan.Kernels); {
		if k := p.plan.Kernels[first]; k.Moves() {
			if k.Kind == plan.Transfer {
				stages = append(stages, stage{nil, first, first >= committed})
			}
			first++
			continue
		}
		end := len(p.plan.Kernels)
		if p.device.Profile {
			end = first + 1
		} else if first < committed {
			end = committed
		}
		if i := slices.IndexFunc(p.plan.Kernels[first:end], (*plan.Kernel).Moves); i >= 0 {
			end = first + i
		}
		stages = append(stages, stage{code.Part(first, end), first, first >= committed})
		first = end
	}
	p.stages = stages
	return nil
}

func (p *program) Run(ctx context.Context, args []backend.Arg) (backend.Await, error) {
	buffers := make([][]byte, 0, len(p.plan.Buffers))
	for _, a := range args {
		if a.Host == nil {
			buffers = append(buffers, a.Block.Host)
			continue
		}
		aligned := cpu.Alloc(len(a.Host))
		copy(aligned, a.Host)
		buffers = append(buffers, aligned)
	}
	d := p.device
	if d.Checked {
		for _, t := range backend.Temporaries(p.plan) {
			b, err := d.Alloc(t.Bytes())
			if err != nil {
				return nil, err
			}
			defer d.Budget.Give(b.Size)
			buffers = append(buffers, b.Host)
		}
		return p.execute(ctx, args, buffers)
	}
	if d.arena.Size < p.plan.Arena {
		err := d.Trim(backend.Keep{})
		if err == nil {
			d.arena, err = d.Alloc(p.plan.Arena)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, t := range backend.Temporaries(p.plan) {
		end := t.Offset + t.Bytes()
		buffers = append(buffers, d.arena.Host[t.Offset:end:end])
	}
	return p.execute(ctx, args, buffers)
}

func (p *program) execute(ctx context.Context, args []backend.Arg, buffers [][]byte) (backend.Await, error) {
	ctx, err := p.collectives.Begin(ctx, p.device.ranks)
	if err != nil {
		return nil, err
	}
	meter := backend.Meter{Plan: p.plan, Read: func(buffer int) ([]byte, error) { return buffers[buffer], nil }}
	for _, s := range p.stages {
		if s.committed {
			ctx = context.WithoutCancel(ctx)
		}
		if s.code == nil {
			if err := p.transfer(ctx, p.plan.Kernels[s.first], args, buffers); err != nil {
				return nil, err
			}
			continue
		}
		var work backend.Work
		if p.device.Profile {
			work, _ = meter.Measure(p.plan.Kernels[s.first]) // its Read does not fail
		}
		start := time.Now()
		switch err := s.code.Run(ctx, buffers); {
		case errors.Is(err, backend.ErrIndex):
			return backend.Done(err), nil // reported on reading, as on a GPU
		case err != nil:
			return nil, fmt.Errorf("running on the CPU: %w", err)
		}
		if p.device.Profile {
			p.Record(work, backend.Timing{Row: p.rows[s.first], Time: time.Since(start)})
		}
	}
	return backend.Done(nil), nil
}

func (p *program) transfer(ctx context.Context, k *plan.Kernel, args []backend.Arg, buffers [][]byte) error {
	src, dst := k.Buffers[0], buffers[k.Buffers[1]]
	if k.IsCollective() {
		return p.device.ranks.Exchange(k.Route, dst, buffers[src])
	}
	if file := args[src].Block.File; file != nil { // on the CPU, only parameters are copied
		return backend.FillLarge(ctx, dst, file)
	}
	copy(dst, buffers[src])
	return nil
}

func (p *program) Close() error { return nil }
