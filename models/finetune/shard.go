package finetune

import (
	"errors"

	"github.com/heddle-ml/heddle/models"
)

// checkShard refuses --shard on where it cannot be followed.
func (p *planner) checkShard() error {
	if p.options.Shard == "on" && p.world != nil && !p.lora.IsFull() && !p.placer.Movable() {
		return errors.New("--shard on needs a model whose weights are not loaded yet, and that no other job uses")
	}
	return nil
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

// share returns this rank's micro-batches, of at most limit tokens, for groups that all ranks know.
func (t *task) share(groups []microBatch, limit int) []microBatch {
	rank, ranks := t.world.Rank(), t.world.Size()
	if !t.sharded {
		return packGroups(rankShare(groups, rank, ranks), limit)
	}
	shares := make([][]microBatch, ranks)
	for r := range shares {
		shares[r] = packGroups(rankShare(groups, r, ranks), limit)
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
