package finetune

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// planMemory takes the fastest choice that fits the device.
func (j *Job) planMemory() (err error) {
	dev, state := j.stepper.dev, j.state
	if j.stepper.update, err = j.stepper.compileUpdate(); err != nil {
		return err
	}
	info := dev.Info()
	if info.TotalMemory > 0 || info.FreeMemory > 0 {
		j.plan.Budget = info.FreeMemory + dev.Stats().Bytes // which may be this model's weights
	}
	host, err := hostBudget(info)
	if err != nil {
		return err
	}
	choices := j.choices(j.options.Recompute, host)
	saved := choice{state.PassTokens, state.Recomputed, state.MLPTokens, state.Offloaded, state.OffloadedEmbedding}
	if j.resumed != nil && slices.Contains(choices, saved) {
		choices = slices.Insert(choices, 0, saved)
	}
	c, fits, err := j.firstFit(choices)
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
	if state.Step > 0 && (c != saved || device != state.Device) {
		j.options.noticef("the run began on %s with passes of %d tokens and %d blocks recomputed, and goes on otherwise, so its rounding will differ from an unbroken run's",
			state.Device, saved.passTokens, saved.recomputed)
	}
	j.adopt(c)
	state.Device = device
	return nil
}

// adopt records a choice that the job has been set up for.
func (j *Job) adopt(c choice) {
	p, s := &j.plan, j.state
	p.PassTokens, p.Recomputed, p.MLPTokens, p.Offloaded, p.OffloadedEmbedding = c.passTokens, c.recomputed, c.mlpTokens, c.offloaded, c.embedding
	s.PassTokens, s.Recomputed, s.MLPTokens, s.Offloaded, s.OffloadedEmbedding = c.passTokens, c.recomputed, c.mlpTokens, c.offloaded, c.embedding
	if p.HostBytes = j.hostBytes(c); c.embedding {
		j.lookup().Offload()
	}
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

// need returns the bytes of the device that the job takes under c, and sets it up for c.
func (j *Job) need(c choice) (int, error) {
	programs, err := j.largestPrograms(c)
	if err != nil {
		return 0, err
	}
	need, err := j.stepper.dev.Need(programs...)
	if c.embedding {
		need -= bytesOf(j.lookup())
	}
	// Two steps may be under way, and each of their passes leaves a loss.
	const lossBytes = 256 // with its alignment
	return need + 2*min(j.options.Batch, j.data.Len())*lossBytes, err
}

// largestPrograms returns the programs that decide the peak under c, in the order
// of their first runs.
func (j *Job) largestPrograms(c choice) ([]*jit.Program, error) {
	s, e := j.stepper, j.evaluator
	savings, buckets := c.pass(s.model.Config()), largestBuckets(j.data, c.passTokens)
	if savings != s.savings || s.passes.byBucket[buckets[0]] == nil {
		s.savings, e.pass.MLPTokens, e.pass.LossRows = savings, evalChunk, savings.LossRows
		if c.mlpTokens > 0 {
			e.pass.MLPTokens = min(c.mlpTokens, evalChunk)
		}
		if err := errors.Join(s.passes.close(), e.passes.close()); err != nil {
			return nil, err
		}
	}
	var programs []*jit.Program
	if eval := j.options.Eval; eval != nil {
		p, err := e.passes.get(largestEvaluation(eval, c.passTokens))
		if err != nil {
			return nil, err
		}
		programs = append(programs, p)
	}
	for _, b := range buckets {
		p, err := s.passes.get(b)
		if err != nil {
			return nil, err
		}
		programs = append(programs, p)
	}
	return append(programs, s.update), nil
}

// largestBucket holds any pass over data of at most so many tokens.
func largestBucket(data *dataset.Dataset, tokens int) models.Bucket {
	s := data.Stats()
	return models.BucketFor(int(min(int64(tokens), s.Tokens)), int(min(int64(tokens), s.Targets)))
}

// largestBuckets adds the next bucket down in targets if data has prompts: picking
// the targets out may take more memory than having fewer saves.
func largestBuckets(data *dataset.Dataset, tokens int) []models.Bucket {
	b, s := largestBucket(data, tokens), data.Stats()
	if b.Targets < b.Tokens || s.Targets+int64(data.Len()) >= s.Tokens {
		return []models.Bucket{b}
	}
	return []models.Bucket{b, models.BucketFor(b.Tokens, b.Tokens*3/4)}
}

// refuse explains that even the smallest choice is too large, and names flags
// with which the job would fit.
func (j *Job) refuse(smallest choice, host int) error {
	var ways []string
	if j.options.Recompute == "off" {
		_, fits, err := j.firstFit([]choice{j.leanest(smallest.passTokens, "auto", host)})
		if err != nil {
			return err
		}
		if fits {
			ways = append(ways, "--recompute auto")
		}
	}
	var shorter []choice
	for _, size := range passSizes(1, smallest.passTokens)[1:] {
		shorter = append(shorter, j.leanest(size, j.options.Recompute, host))
	}
	if len(shorter) > 0 {
		c, fits, err := j.firstFit(shorter)
		if err != nil {
			return err
		}
		if fits {
			ways = append(ways, fmt.Sprintf("--max-length %d", c.passTokens))
		}
	}
	if total := j.stepper.dev.Info().TotalMemory; total == 0 || j.plan.Bytes <= total {
		ways = append(ways, fmt.Sprintf("--max-memory %s, if that much is free", bytesize.Format(j.plan.Bytes)))
	}

	weights := 0
	for _, v := range j.stepper.model.Vars() {
		weights += bytesOf(v)
	}
	advice := "it would fit with " + strings.Join(ways, ", or with ")
	if len(ways) == 0 {
		advice = "it takes a smaller model or a larger device"
	}
	if smallest.recomputed > smallest.offloaded && host > 0 {
		advice += fmt.Sprintf("; the host has only %s free to offload to", bytesize.Format(host))
	}
	if j.stepper.model.Origin().Quant == "none" && weights > j.plan.Budget/2 {
		advice += "; --quant nf4 shrinks weights that are not quantised yet"
	}
	if j.stepper.model.DType() == tensor.F32 {
		advice += "; --dtype bf16 halves the weights"
	}
	return fmt.Errorf("%w: with rows of %d tokens the job needs %s, of which the model's weights are %s, and there is %s; %s",
		jit.ErrOutOfMemory, j.data.Stats().Longest, bytesize.Format(j.plan.Bytes),
		bytesize.Format(weights), bytesize.Format(j.plan.Budget), advice)
}
