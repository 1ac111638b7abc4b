package finetune

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/models"
)

// A choice trades speed for memory. It changes results by rounding only.
type choice struct {
	passTokens, recomputed, mlpTokens, offloaded int
	embedding                                    bool // whether it is offloaded
}

const (
	// busyTokens is the size of a chunk whose products dwarf reading, or
	// unpacking, their weights.
	busyTokens = 2048
	// With this many chunks, an MLP takes less memory than the rest of its block.
	// More would gain little, and each adds to the time that planning takes.
	mostChunks = 4
	// The fewest rows that fill a matrix unit.
	leastChunk = 64
)

// pass returns what c asks of a model.
func (c choice) pass(model models.Config) models.Pass {
	p := models.Pass{Recompute: c.recomputed, Offload: c.offloaded, MLPTokens: c.mlpTokens}
	if c.mlpTokens > 0 {
		// The head's chunks are as large as the MLP's, whose two wide products have
		// some 8 elements for each of the input, and no larger than by default.
		logits := min(8*int64(c.mlpTokens)*int64(model.Hidden), 1<<27)
		p.LossRows = max(int(logits)/model.Vocabulary/leastChunk, 1) * leastChunk
	}
	return p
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
// smaller passes, which cost little, then the savings on the smallest of them.
// None offloads more than host bytes.
func (j *Job) choices(recompute string, host int) []choice {
	mostTokens := int64(1 << 24) // beyond any card, and within 32-bit positions
	if j.stepper.dev.Info().ID == "cpu" {
		mostTokens = 2048 // enough to keep it busy, and other programs need its memory
	}
	stats, ranks := j.data.Stats(), j.options.World.Size()
	stepTokens := min(int64((j.options.Batch+ranks-1)/ranks)*int64(stats.Longest), stats.Tokens, mostTokens)
	sizes := passSizes(stats.Longest, int(stepTokens))
	var list []choice
	for _, size := range sizes[:len(sizes)-1] {
		list = append(list, j.savings(size, recompute, host)[0])
	}
	return append(list, j.savings(sizes[len(sizes)-1], recompute, host)...)
}

// savings lists the choices for one size of pass. Each adds the cheapest step
// that is left to the one before.
func (j *Job) savings(passTokens int, recompute string, host int) []choice {
	c, blocks := choice{passTokens: passTokens}, j.stepper.model.Config().Layers
	if recompute == "on" {
		c.recomputed = blocks
	}
	list := []choice{c}
	if recompute == "off" {
		return list
	}
	add := func(next choice) {
		if j.hostBytes(next) <= host {
			c, list = next, append(list, next)
		}
	}
	halveChunks := func(least int) {
		for chunks := 2; chunks <= mostChunks; chunks *= 2 {
			next := c
			next.mlpTokens = (passTokens/chunks + leastChunk - 1) / leastChunk * leastChunk
			if least <= next.mlpTokens && next.mlpTokens < cmp.Or(c.mlpTokens, passTokens) {
				add(next)
			}
		}
	}

	for next := c; next.recomputed < blocks; add(next) {
		next.recomputed++
	}
	halveChunks(busyTokens)
	if next := c; j.table != nil {
		next.embedding = true
		add(next)
	}
	for next := c; next.offloaded < blocks; add(next) {
		next.offloaded++
	}
	halveChunks(leastChunk)
	return list
}

// leanest returns the smallest choice for one size of pass.
func (j *Job) leanest(passTokens int, recompute string, host int) choice {
	list := j.savings(passTokens, recompute, host)
	return list[len(list)-1]
}

// hostBytes returns how much c offloads.
func (j *Job) hostBytes(c choice) int {
	config, dtype := j.stepper.model.Config(), j.base.Residual
	n := c.offloaded * c.passTokens * config.Hidden * dtype.Bytes()
	if c.embedding {
		n += bytesOf(j.table)
	}
	return n
}
