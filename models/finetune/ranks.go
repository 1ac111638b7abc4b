package finetune

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// Every rank runs the same job on its share of each step's rows, and applies the
// same summed gradient. Only rank 0 has a folder. It sends the others the state
// that they start from, so the machines need no shared file system.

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

// rankShare returns one rank's share of a step's groups. Each group, from the longest
// down, goes to the rank with the fewest tokens so far.
func rankShare(groups []microBatch, rank, ranks int) (share []microBatch) {
	tokens := make([]int, ranks)
	for _, g := range slices.SortedStableFunc(slices.Values(groups), longestFirst) {
		to := slices.Index(tokens, slices.Min(tokens))
		tokens[to] += g.tokens
		if to == rank {
			share = append(share, g)
		}
	}
	return share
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

// fromRankZero returns rank 0's value.
func fromRankZero[T any](ctx context.Context, w *dist.World, value T) (none T, err error) {
	if w.Rank() > 0 {
		value = none
	}
	values, err := dist.Gather(ctx, w, value)
	if err != nil {
		return none, err
	}
	return values[0], nil
}

// shareFailure returns this rank's failure, or else that of another. The ranks thus fail together,
// and can still meet to save a checkpoint.
func shareFailure(ctx context.Context, w *dist.World, failure error) error {
	own := ""
	if failure != nil {
		own = failure.Error()
	}
	messages, err := dist.Gather(ctx, w, own)
	if err := cmp.Or(failure, err); err != nil {
		return err
	}
	if rank := slices.IndexFunc(messages, func(m string) bool { return m != "" }); rank >= 0 {
		return fmt.Errorf("rank %d: %s", rank, messages[rank])
	}
	return nil
}

// followRankZero gives every rank the state that rank 0 has found, and refuses a rank that
// would train something else.
func (j *Job) followRankZero(ctx context.Context) error {
	type shared struct {
		State               *checkpoint.State
		EvalEvery, Patience int
	}
	o := &j.options
	first, err := fromRankZero(ctx, j.world, shared{j.state, o.EvalEvery, o.Patience})
	if err != nil {
		return err
	}
	if found := differences(first.State.Settings, j.state.Settings); len(found) > 0 {
		return fmt.Errorf("its job is not that of rank 0, where %s; give every rank the same flags and files", strings.Join(found, "; "))
	}
	o.EvalEvery, o.Patience = first.EvalEvery, first.Patience
	j.state, j.plan.Resumed = first.State, first.State.Step
	if j.state.Step > 0 {
		j.scale = lossScale{j.state.LossScale, j.state.ScaledSince}
	}
	return nil
}

// stepOverRanks returns the results of a whole step, given this rank's part, and rank 0's
// gradient norm, so that all ranks agree on whether the step has overflowed.
func stepOverRanks(ctx context.Context, w *dist.World, part tally, ownNorm float64) (sum tally, norm float64, err error) {
	type results struct {
		Part tally
		Norm float64
	}
	all, err := dist.Gather(ctx, w, results{part, ownNorm})
	if err != nil {
		return tally{}, 0, err
	}
	for _, rank := range all {
		sum.add(rank.Part)
	}
	return sum, all[0].Norm, nil
}

// overRanks returns the sum of every rank's tally.
func (t tally) overRanks(ctx context.Context, w *dist.World) (whole tally, err error) {
	parts, err := dist.Gather(ctx, w, t)
	for _, part := range parts {
		whole.add(part)
	}
	return whole, err
}

// addOverRanks returns the elementwise sum of every rank's values.
func addOverRanks(ctx context.Context, w *dist.World, values []float32) ([]float32, error) {
	parts, err := dist.Gather(ctx, w, values)
	if err != nil {
		return nil, err
	}
	sums := make([]float32, len(values))
	for _, part := range parts {
		addTo(sums, part)
	}
	return sums, nil
}

func addTo(sums, terms []float32) {
	for i, term := range terms {
		sums[i] += term
	}
}
