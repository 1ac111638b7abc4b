package finetune

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/tensor"
)

// A planner finds the fastest memory plan that fits the device, and reserves its memory.
// It compiles each plan that it tries, and asks the device what those programs need.
type planner struct {
	*task
	options    Options
	rows       dataset.Stats // of the training data, with each of the objective's groups as a row
	stepGroups int           // the most of those in a step
	params     *parameters
	backward   *programs

	planGeneration func(sharded bool) generation
	generation     generation // under storage
	// visitBytes is the workspace in which a forward pass holds streamed or sharded weights, if the job generates.
	visitBytes int

	storage storage // that the candidates have
	placer  *pretrained.Placer
	placed  memoryPlan // as which the programs have the weights placed
	// tables are the embedding tables that can be offloaded.
	tables []*tensor.Var
	// inputBytes is what an offloaded block takes in host memory for each token.
	inputBytes int
	// budget bounds the job's bytes on the device unless it is 0, and hostBudget those that it offloads.
	budget, hostBudget int
	needs              map[memoryPlan]int        // the bytes of the plans that have been tried
	memory             map[memoryPlan]jit.Memory // of the largest step under each of those
	reservation        *jit.Reservation
}

// fit chooses a memory plan, and records it in plan and state. It keeps that of a resumed state if it can.
func (p *planner) fit(ctx context.Context, plan *Plan, state *checkpoint.State) error {
	o, info, saved := p.options, p.dev.Info(), state.MemoryPlan
	if err := p.checkShard(); err != nil {
		return err
	}
	c, fits, err := p.chooseWithinHost(ctx, state)
	if err != nil {
		return err
	}
	if !fits {
		return p.refuse(ctx, c)
	}
	if err := p.growCache(ctx, c, state); err != nil {
		return err
	}
	device := info.Name + " (" + info.Target + ")"
	if ranks := p.world.Size(); ranks > 1 {
		device = fmt.Sprintf("%d × %s", ranks, device)
	}
	if state.Step > 0 && (withoutTransfers(c) != withoutTransfers(saved) || device != state.Device) {
		o.noticef("the run began on %s with micro-batches of %d tokens and %d blocks recomputed, and continues on another device or plan, "+
			"so its rounding will differ from an unbroken run's", state.Device, saved.PassTokens, saved.Recomputed)
	}
	state.Device, state.MemoryPlan = device, c
	plan.PassTokens, plan.Recomputed, plan.MLPTokens, plan.Offloaded, plan.OffloadedEmbedding = c.PassTokens, c.Recomputed, c.MLPTokens, c.Offloaded, c.OffloadedEmbedding
	plan.Bytes, plan.Budget, plan.HostBytes = p.needs[c], p.budget, p.hostBytes(c)-p.offloadedInputs(c)+p.memory[c].Host
	plan.CacheBytes = p.generation.cache
	p.reportStorage(plan, c.Storage)
	if err := p.adopt(c); err != nil {
		return err
	}
	p.reportWeights(plan, c)
	return nil
}

// withoutTransfers returns c without its offloading and streaming, which change no bit of a result.
func withoutTransfers(c memoryPlan) memoryPlan {
	c.Offloaded, c.OffloadedEmbedding, c.Streamed, c.Interleaved = 0, false, 0, 0
	return c
}

// chooseWithinHost is [planner.choose], repeated while the ranks find that their hosts cannot take
// the plan. They decide that together, since choosing involves them all.
func (p *planner) chooseWithinHost(ctx context.Context, state *checkpoint.State) (memoryPlan, bool, error) {
	limits, err := p.budgets(ctx)
	if err != nil {
		return memoryPlan{}, false, err
	}
	p.inputBytes = p.model.Config().Hidden * p.base.Architecture().ResidualType(p.model.DType()).Bytes()
	type finding struct{ MoreInputs, NoPinning bool }
	for {
		c, fits, err := p.choose(ctx, state, limits)
		if err != nil {
			return c, false, err
		}
		all, err := dist.Gather(ctx, p.world, finding{
			MoreInputs: fits && c.Offloaded > 0 && p.hostBytes(c) > p.hostBudget, // see [planner.noteMemory]
			NoPinning:  fits && c.OffloadedEmbedding && isCard(p.dev) && !pretrained.CanOffload(ctx, p.dev, p.tables),
		})
		switch {
		case slices.ContainsFunc(all, func(f finding) bool { return f.NoPinning }):
			p.options.noticef("the host cannot pin memory for the embedding table, so it is not offloaded")
			p.tables = nil
		case !slices.Contains(all, finding{MoreInputs: true}):
			return c, fits, err
		}
	}
}

