package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// Ranks are the processes with which a device runs the collectives of its programs. Each call
// waits for all of them, and fails on all of them if one has failed or makes another call.
type Ranks interface {
	// Agree checks that all ranks are about to run the same collectives.
	Agree(Collectives) error
	// Exchange runs a collective in host memory.
	Exchange(route plan.Route, dst, src []byte) error
}

// Collectives lists those of a plan, in the order in which they start.
type Collectives []Collective

// A Collective is a Transfer over the ranks. Each sends SrcBytes and gets DstBytes.
type Collective struct {
	Route              plan.Route
	Param              int // that is gathered, or -1; see [CollectivesOf]
	SrcBytes, DstBytes int
}

// CollectiveOf describes k, whose route is a collective.
func CollectiveOf(p *plan.Plan, k *plan.Kernel) Collective {
	src := p.Buffers[k.Buffers[0]]
	c := Collective{k.Route, -1, src.Bytes(), p.Buffers[k.Buffers[1]].Bytes()}
	if k.Buffers[0] < p.Params {
		c.Param = k.Buffers[0]
	}
	if src.Ranks > 0 {
		c.SrcBytes = ir.ShardBytes(src.Bytes(), src.Ranks)
	}
	return c
}

// CollectivesOf returns those of p. It numbers the gathered parameters among themselves, since
// the place of the others depends on when each rank has last updated them.
func CollectivesOf(p *plan.Plan) (all Collectives) {
	gathered := []int{-1}
	for _, k := range p.Kernels {
		if k.IsCollective() {
			c := CollectiveOf(p, k)
			all, gathered = append(all, c), append(gathered, c.Param)
		}
	}
	slices.Sort(gathered)
	gathered = slices.Compact(gathered)
	for i, c := range all {
		place, _ := slices.BinarySearch(gathered, c.Param)
		all[i].Param = place - 1
	}
	return all
}

// Begin is the last step before a run. If the run has collectives, it waits for the other ranks,
// which from then on rely on this one. So the context that it returns cannot be cancelled.
func (cs Collectives) Begin(ctx context.Context, ranks Ranks) (context.Context, error) {
	switch {
	case len(cs) == 0:
		return ctx, nil
	case ranks == nil:
		return nil, errors.New("the graph has collectives, so it needs a device that dist.World.Open has opened")
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	if err := ranks.Agree(cs); err != nil {
		return nil, fmt.Errorf("starting a run over the ranks: %w", err)
	}
	return context.WithoutCancel(ctx), nil
}
