package finetune

import (
	"errors"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/tensor"
)

// This file has the part of the memory plan that says how weights are held: whole or in shards and,
// for a full fine-tune, in which precision.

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
	whole := slices.Compact([]storage{best, least})
	sharded := slices.Clone(whole)
	for i := range sharded {
		sharded[i].Sharded = true
	}
	switch {
	case o.Shard == "off" || p.world.Size() == 1:
		return p.withLastResorts(whole)
	case o.Shard == "on":
		return p.withLastResorts(sharded)
	case p.generates(): // each token would gather all weights, which is slower than any other saving
		return append(p.withLastResorts(whole), p.withLastResorts(sharded)...)
	}
	for i := range whole {
		list = append(list, whole[i], sharded[i])
	}
	return p.withLastResorts(list)
}

// withLastResorts follows the last of some storages with the savings that are left.
func (p *planner) withLastResorts(list []storage) []storage {
	least := list[len(list)-1]
	if p.model.DType() != tensor.F32 && p.world.Size() == 1 { // ranks add up their gradients in fp32
		least.HalfGradients = true
		list = append(list, least)
	}
	least.OffloadedOptimizer = true
	if p.hostBudget > 0 && p.hostBytes(memoryPlan{Storage: least}) <= p.hostBudget {
		list = append(list, least)
	}
	return list
}

// storageFor returns p.storage for micro-batches of so many tokens.
func (p *planner) storageFor(tokens int) storage {
	s := p.storage
	// Of several ranks, one may get more than its share of a step's rows, or none.
	s.OneMicroBatch = p.lora.IsFull() && p.world.Size() == 1 && int64(tokens) >= p.stepTokens()
	return s
}

// mayFit reports whether the weights, gradients and optimiser state alone are within the
// budget under p.storage. That spares compiling plans that cannot fit.
func (p *planner) mayFit() bool { return p.withinBudget(p.frozenBytes() + p.trainedBytes()) }

// trainedBytes returns what the trained weights, their gradients and the optimiser's state take on the device under p.storage.
func (p *planner) trainedBytes() int {
	l := p.params.layoutFor(p.candidates()[0].Storage)
	return totalBytes(l.weights) + totalBytes(l.grads) + totalBytes(l.moments()) - totalBytes(l.offloaded())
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

// frozenStorages is [planner.storages] for an adapter, whose base is frozen. Streaming comes after the last.
//
// By itself, a job that generates streams and does not shard. Each token would gather all weights,
// where streaming sends only those that do not fit.
func (p *planner) frozenStorages() []storage {
	switch shard := p.options.Shard; {
	case shard == "on" && p.world != nil:
		return []storage{{Sharded: true}}
	case shard != "off" && p.world.Size() > 1 && !p.generates():
		return []storage{{}, {Sharded: true}, {}}
	}
	return []storage{{}}
}

// checkShard refuses --shard on where it cannot be followed.
func (p *planner) checkShard() error {
	if p.options.Shard == "on" && p.world != nil && !p.lora.IsFull() && !p.placer.Movable() {
		return errors.New("--shard on needs a model whose weights are not loaded yet, and that no other job uses")
	}
	return nil
}
