package finetune

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

type memoryPlan = checkpoint.MemoryPlan

const (
	// In a chunk of computeBoundTokens, the matmuls take far longer than reading or
	// unpacking their weights.
	computeBoundTokens = 2048
	// With maxChunks, an MLP takes less memory than the rest of its block. More
	// would gain little, and each adds to the time that planning takes.
	maxChunks = 4
	// minChunk is the fewest rows that fill a tensor core's tile.
	minChunk = 64
)

// passOptions returns the options of a forward pass under c.
func (p *planner) passOptions(c memoryPlan) models.Pass {
	pass, config := models.Pass{Recompute: c.Recomputed, Offload: c.Offloaded, MLPTokens: c.MLPTokens, MaxLength: p.rows.Longest}, p.model.Config()
	if c.MLPTokens > 0 {
		// A chunk of logits is as large as an MLP's chunk, but no larger than by default. The
		// gate and up projections have about 8 outputs for each element of the input.
		logits := min(8*int64(c.MLPTokens)*int64(config.Hidden), 1<<27)
		pass.LossRows = max(int(logits)/config.Vocabulary/minChunk, 1) * minChunk
	}
	pass.LossRows = p.headRows(c, pass.LossRows)
	return pass
}

// stepTokens bounds the tokens of a step, divided evenly among the ranks.
func (p *planner) stepTokens() int64 {
	return min(int64(ceilDiv(p.stepGroups, p.world.Size()))*int64(p.rows.Longest), p.rows.Tokens)
}

// microBatchSizes returns the sizes of buckets in falling order, from the one that holds
// largest tokens to the one that holds smallest.
func microBatchSizes(smallest, largest int) []int {
	sizes := []int{models.BucketFor(smallest, 1).Tokens}
	for sizes[0] < largest {
		sizes = slices.Insert(sizes, 0, models.BucketFor(sizes[0]+1, 1).Tokens)
	}
	return sizes
}

// microBatchSizes returns the sizes that the job's micro-batches may have, in falling order.
func (p *planner) microBatchSizes() []int {
	maxTokens := int64(1 << 24) // beyond any card, and within 32-bit positions
	if p.dev.Info().ID == "cpu" {
		maxTokens = 2048 // enough to keep it busy, and other programs need its memory
	}
	return microBatchSizes(p.rows.Longest, int(min(p.stepTokens(), maxTokens)))
}

// chunkSizes returns the sizes that the chunks of an MLP may have, in falling order.
func chunkSizes(tokens int) (sizes []int) {
	for chunks := 2; chunks <= maxChunks; chunks *= 2 {
		if size := ceilDiv(tokens/chunks, minChunk) * minChunk; size < tokens {
			sizes = append(sizes, size)
		}
	}
	return slices.Compact(sizes)
}

// candidates lists a job's memory plans under p.storage from the fastest to the smallest, without
// streaming. First come ever smaller micro-batches, which cost little speed, and then the savings on
// the smallest of them.
func (p *planner) candidates() (list []memoryPlan) {
	o, sizes := p.options, p.microBatchSizes()
	for _, size := range sizes[:len(sizes)-1] {
		list = append(list, p.savings(size, o.Recompute)[0])
	}
	return append(list, p.savings(sizes[len(sizes)-1], o.Recompute)...)
}

// savings lists the plans for one size of micro-batch. Each is the one before with the
// cheapest saving that is left. None offloads more than the host's budget.
func (p *planner) savings(tokens int, recompute string) []memoryPlan {
	c, blocks := memoryPlan{PassTokens: tokens, Storage: p.storageFor(tokens)}, p.model.Config().Layers
	if recompute == "on" {
		c.Recomputed = blocks
	}
	list := []memoryPlan{c}
	if recompute == "off" {
		return list
	}
	add := func(next memoryPlan) {
		if p.hostBytes(next) <= p.hostBudget {
			c, list = next, append(list, next)
		}
	}
	halveChunks := func(smallest int) {
		for _, size := range chunkSizes(tokens) {
			next := c
			next.MLPTokens = size
			if smallest <= next.MLPTokens && next.MLPTokens < cmp.Or(c.MLPTokens, tokens) {
				add(next)
			}
		}
	}

	for next := c; next.Recomputed < blocks; add(next) {
		next.Recomputed++
	}
	halveChunks(computeBoundTokens)
	if len(p.tables) > 0 {
		next := c
		next.OffloadedEmbedding = true
		add(next)
	}
	for next := c; next.Offloaded < blocks; add(next) {
		next.Offloaded++
	}
	halveChunks(minChunk)
	return list
}

// smallest returns the plan with the least memory for one size of micro-batch.
func (p *planner) smallest(tokens int, recompute string) memoryPlan {
	list := p.savings(tokens, recompute)
	return list[len(list)-1]
}

// offloadedInputs returns the host memory for the inputs of c's offloaded blocks.
func (p *planner) offloadedInputs(c memoryPlan) int {
	return c.Offloaded * c.PassTokens * max(c.Interleaved, 1) * p.inputBytes
}

// hostBytes returns how much c offloads. Streamed weights take what is then left.
func (p *planner) hostBytes(c memoryPlan) int {
	n := p.offloadedInputs(c)
	if c.OffloadedEmbedding {
		n += totalBytes(p.tables)
	}
	return n + totalBytes(p.params.layoutFor(c.Storage).offloaded())
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }
