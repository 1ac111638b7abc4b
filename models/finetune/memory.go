package finetune

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// A choice trades speed for memory. It changes results by rounding only.
type choice struct{ passTokens, recomputed int }

// largestBucket holds any pass over data of at most so many tokens.
func largestBucket(data *dataset.Dataset, tokens int) models.Bucket {
	s := data.Stats()
	return models.BucketFor(int(min(int64(tokens), s.Tokens)), int(min(int64(tokens), s.Targets)))
}

// passSizes returns the buckets' sizes, from the one that holds most tokens down
// to the one that holds least.
func passSizes(least, most int) []int {
	sizes := []int{models.BucketFor(least, 1).Tokens}
	for sizes[0] < most {
		sizes = slices.Insert(sizes, 0, models.BucketFor(sizes[0]+1, 1).Tokens)
	}
	return sizes
}

// choices lists a job's choices from the fastest to the smallest: first ever
// smaller passes, which cost little, then ever more blocks computed again.
func (j *Job) choices(recompute string) []choice {
	mostTokens := int64(1 << 24) // beyond any card, and within 32-bit positions
	if j.stepper.dev.Info().ID == "cpu" {
		mostTokens = 2048 // enough to keep it busy, and other programs need its memory
	}
	stats, blocks := j.data.Stats(), j.stepper.model.Config().Layers
	stepTokens := min(int64(j.options.Batch)*int64(stats.Longest), stats.Tokens, mostTokens)
	var list []choice
	for _, size := range passSizes(stats.Longest, int(stepTokens)) {
		c := choice{passTokens: size}
		if recompute == "on" {
			c.recomputed = blocks
		}
		list = append(list, c)
	}
	for c := list[len(list)-1]; recompute == "auto" && c.recomputed < blocks; list = append(list, c) {
		c.recomputed++
	}
	return list
}

// planMemory takes the fastest choice that fits the device.
func (j *Job) planMemory() (err error) {
	dev := j.stepper.dev
	if j.stepper.update, err = j.stepper.compileUpdate(); err != nil {
		return err
	}
	info := dev.Info()
	if info.TotalMemory > 0 || info.FreeMemory > 0 {
		j.plan.Budget = info.FreeMemory + dev.Stats().Bytes // which may be this model's weights
	}
	choices, saved := j.choices(j.options.Recompute), choice{j.state.PassTokens, j.state.Recomputed}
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
		return j.refuse(c)
	}
	device := info.Name + " (" + info.Target + ")"
	if j.state.Step > 0 && (c != saved || device != j.state.Device) {
		j.options.noticef("the run began on %s with passes of %d tokens and %d blocks recomputed, and goes on otherwise, so its rounding will differ from an unbroken run's",
			j.state.Device, saved.passTokens, saved.recomputed)
	}
	j.plan.PassTokens, j.plan.Recomputed = c.passTokens, c.recomputed
	j.state.Device, j.state.PassTokens, j.state.Recomputed = device, c.passTokens, c.recomputed
	return nil
}

// firstFit returns the first of choices that fits, or else the last. All but the
// first must be in order of falling size.
func (j *Job) firstFit(choices []choice) (c choice, found bool, err error) {
	fits := func(c choice) bool {
		var need int
		if err == nil {
			need, err = j.need(c)
		}
		return err == nil && (j.plan.Budget == 0 || need <= j.plan.Budget)
	}
	i := 0
	if !fits(choices[0]) {
		i = 1 + sort.Search(len(choices)-1, func(i int) bool { return fits(choices[i+1]) })
	}
	return choices[min(i, len(choices)-1)], i < len(choices), err
}

// need returns the bytes that the job takes under c, and sets it up for c.
func (j *Job) need(c choice) (int, error) {
	s := j.stepper
	bucket := largestBucket(j.data, c.passTokens)
	if c.recomputed != s.recomputed || s.passes.byBucket[bucket] == nil {
		if err := s.setRecomputed(c.recomputed); err != nil {
			return 0, err
		}
	}
	pass, err := s.passes.get(bucket)
	if err != nil {
		return 0, err
	}
	programs := []*jit.Program{pass, s.update}
	if eval := j.options.Eval; eval != nil {
		p, err := j.evaluator.passes.get(largestEvaluation(eval, c.passTokens))
		if err != nil {
			return 0, err
		}
		programs = append(programs, p)
	}

	need, workspace := pass.Memory().Vars, 0
	for _, v := range s.moments() {
		need += bytesOf(v)
	}
	for _, p := range programs {
		m := p.Memory()
		need, workspace = need+m.Inputs+m.Outputs, max(workspace, m.Workspace)
	}
	return withSlack(need + workspace), nil
}

// withSlack adds what no program counts: the allocator's rounding and partly used
// slab, the kernels' code, and scratch space that a smaller pass may need more of.
func withSlack(n int) int { return n + n/64 + min(n/16, 64<<20) }

// refuse explains that even the smallest choice is too large, and names flags
// with which the job would fit.
func (j *Job) refuse(smallest choice) error {
	var ways []string
	if j.options.Recompute == "off" {
		_, fits, err := j.firstFit(j.choices("auto"))
		if err != nil {
			return err
		}
		if fits {
			ways = append(ways, "--recompute auto")
		}
	}
	var shorter []choice
	for _, size := range passSizes(1, smallest.passTokens) {
		shorter = append(shorter, choice{size, smallest.recomputed})
	}
	c, fits, err := j.firstFit(shorter)
	if err != nil {
		return err
	}
	if fits {
		ways = append(ways, fmt.Sprintf("--max-length %d", c.passTokens))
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
	if j.stepper.model.DType() == tensor.F32 {
		advice += "; --dtype bf16 halves the weights"
	}
	return fmt.Errorf("%w: with rows of %d tokens the job needs %s, of which the model's weights are %s, and there is %s; %s",
		jit.ErrOutOfMemory, j.data.Stats().Longest, bytesize.Format(j.plan.Bytes),
		bytesize.Format(weights), bytesize.Format(j.plan.Budget), advice)
}
