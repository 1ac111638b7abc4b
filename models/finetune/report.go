package finetune

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/tensor"
)

// rates are those of a typical card from some target on: the operations a second that its matmuls
// sustain, and the bytes a second of its PCIe bus.
type rates struct {
	sm         int
	flops, bus float64
}

// Only Hopper's are measured. The others are from NVIDIA's specifications.
var typicalRates = []rates{
	{120, 200e12, 54e9}, // RTX 5090
	{100, 1300e12, 54e9},
	{90, 650e12, 54e9},
	{89, 160e12, 25e9}, // RTX 4090
	{86, 70e12, 25e9},  // RTX 3090
	{80, 250e12, 25e9},
	{75, 45e12, 12e9}, // RTX 2080 Ti
	{70, 90e12, 12e9},
	{0, 9e12, 12e9}, // GTX 1080
}

// reportWeights records in plan where the weights are, and what a step sends of them.
func (p *planner) reportWeights(plan *Plan, c memoryPlan) {
	usage, sent := p.placer.Usage(), p.memory[c].Streamed
	plan.Streamed, plan.Sharded, plan.Interleaved = usage.Streamed, c.Sharded, max(c.Interleaved, 1)
	plan.PinnedBytes, plan.FileBytes, plan.HostBytes = usage.Pinned, usage.Files, plan.HostBytes+usage.Pinned
	plan.SentBytes = int64(sent) * int64(ceilDiv(p.microBatches(c.PassTokens), plan.Interleaved))
	var sm int
	if _, err := fmt.Sscanf(p.dev.Info().Target, "sm_%d", &sm); err != nil || usage.Streamed == 0 {
		return
	}
	// The forward pass is the hardest case: it sends each weight, and does two operations for each parameter.
	card := typicalRates[slices.IndexFunc(typicalRates, func(r rates) bool { return r.sm <= sm })]
	plan.HidingTokens = int(float64(usage.Pinned+usage.Files) / card.bus * card.flops / (2 * float64(usage.ActiveParameters)))
}

// reportStorage records the choice in plan, and warns if it has less precision than was asked for.
func (p *planner) reportStorage(plan *Plan, s storage) {
	o, l := p.options, p.params.layoutFor(s)
	plan.MasterWeights = p.lora.IsFull() && p.model.DType() != tensor.F32 && !s.StochasticRounding
	plan.Optimizer, plan.Gradients = l.optimizer, l.grads[0].Value().DType()
	plan.OffloadedOptimizer, plan.CheckpointBytes = s.OffloadedOptimizer, int64(totalBytes(p.params.layoutFor(s.Precision()).state()))
	switch {
	case plan.Resumed > 0: // the choice was made when the run began
	case s.StochasticRounding && o.MasterWeights != "off":
		o.noticef("fp32 master weights do not fit, so updates are rounded stochastically into %s weights, and AdamW's moments have 8 bits; --master-weights on forbids that",
			dtypeName(p.model.DType()))
	case s.Moments8Bit:
		o.noticef("AdamW's moments do not fit in fp32, so they have 8 bits; --master-weights on forbids that")
	}
}
