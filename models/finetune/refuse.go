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

// refuse explains that even the smallest plan is too large, and names flags
// with which the job would fit.
func (p *planner) refuse(ctx context.Context, smallest memoryPlan) error {
	if p.withinBudget(p.needs[smallest]) {
		return fmt.Errorf("%w: the job needs %s of the device's %s, and other work has too much of that; try again when it is done",
			jit.ErrOutOfMemory, bytesize.Format(p.needs[smallest]), bytesize.Format(p.dev.Info().Capacity))
	}
	var ways []string
	if p.options.Recompute == "off" {
		need, err := p.need(ctx, p.smallestLike(smallest, smallest.PassTokens, "auto"))
		if err != nil {
			return err
		}
		if p.withinBudget(need) {
			ways = append(ways, "--recompute auto")
		}
	}
	length, err := p.longestRow(ctx, smallest)
	if err != nil {
		return err
	}
	if length > 0 {
		ways = append(ways, p.sources[0].flagsFor(length))
	}
	enough := p.needs[smallest] + p.needs[smallest]/64 // a margin, since the allocator's slabs grow with the budget
	if total := p.dev.Info().TotalMemory; total == 0 || enough <= total {
		ways = append(ways, fmt.Sprintf("--max-memory %s, if that much is free", bytesize.Format(enough)))
	}

	if err := p.place(smallest); err != nil {
		return err
	}
	weights := p.placer.Usage().Device
	if p.lora.IsFull() {
		weights = totalBytes(p.params.layoutFor(smallest.Storage).weights)
	}
	if smallest.OffloadedEmbedding { // the tables are then no part of what the job needs on the device
		weights -= totalBytes(p.tables)
	}
	advice := "it would fit with " + strings.Join(ways, ", or with ")
	if len(ways) == 0 {
		advice = "it takes a smaller model or a larger device"
	}
	if smallest.Recomputed > smallest.Offloaded && p.hostBudget > 0 {
		advice += fmt.Sprintf("; the host has only %s free to offload to", bytesize.Format(p.hostBudget))
	}
	if p.lora.IsFull() && p.options.MasterWeights == "on" {
		advice += "; --master-weights auto allows a smaller optimiser state"
	}
	if p.lora.IsFull() {
		advice += "; an adapter needs far less than --full"
	} else if p.model.Origin().Quant == "none" && (weights > p.budget/2 || smallest.Streamed > 0) {
		advice += "; --quant nf4 shrinks weights that are not quantised yet"
	}
	if p.model.DType() == tensor.F32 {
		advice += "; --dtype bf16 halves the weights"
	}
	detail := ", of which the model's weights are " + bytesize.Format(weights)
	if smallest.Streamed > 0 && !p.lora.IsFull() {
		detail = " even with the model's weights streamed"
	}
	return fmt.Errorf("%w: with rows of %d tokens the job needs %s%s, and there is %s; %s",
		jit.ErrOutOfMemory, p.rows.Longest, bytesize.Format(p.needs[smallest]), detail, bytesize.Format(p.budget), advice)
}

// longestRow returns about the longest row length with which the job would fit, or 0.
// Memory grows almost linearly with the length, so a few interpolations find it.
func (p *planner) longestRow(ctx context.Context, refused memoryPlan) (int, error) {
	sizes := microBatchSizes(1, refused.PassTokens)
	need := func(size int) (int, error) { return p.need(ctx, p.smallestLike(refused, size, p.options.Recompute)) }
	short, long, longBytes := sizes[len(sizes)-1], refused.PassTokens, p.needs[refused]
	shortBytes, err := need(short)
	if err != nil || shortBytes > p.budget {
		return 0, err
	}
	for {
		guess := short + int(float64(long-short)*float64(p.budget-shortBytes)/float64(longBytes-shortBytes))
		long = sizes[slices.IndexFunc(sizes, func(size int) bool { return size <= guess })]
		longBytes, err = need(long)
		if err != nil || longBytes <= p.budget {
			return long, err
		}
	}
}

// smallestLike is [planner.smallest] for a model that is streamed if c's is.
func (p *planner) smallestLike(c memoryPlan, tokens int, recompute string) memoryPlan {
	if c.Streamed == 0 {
		return p.smallest(tokens, recompute)
	}
	list := p.streamedSavings(tokens, recompute)
	return list[len(list)-1]
}
