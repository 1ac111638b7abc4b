package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sort"
	"strings"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// planMemory takes the fastest choice that fits the device, and reserves its memory.
func (j *Job) planMemory(ctx context.Context) error {
	dev, state, o := j.stepper.dev, j.state, j.options
	j.stepper.compileUpdate()
	info := dev.Info()
	j.plan.Budget = min(cmp.Or(info.Capacity, o.MaxMemory), cmp.Or(o.MaxMemory, info.Capacity))
	host, err := hostBudget(info)
	if err != nil {
		return err
	}
	neighbours, err := neighbourRanks(ctx, o.World)
	if err != nil {
		return err
	}
	host /= neighbours
	saved := choice{state.PassTokens, state.Recomputed, state.MLPTokens, state.Offloaded, state.OffloadedEmbedding}
	c, fits, err := j.firstFit(ctx, saved, host)
	if err == nil && fits && c.embedding && strings.HasPrefix(info.ID, "cuda") && !canOffload(ctx, dev, j.table) {
		if err := ctx.Err(); err != nil {
			return err
		}
		o.noticef("the host cannot pin memory for the embedding table, so it stays on the device")
		j.table = nil
		c, fits, err = j.firstFit(ctx, saved, host)
	}
	if err != nil {
		return err
	}
	if j.plan.Bytes = j.needs[c]; !fits {
		return j.refuse(ctx, c, host)
	}
	device := info.Name + " (" + info.Target + ")"
	if ranks := j.options.World.Size(); ranks > 1 {
		device = fmt.Sprintf("%d × %s", ranks, device)
	}
	if state.Step > 0 && (c != saved || device != state.Device) {
		j.options.noticef("the run began on %s with passes of %d tokens and %d blocks recomputed, and goes on otherwise, so its rounding will differ from an unbroken run's",
			state.Device, saved.passTokens, saved.recomputed)
	}
	state.Device = device
	return j.adopt(c)
}

// adopt makes c the job's plan.
func (j *Job) adopt(c choice) error {
	p, s := &j.plan, j.state
	p.PassTokens, p.Recomputed, p.MLPTokens, p.Offloaded, p.OffloadedEmbedding = c.passTokens, c.recomputed, c.mlpTokens, c.offloaded, c.embedding
	s.PassTokens, s.Recomputed, s.MLPTokens, s.Offloaded, s.OffloadedEmbedding = c.passTokens, c.recomputed, c.mlpTokens, c.offloaded, c.embedding
	if p.HostBytes = j.hostBytes(c); c.embedding {
		j.table.Offload()
	}
	_, err := j.setUp(c)
	return err
}

// firstFit reserves the memory of saved if that is a choice and fits, or else of the
// first choice that does. Failing that it returns the last. Each try compiles a
// pass, so it bisects; the last to succeed is the answer.
func (j *Job) firstFit(ctx context.Context, saved choice, host int) (c choice, found bool, err error) {
	choices := j.choices(j.options.Recompute, host)
	if slices.Contains(choices, saved) { // a new run has none
		choices = slices.Insert(choices, 0, saved)
	}
	fits := func(c choice) (ok bool) {
		if err == nil {
			ok, err = j.reserve(ctx, c)
		}
		return ok
	}
	if fits(choices[0]) {
		return choices[0], true, nil
	}
	last := len(choices) - 1
	if last == 0 || !fits(choices[last]) {
		return choices[last], false, err
	}
	return choices[1+sort.Search(last-1, func(i int) bool { return fits(choices[i+1]) })], true, err
}

// reserve sets the memory of c aside, if it is within the budget and is to be had.
func (j *Job) reserve(ctx context.Context, c choice) (ok bool, err error) {
	err = j.measure(ctx, c, func(w jit.Workload) error {
		if !j.withinBudget(j.needs[c]) {
			return nil
		}
		err := j.memory.Set(ctx, w)
		if ok = err == nil; errors.Is(err, jit.ErrOutOfMemory) {
			return nil
		}
		return err
	})
	return ok, err
}

func (j *Job) withinBudget(bytes int) bool { return j.plan.Budget == 0 || bytes <= j.plan.Budget }

// need returns the bytes that the job takes under c, on a device of its own.
func (j *Job) need(ctx context.Context, c choice) (need int, err error) {
	if _, known := j.needs[c]; !known {
		err = j.measure(ctx, c, func(jit.Workload) error { return nil })
	}
	return j.needs[c], err
}

// measure records the need of c, and calls then with the work that has it.
func (j *Job) measure(ctx context.Context, c choice, then func(jit.Workload) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Two steps may be under way, and each of their passes leaves a loss.
	const lossBytes = 256 // with its alignment
	w := jit.Workload{Extra: 2 * min(j.options.Batch, j.data.Len()) * lossBytes}
	if w.Programs, err = j.setUp(c); err != nil {
		return err
	}
	if b, ok := sparseBucket(j.data, c.passTokens); ok {
		var sparse *jit.Program
		if sparse, err = j.stepper.compilePass(b); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sparse.Close()) }()
		w.Programs = append(w.Programs, sparse)
	}
	if c.embedding {
		w.Offloaded = []*tensor.Var{j.table}
	}
	if j.needs[c], err = j.stepper.dev.Need(ctx, w); err != nil {
		return err
	}
	return then(w)
}

// setUp makes passes follow c. It returns the largest program of each kind, in
// the order of their first runs.
func (j *Job) setUp(c choice) (programs []*jit.Program, err error) {
	s, e := j.stepper, j.evaluator
	savings, bucket := c.pass(s.model.Config()), largestBucket(j.data, c.passTokens)
	if !reflect.DeepEqual(savings, s.savings) || s.passes.byBucket[bucket] == nil {
		s.savings = savings
		e.pass.MLPTokens, e.pass.LossRows = min(cmp.Or(c.mlpTokens, evalChunk), evalChunk), savings.LossRows
		if err := errors.Join(s.passes.close(), e.passes.close()); err != nil {
			return nil, err
		}
	}
	if eval := j.options.Eval; eval != nil {
		p, err := e.passes.get(largestEvaluation(eval, c.passTokens))
		if err != nil {
			return nil, err
		}
		programs = append(programs, p)
	}
	pass, err := s.passes.get(bucket)
	err = cmp.Or(err, s.compiling.Wait())
	return append(programs, pass, s.update), err
}

// largestBucket holds any pass over data of at most so many tokens.
func largestBucket(data *dataset.Dataset, tokens int) models.Bucket {
	s := data.Stats()
	return models.BucketFor(int(min(int64(tokens), s.Tokens)), int(min(int64(tokens), s.Targets)))
}

// sparseBucket returns the next below the largest in targets, if data has prompts.
// Picking the targets out may take more memory than having fewer saves.
func sparseBucket(data *dataset.Dataset, tokens int) (models.Bucket, bool) {
	b, s := largestBucket(data, tokens), data.Stats()
	return models.BucketFor(b.Tokens, b.Tokens*3/4), b.Targets == b.Tokens && s.Targets+int64(data.Len()) < s.Tokens
}
