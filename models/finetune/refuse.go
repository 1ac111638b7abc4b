package finetune

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// refuse explains that even the smallest choice is too large, and names flags
// with which the job would fit.
func (j *Job) refuse(ctx context.Context, smallest choice, host int) error {
	if j.withinBudget(j.plan.Bytes) {
		return fmt.Errorf("%w: the job needs %s of the device's %s, and other work has too much of that; try again when it is done",
			jit.ErrOutOfMemory, bytesize.Format(j.plan.Bytes), bytesize.Format(j.stepper.dev.Info().Capacity))
	}
	var ways []string
	if j.options.Recompute == "off" {
		need, err := j.need(ctx, j.leanest(smallest.passTokens, "auto", host))
		if err != nil {
			return err
		}
		if j.withinBudget(need) {
			ways = append(ways, "--recompute auto")
		}
	}
	length, err := j.longestRow(ctx, smallest, host)
	if err != nil {
		return err
	}
	if length > 0 {
		ways = append(ways, fmt.Sprintf("--max-length %d", length))
	}
	enough := j.plan.Bytes + j.plan.Bytes/64 // a budget sizes the allocator's slabs
	if total := j.stepper.dev.Info().TotalMemory; total == 0 || enough <= total {
		ways = append(ways, fmt.Sprintf("--max-memory %s, if that much is free", bytesize.Format(enough)))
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

// longestRow returns a length with which the job would fit, close to the longest,
// or 0. Memory grows about in a line with the length, so a few tries find it.
func (j *Job) longestRow(ctx context.Context, refused choice, host int) (int, error) {
	sizes := passSizes(1, refused.passTokens)
	need := func(size int) (int, error) { return j.need(ctx, j.leanest(size, j.options.Recompute, host)) }
	short, long, most := sizes[len(sizes)-1], refused.passTokens, j.plan.Bytes
	least, err := need(short)
	if err != nil || least > j.plan.Budget {
		return 0, err
	}
	for {
		guess := short + int(float64(long-short)*float64(j.plan.Budget-least)/float64(most-least))
		long = sizes[slices.IndexFunc(sizes, func(size int) bool { return size <= guess })]
		if most, err = need(long); err != nil || most <= j.plan.Budget {
			return long, err
		}
	}
}
