package finetune

import (
	"context"
	"slices"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// This file has the part of the memory plan that takes frozen weights off the device. That is
// the last resort, and it reverses the usual order: the copies hide behind large micro-batches, so
// those come first, and whatever memory is then left keeps blocks on the device.

const (
	// hidingTokens is how many tokens hide the copies of a dense model on any card and bus.
	hidingTokens = 16384
	// maxInterleavedBlocks bounds the size of an interleaved program, as micro-batches × blocks.
	maxInterleavedBlocks = 2048
)

// frozenModels returns those of some models whose own weights are read, and may be taken off the
// device. Under a full adapter they are not.
func frozenModels(list ...*boundModel) (frozen []*pretrained.Model) {
	for _, m := range list {
		if !m.lora.IsFull() {
			frozen = append(frozen, m.base)
		}
	}
	return frozen
}

// canStream reports whether weights may be streamed under p.storage.
func (p *planner) canStream() bool {
	return (p.placer.Movable() || p.placer.Usage().Streamed > 0) && !p.storage.Sharded
}

// mustStream reports whether there is no point in trying to keep all weights on the device.
func (p *planner) mustStream() bool {
	return p.canStream() && (!p.placer.Movable() || !p.mayFit())
}

// place places the model's weights as c says. What the host has left after c's other
// offloads is pinned, and the rest is read from files.
func (p *planner) place(c memoryPlan) error {
	to := pretrained.Placement{Streamed: c.Streamed, HostBytes: p.hostBudget - p.hostBytes(c)}
	if c.OffloadedEmbedding {
		to.Offloaded = p.tables
	}
	if c.Sharded {
		to.Rank, to.Ranks = p.world.Rank(), p.world.Size()
	}
	return p.placer.Try(to)
}

// frozenBytes returns the least that the model's own weights take on the device under p.storage,
// unless they are streamed.
func (p *planner) frozenBytes() int {
	c := memoryPlan{Storage: p.storage}
	_ = p.place(c) // which streams nothing, and so cannot fail
	usage := p.placer.Usage()
	if p.lora.HasCopies() || p.hostBudget > 0 { // either may spare the tables
		return usage.Device - usage.Tables
	}
	return usage.Device
}

// microBatches bounds the number of a rank's micro-batches of so many tokens in a step.
func (p *planner) microBatches(tokens int) int {
	ranks, perBatch := p.world.Size(), max(tokens/p.rows.Longest, 1)
	if int64(tokens) >= p.stepTokens() {
		return 1
	}
	return ceilDiv(ceilDiv(min(p.stepGroups, p.rows.Rows), ranks), perBatch)
}

// allStreamed returns the plan that streams every block, and offloads all that the host has room for.
func (p *planner) allStreamed(tokens, interleaved int, recompute string) memoryPlan {
	c := memoryPlan{PassTokens: tokens, Streamed: p.placer.Blocks(), Interleaved: interleaved, Storage: p.storageFor(tokens)}
	if recompute == "off" {
		return c
	}
	c.Recomputed, c.OffloadedEmbedding = p.model.Config().Layers, len(p.tables) > 0
	c.OffloadedEmbedding = c.OffloadedEmbedding && p.hostBytes(c) <= p.hostBudget
	for c.Offloaded = c.Recomputed; c.Offloaded > 0 && p.hostBytes(c) > p.hostBudget; {
		c.Offloaded--
	}
	return c
}

// streamedCandidates lists the plans that stream every block, from the fastest to the smallest.
// Each size of micro-batch has half the rows of the one before, so that a step divides evenly.
func (p *planner) streamedCandidates() (list []memoryPlan) {
	size := p.microBatchSizes()[0]
	for rows := max(size/p.rows.Longest, 2); rows > 1; {
		rows = ceilDiv(rows, 2)
		if half := models.BucketFor(rows*p.rows.Longest, 1).Tokens; half < size {
			list, size = append(list, p.streamedSavings(size, p.options.Recompute)[0]), half
		}
	}
	return append(list, p.streamedSavings(size, p.options.Recompute)...)
}

// streamedSavings is [planner.savings] for a streamed model. All of a step's micro-batches are
// interleaved if they fit. Fewer cost nothing as long as they hide the copies, and much after that.
func (p *planner) streamedSavings(tokens int, recompute string) []memoryPlan {
	interleaved := min(p.microBatches(tokens), max(maxInterleavedBlocks/p.placer.Blocks(), 1))
	list := []memoryPlan{p.allStreamed(tokens, interleaved, recompute)}
	halve := func(leastTokens int) {
		for interleaved > 1 && ceilDiv(interleaved, 2)*tokens >= leastTokens {
			interleaved = ceilDiv(interleaved, 2)
			next := p.allStreamed(tokens, interleaved, recompute)
			next.MLPTokens = list[len(list)-1].MLPTokens
			list = append(list, next)
		}
	}
	halve(hidingTokens)
	if recompute != "off" {
		for _, size := range chunkSizes(tokens) {
			next := list[len(list)-1]
			next.MLPTokens = size
			list = append(list, next)
		}
	}
	halve(0)
	return list
}

// stream is [planner.firstFit] for a streamed model.
func (p *planner) stream(ctx context.Context, saved memoryPlan) (c memoryPlan, found bool, err error) {
	candidates := p.streamedCandidates()
	// How many blocks are streamed changes no bit, so a resumed run chooses that anew.
	saved.Streamed = min(saved.Streamed, 1) * p.placer.Blocks()
	if slices.Contains(candidates, saved) {
		candidates = slices.Insert(candidates, 0, saved)
	}
	// In order, since one of the first usually fits, and the later ones take longest to compile.
	first := slices.IndexFunc(candidates, func(next memoryPlan) bool {
		c = next
		_, err = p.need(ctx, c)
		return err != nil || p.withinBudget(p.needs[c])
	})
	if err != nil || first < 0 {
		return c, false, err
	}
	if p.placer.Movable() {
		c.Streamed, err = p.placer.Fewest(p.budget, p.needs[c], func(streamed int) (int, error) {
			next := c
			next.Streamed = streamed
			return p.need(ctx, next)
		})
	}
	if err == nil {
		found, err = p.measure(ctx, c, true)
	}
	return c, found, err
}
