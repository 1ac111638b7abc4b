package finetune

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/tensor"
)

// This file has the part of the memory plan that says how trained weights are held. An
// adapter is small, so only full fine-tuning has a choice.

type storage = checkpoint.Storage

// storages lists the choices from the most precise to the smallest. A resumed run keeps the
// precision that it began with, since that decides what its checkpoints hold.
func (p *planner) storages(state *checkpoint.State) (list []storage) {
	if !p.lora.IsFull() {
		return p.frozenStorages()
	}
	o, half := p.options, p.model.DType() != tensor.F32
	best := storage{StochasticRounding: half && o.MasterWeights == "off"}
	least := storage{StochasticRounding: half, Moments8Bit: o.Optimizer != "adamw8bit"}
	switch {
	case state.Step > 0:
		best = state.Precision()
		least = best
	case o.MasterWeights == "on":
		least = best
	}
	shard := p.mayShard() && o.World.Size() > 1
	for _, s := range slices.Compact([]storage{best, least}) {
		if !shard || o.Shard != "on" {
			list = append(list, s)
		}
		if shard {
			s.Sharded = true
			list = append(list, s)
		}
	}
	least = list[len(list)-1]
	if half && o.World.Size() == 1 { // ranks add up their gradients in fp32
		least.HalfGradients = true
		list = append(list, least)
	}
	if p.hostBudget > 0 {
		least.OffloadedOptimizer = true
		list = append(list, least)
	}
	return list
}

// storageFor returns p.storage for micro-batches of so many tokens.
func (p *planner) storageFor(tokens int) storage {
	s := p.storage
	// Of several ranks, one may get more than its share of a step's rows, or none.
	s.OneMicroBatch = p.lora.IsFull() && p.options.World.Size() == 1 && int64(tokens) >= p.stepTokens()
	return s
}

// mayFit reports whether the weights, gradients and optimiser state alone are within the
// budget under p.storage. That spares compiling plans that cannot fit.
func (p *planner) mayFit() bool {
	l := p.params.layoutFor(p.candidates()[0].Storage)
	return p.withinBudget(p.frozenBytes() + totalBytes(l.weights) + totalBytes(l.grads) + totalBytes(l.moments()) - totalBytes(l.offloaded()))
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

func totalBytes(vars []*tensor.Var) (n int) {
	for _, v := range vars {
		n += bytesOf(v)
	}
	return n
}

// headRows returns the rows in a chunk of logits under c if the head is trained, given the usual
// number or 0. With several chunks its gradient needs most logits twice, and a sum in fp32, which
// is as large as the logits and their gradient for as many rows as the head has columns.
func (p *planner) headRows(c memoryPlan, usual int) int {
	if !p.lora.IsFull() {
		return usual
	}
	config := p.model.Config()
	rows := max(usual, config.Hidden)
	if c.Recomputed == 0 {
		rows = max(rows, 1<<30/config.Vocabulary/minChunk*minChunk)
	}
	return min(rows, c.PassTokens)
}
