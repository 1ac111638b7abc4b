package finetune

import (
	"errors"

	"github.com/heddle-ml/heddle/models"
)

// mayShard reports whether the ranks can divide the weights among them. They cannot if they
// generate, since each would run its own number of steps, and all must take part in every gather.
func (p *planner) mayShard() bool {
	return p.options.World != nil && p.options.Shard != "off" && p.generation.sequences == 0
}

// checkShard refuses --shard on where it cannot be followed.
func (p *planner) checkShard() error {
	switch o := p.options; {
	case o.Shard != "on" || o.World == nil:
	case !p.mayShard():
		return errors.New("--shard on cannot be used by a job that generates, as GRPO and --score do; leave it out, and weights that do not fit are streamed from the host")
	case !p.lora.IsFull() && !p.placer.Movable():
		return errors.New("--shard on needs a model whose weights are not loaded yet, and that no other job uses")
	}
	return nil
}

// frozenStorages is [planner.storages] for an adapter, whose base is frozen. Streaming comes after the last.
func (p *planner) frozenStorages() []storage {
	switch o := p.options; {
	case p.mayShard() && o.Shard == "on":
		return []storage{{Sharded: true}}
	case p.mayShard() && o.World.Size() > 1:
		return []storage{{}, {Sharded: true}, {}}
	}
	return []storage{{}}
}

// share returns this rank's micro-batches, of at most limit tokens, for groups that all ranks know.
func (t *task) share(groups []microBatch, limit int) []microBatch {
	rank, ranks := t.world.Rank(), t.world.Size()
	if !t.sharded {
		return pack(rankShare(groups, rank, ranks), limit)
	}
	shares := make([][]microBatch, ranks)
	for r := range shares {
		shares[r] = pack(rankShare(groups, r, ranks), limit)
	}
	return lockstep(shares, rank)
}

// lockstep returns a rank's micro-batches, padded so that all ranks run the same programs in the
// same order. Sharded weights need that, since each rank takes part in every gather. A rank
// that has too few micro-batches gets empty ones.
func lockstep(shares [][]microBatch, rank int) (padded []microBatch) {
	for r, share := range shares {
		for i, m := range share {
			if i == len(padded) {
				padded = append(padded, microBatch{})
			}
			least := padded[i].least
			if r == rank {
				padded[i] = m
			}
			padded[i].least = models.Bucket{Tokens: max(least.Tokens, m.tokens), Targets: max(least.Targets, m.targets)}
		}
	}
	return padded
}