// choose returns the first fit under the first storage that has one on every rank, or else the smallest plan.
func (p *planner) choose(ctx context.Context, state *checkpoint.State, limits budgets) (c memoryPlan, found bool, err error) {
	use := func(s storage) {
		b := limits.own
		if s.Sharded {
			b = limits.least
		}
		p.storage, p.budget, p.hostBudget, p.generation = s, b.Device, b.Host, p.planGeneration(s.Sharded)
	}
	p.hostBudget = limits.least.Host // so that all ranks list the same storages
	storages := p.storages(state)
	last := len(storages) - 1
	for _, s := range storages[:last] {
		use(s)
		switch {
		case p.lora.IsFull() && p.canStream() && p.withinBudget(p.trainedBytes()): // streaming a teacher costs no precision
			c, found, err = p.fitOrStream(ctx, state.MemoryPlan)
		case p.mayFit():
			c, found, err = p.firstFit(ctx, state.MemoryPlan)
		default:
			found = false
		}
		var all []bool
		if err == nil {
			all, err = dist.Gather(ctx, p.world, found)
		}
		if err != nil || !slices.Contains(all, false) {
			return c, found, err
		}
	}
	use(storages[last])
	return p.fitOrStream(ctx, state.MemoryPlan)
}

// fitOrStream is [planner.firstFit], and if the budget is too small for that, [planner.stream].
func (p *planner) fitOrStream(ctx context.Context, saved memoryPlan) (c memoryPlan, found bool, err error) {
	if p.mustStream() {
		return p.stream(ctx, saved)
	}
	c, found, err = p.firstFit(ctx, saved)
	if err != nil || found || !p.canStream() || p.withinBudget(p.needs[c]) {
		return c, found, err
	}
	streamed, found, err := p.stream(ctx, saved)
	if err == nil && p.needs[streamed] >= p.needs[c] { // a model of very few blocks gains nothing
		return c, false, nil
	}
	return streamed, found, err
}

// adopt makes the job's programs follow c.
func (p *planner) adopt(c memoryPlan) error {
	if c.OffloadedEmbedding {
		for _, table := range p.tables {
			table.Offload()
		}
	}
	_, err := p.compile(c)
	return err
}

// firstFit reserves the memory of saved if that is a candidate and fits, or else of the
// first candidate that does. If none fits, it returns the last. It bisects, since each
// try compiles a program. The last try that succeeds is the answer, so its reservation stands.
func (p *planner) firstFit(ctx context.Context, saved memoryPlan) (c memoryPlan, found bool, err error) {
	candidates := p.candidates()
	if slices.Contains(candidates, saved) { // a new run has none
		candidates = slices.Insert(candidates, 0, saved)
	} else if saved.Streamed > 0 && saved.Storage == p.storage && saved.PassTokens <= candidates[0].PassTokens && p.options.Recompute != "off" {
		candidates = slices.Insert(candidates, 0, withoutTransfers(saved))
	}
	fits := func(c memoryPlan) (ok bool) {
		if err == nil {
			ok, err = p.measure(ctx, c, true)
		}
		return ok
	}
	if fits(candidates[0]) {
		return candidates[0], true, nil
	}
	last := len(candidates) - 1
	if last == 0 || !fits(candidates[last]) {
		return candidates[last], false, err
	}
	return candidates[1+sort.Search(last-1, func(i int) bool { return fits(candidates[i+1]) })], true, err
}
