package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sort"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/tensor"
)

// A planner finds the fastest memory plan that fits the device, and reserves its memory.
// It compiles each plan that it tries, and asks the device what those programs need.
type planner struct {
	*boundModel
	options    Options
	rows       dataset.Stats // of the training data, with each of the objective's groups as a row
	stepGroups int           // the most of those in a step
	params     *parameters
	backward   *programs
	forward    []*programs
	generation generation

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
	host, err := pretrained.HostBudget(info)
	if err != nil {
		return err
	}
	if err := p.checkShard(); err != nil {
		return err
	}
	p.inputBytes = p.model.Config().Hidden * p.base.Architecture().ResidualType(p.model.DType()).Bytes()
	localRanks, err := countLocalRanks(ctx, o.World)
	if err != nil {
		return err
	}
	p.hostBudget = host / localRanks
	c, fits, err := p.choose(ctx, state)
	for err == nil && fits && c.Offloaded > 0 && p.hostBytes(c) > p.hostBudget { // it has learned that blocks take more inputs
		c, fits, err = p.choose(ctx, state)
	}
	if err == nil && fits && c.OffloadedEmbedding && isCard(p.dev) && !canOffload(ctx, p.dev, p.tables) {
		if err := ctx.Err(); err != nil {
			return err
		}
		o.noticef("the host cannot pin memory for the embedding table, so it is not offloaded")
		p.tables = nil
		c, fits, err = p.choose(ctx, state)
	}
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
	if ranks := o.World.Size(); ranks > 1 {
		device = fmt.Sprintf("%d × %s", ranks, device)
	}
	if state.Step > 0 && (rounding(c) != rounding(saved) || device != state.Device) {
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

// rounding returns c without the choices that change no bit of a result.
func rounding(c memoryPlan) memoryPlan {
	c.Offloaded, c.OffloadedEmbedding, c.Streamed, c.Interleaved = 0, false, 0, 0
	return c
}

// choose returns the first fit under the first storage that has one on every rank, or else the smallest plan.
func (p *planner) choose(ctx context.Context, state *checkpoint.State) (c memoryPlan, found bool, err error) {
	storages := p.storages(state)
	budgets, err := p.budgets(ctx)
	if err != nil {
		return c, false, err
	}
	last := len(storages) - 1
	for _, p.storage = range storages[:last] {
		found, p.budget = false, budgets[p.storage.Sharded]
		if p.mayFit() {
			c, found, err = p.firstFit(ctx, state.MemoryPlan)
		}
		var all []bool
		if err == nil {
			all, err = dist.Gather(ctx, p.options.World, found)
		}
		if err != nil || !slices.Contains(all, false) {
			return c, found, err
		}
	}
	p.storage, p.budget = storages[last], budgets[storages[last].Sharded]
	if p.hostBytes(memoryPlan{Storage: p.storage}) > p.hostBudget {
		p.storage.OffloadedOptimizer = false
	}
	if p.mustStream() {
		return p.stream(ctx, state.MemoryPlan)
	}
	c, found, err = p.firstFit(ctx, state.MemoryPlan)
	if err != nil || found || !p.canStream() || p.withinBudget(p.needs[c]) {
		return c, found, err
	}
	streamed, found, err := p.stream(ctx, state.MemoryPlan)
	if err == nil && p.needs[streamed] >= p.needs[c] { // a model of very few blocks gains nothing
		return c, false, nil
	}
	return streamed, found, err
}

// budgets returns the device's budget without and with sharding. Sharded ranks must run the same
// programs, so they all plan for the one with the least memory.
func (p *planner) budgets(ctx context.Context) (map[bool]int, error) {
	capacity, limit := p.dev.Info().Capacity, p.options.MaxMemory
	own := min(cmp.Or(capacity, limit), cmp.Or(limit, capacity))
	all, err := dist.Gather(ctx, p.options.World, own)
	if err != nil {
		return nil, err
	}
	return map[bool]int{false: own, true: slices.Min(all)}, nil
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
// first candidate that does. If none fits, it returns the last. The last try that
// succeeds is the answer, so its reservation stands.
func (p *planner) firstFit(ctx context.Context, saved memoryPlan) (c memoryPlan, found bool, err error) {
	candidates := p.candidates()
	if slices.Contains(candidates, saved) { // a new run has none
		candidates = slices.Insert(candidates, 0, saved)
	} else if saved.Streamed > 0 && saved.Storage == p.storage && saved.PassTokens <= candidates[0].PassTokens && p.options.Recompute != "off" {
		candidates = slices.Insert(candidates, 0, rounding(saved))
	}
	return bisect(candidates, func(c memoryPlan) (bool, error) { return p.measure(ctx, c, true) })
}

// bisect returns the first candidate that fits, or else the last. It tries few, since each try
// compiles a program.
func bisect(candidates []memoryPlan, try func(memoryPlan) (bool, error)) (c memoryPlan, found bool, err error) {
	fits := func(c memoryPlan) (ok bool) {
		if err == nil {
			ok, err = try(c)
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

func (p *planner) withinBudget(bytes int) bool { return p.budget == 0 || bytes <= p.budget }

// need returns the bytes that the job takes under c, on a device of its own.
func (p *planner) need(ctx context.Context, c memoryPlan) (need int, err error) {
	if _, known := p.needs[c]; !known {
		_, err = p.measure(ctx, c, false)
	}
	return p.needs[c], err
}

// measure records the need of c. With reserve, it then reserves that memory if it is
// within the budget and the device has it free, and reports whether it has.
func (p *planner) measure(ctx context.Context, c memoryPlan, reserve bool) (reserved bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	// Two steps may be pending, and each of their micro-batches leaves a loss.
	const lossBytes = 256 // with its alignment
	w := jit.Workload{Extra: 2 * min(p.stepGroups, p.rows.Rows) * lossBytes}
	w.Programs, err = p.compile(c)
	if err != nil {
		return false, err
	}
	if b, ok := sparseBucket(p.rows, c.PassTokens); ok {
		var sparse *jit.Program
		sparse, err = p.compileOnce(b, c.Interleaved)
		if err != nil {
			return false, err
		}
		defer func() { err = errors.Join(err, sparse.Close()) }()
		w.Programs = append(w.Programs, sparse)
	}
	p.noteMemory(c, w.Programs)
	w.Extra += p.generation.beyond(w.Programs)
	w.Offloaded = p.params.offloaded()
	if c.OffloadedEmbedding {
		w.Offloaded = append(w.Offloaded, p.tables...)
	}
	p.needs[c], err = p.dev.Need(ctx, w)
	if err != nil || !reserve || !p.withinBudget(p.needs[c]) {
		return false, err
	}
	err = p.reservation.Set(ctx, w)
	if errors.Is(err, jit.ErrOutOfMemory) {
		return false, nil
	}
	return err == nil, err
}

// compileOnce returns a step's program for so many interleaved micro-batches, and does not cache it.
func (p *planner) compileOnce(b models.Bucket, interleaved int) (*jit.Program, error) {
	one, err := p.backward.compile(b, p.backward.pass)
	if err != nil || interleaved <= 1 {
		return one, err
	}
	defer one.Close()
	return p.dev.Interleave(slices.Repeat([]*jit.Program{one}, interleaved)...)
}

// noteMemory records the most that programs take under c. Some blocks have more inputs than the
// residual stream, which only a compiled program shows.
func (p *planner) noteMemory(c memoryPlan, programs []*jit.Program) {
	var most jit.Memory
	for _, program := range programs {
		m := program.Memory()
		most.Workspace, most.Host, most.Streamed = max(most.Workspace, m.Workspace), max(most.Host, m.Host), max(most.Streamed, m.Streamed)
	}
	p.memory[c] = most
	if most.Host > p.offloadedInputs(c) && c.Offloaded > 0 {
		p.inputBytes = ceilDiv(most.Host, c.Offloaded*c.PassTokens*max(c.Interleaved, 1))
	}
}

// compile replaces the job's programs if they do not follow c. It returns the largest
// program of each kind, in the order of their first runs.
func (p *planner) compile(c memoryPlan) (programs []*jit.Program, err error) {
	pass, bucket := p.passOptions(c), largestBucket(p.rows, c.PassTokens)
	placed := memoryPlan{Streamed: c.Streamed, OffloadedEmbedding: c.OffloadedEmbedding && (c.Streamed > 0 || c.Sharded), Storage: storage{Sharded: c.Sharded}}
	if err := p.place(c); err != nil {
		return nil, err
	}
	if p.params.follow(c.Storage) || placed != p.placed || !reflect.DeepEqual(pass, p.backward.pass) || p.backward.byBucket[bucket] == nil {
		p.backward.pass, p.placed = pass, placed
		err = p.backward.close()
		for _, ps := range p.forward {
			ps.pass.MLPTokens, ps.pass.LossRows = min(cmp.Or(c.MLPTokens, evalMLPTokens), evalMLPTokens), pass.LossRows
			err = errors.Join(err, ps.close())
		}
		if err != nil {
			return nil, err
		}
	}
	for _, ps := range p.forward {
		forward, err := ps.get(ps.largestForward(c.PassTokens))
		if err != nil {
			return nil, err
		}
		programs = append(programs, forward)
	}
	backward, err := p.backward.together(slices.Repeat([]models.Bucket{bucket}, max(c.Interleaved, 1)))
	err = cmp.Or(err, p.params.compiling.Wait())
	return append(programs, backward, p.params.update), err
}

// largestBucket returns the bucket that holds any micro-batch of rows with at most so many tokens.
func largestBucket(rows dataset.Stats, tokens int) models.Bucket {
	return models.BucketFor(int(min(int64(tokens), rows.Tokens)), int(min(int64(tokens), rows.Targets)))
}

// sparseBucket returns the largest bucket in which not every token is a target, and whether
// rows can need it. Gathering its targets may take more memory than their smaller number saves.
func sparseBucket(rows dataset.Stats, tokens int) (models.Bucket, bool) {
	b := largestBucket(rows, tokens)
	return models.BucketFor(b.Tokens, b.Tokens*3/4), b.Targets == b.Tokens && rows.Targets+int64(rows.Rows) < rows.Tokens
}
