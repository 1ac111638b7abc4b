package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sort"
	"strings"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// planMemory takes the fastest choice that fits the device.
func (j *Job) planMemory() error {
	dev, state := j.stepper.dev, j.state
	j.stepper.compileUpdate()
	info := dev.Info()
	if info.TotalMemory > 0 || info.FreeMemory > 0 {
		j.plan.Budget = info.FreeMemory + dev.Stats().Bytes // which may be this model's weights
	}
	host, err := hostBudget(info)
	if err != nil {
		return err
	}
	neighbours, err := neighbourRanks(j.options.World)
	if err != nil {
		return err
	}
	host /= neighbours
	choices := j.choices(j.options.Recompute, host)
	saved := choice{state.PassTokens, state.Recomputed, state.MLPTokens, state.Offloaded, state.OffloadedEmbedding}
	if slices.Contains(choices, saved) { // a new run has none
		choices = slices.Insert(choices, 0, saved)
	}
	c, fits, err := j.firstFit(choices)
	if err == nil && fits && c.embedding && strings.HasPrefix(info.ID, "cuda") && !canOffload(dev, bytesOf(j.lookup())) {
		j.options.noticef("the host cannot pin memory for the embedding table, so it stays on the device")
		j.unpinned = true
		clear(j.needs)
		c, fits, err = j.firstFit(choices)
	}
	if err != nil {
		return err
	}
	if j.plan.Bytes, err = j.need(c); err != nil {
		return err
	}
	if !fits {
		return j.refuse(c, host)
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
		j.lookup().Offload()
	}
	_, err := j.setUp(c)
	return err
}

// canOffload tries whether a Var of so many bytes leaves the device, as it does
// unless the system limits pinned memory.
func canOffload(dev *jit.Device, bytes int) bool {
	v := tensor.NewVar("trial", tensor.Zeros(tensor.U8, bytes))
	defer v.Free()
	v.Offload()
	before := dev.Stats().Bytes
	return dev.Run(context.Background(), v.Value()) == nil && dev.Stats().Bytes-before < bytes
}

// hostBudget returns the bytes that a device may offload to the host.
func hostBudget(device jit.Info) (int, error) {
	switch device.ID {
	case "cpu":
		return 0, nil
	case "none": // the job is for another machine
		return math.MaxInt, nil
	}
	cpu, err := jit.Open("cpu")
	if err != nil {
		return 0, err
	}
	host := cpu.Info()
	if host.TotalMemory == 0 {
		return math.MaxInt, cpu.Close()
	}
	// Pinned memory cannot be swapped out, so the system must keep some.
	return host.FreeMemory - host.FreeMemory/8, cpu.Close()
}

// firstFit returns the first of choices that fits, or else the last. All but the
// first must be in order of falling size. Each try compiles a pass, so it bisects.
func (j *Job) firstFit(choices []choice) (c choice, found bool, err error) {
	fits := func(c choice) bool {
		var need int
		if err == nil {
			need, err = j.need(c)
		}
		return err == nil && (j.plan.Budget == 0 || need <= j.plan.Budget)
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

// need returns the bytes of the device that the job takes under c.
func (j *Job) need(c choice) (need int, err error) {
	if need, known := j.needs[c]; known {
		return need, nil
	}
	programs, err := j.setUp(c)
	if err != nil {
		return 0, err
	}
	if b, ok := sparseBucket(j.data, c.passTokens); ok {
		var sparse *jit.Program
		if sparse, err = j.stepper.compilePass(b); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, sparse.Close()) }()
		programs = append(programs, sparse)
	}
	if need, err = j.stepper.dev.Need(context.Background(), jit.Workload{Programs: programs}); err != nil {
		return 0, err
	}
	if c.embedding && !j.unpinned {
		need -= bytesOf(j.lookup())
	}
	// Two steps may be under way, and each of their passes leaves a loss.
	const lossBytes = 256 // with its alignment
	j.needs[c] = need + 2*min(j.options.Batch, j.data.Len())*lossBytes
	return j.needs[c], nil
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
