package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// This file has the programs without a backward pass, which evaluate rows or give their log-probabilities.

// evalTokens is the size of a micro-batch that keeps a device busy without a backward pass.
const evalTokens = 2048

// evalMLPTokens bounds the tokens that go through an MLP at a time. Without a backward
// pass, chunks cost next to nothing.
const evalMLPTokens = 4 * evalTokens

// newForward returns the programs that give each element of an objective's loss and the
// sums of its metrics, with no backward pass.
func (t *task) newForward(m *boundModel, o Objective, groupRows int, groups dataset.Stats) *programs {
	graph := &lossGraph{boundModel: m, task: t, objective: o, groupRows: groupRows}
	compile := func(b models.Bucket, pass models.Pass) (*jit.Program, error) {
		built, err := graph.build(b, pass)
		if err != nil {
			return nil, err
		}
		return m.dev.Compile(built.programInputs(), built.withMetrics(built.losses))
	}
	return &programs{lossGraph: graph, groups: groups, pass: models.Pass{Adapter: m.adapter, MLPTokens: evalMLPTokens, MaxLength: groups.Longest}, compile: compile}
}

// largestForward returns the bucket that holds any micro-batch of forward programs, in a
// job whose steps have micro-batches of up to limit tokens.
func (ps *programs) largestForward(limit int) models.Bucket {
	return largestBucket(ps.groups, max(min(limit, evalTokens), ps.groups.Longest))
}

// lossTerms runs a forward program on m. It returns the elements of the loss without padding, where
// those of a row's targets are added up, and the metrics.
func (ps *programs) lossTerms(ctx context.Context, m microBatch) (terms []float64, metrics tally, err error) {
	var pending *tensor.Tensor
	var batch *models.Batch
	err = ps.lora.ReadLocked(ctx, func() (err error) { // since it may compile
		pending, batch, err = ps.run(ctx, m)
		return err
	})
	if err != nil {
		return nil, tally{}, err
	}
	result, err := readAndFree(pending)
	if err != nil {
		return nil, tally{}, err
	}
	losses, metrics := ps.split(m, result)
	if ps.lossUnit == perTarget {
		return batch.RowLosses(losses), metrics, nil
	}
	for _, loss := range losses[:ps.lossUnit.count(m)] {
		terms = append(terms, float64(loss))
	}
	return terms, metrics, nil
}

// groupLosses runs a forward program on m. It returns each group's loss, and the metrics of all together.
func (ps *programs) groupLosses(ctx context.Context, m microBatch) (groups []tally, metrics tally, err error) {
	terms, metrics, err := ps.lossTerms(ctx, m)
	if err != nil {
		return nil, tally{}, err
	}
	width := cmp.Or(int(ps.lossUnit), ps.groupRows)
	for i, g := range m.groups {
		alone := microBatchOf(g)
		t := tally{Loss: mean{Count: ps.lossUnit.count(alone)}, Targets: alone.targets}
		for _, term := range terms[i*width:][:width] {
			t.Loss.Sum += term
		}
		groups = append(groups, t)
	}
	return groups, metrics, nil
}

// newScoring returns the programs that give the log-probabilities of the rows in groups of up to so many tokens.
func (t *task) newScoring(m *boundModel, groupRows, longest int) *programs {
	return t.newForward(m, SFT{}, groupRows, dataset.Stats{Tokens: math.MaxInt32, Targets: math.MaxInt32, Longest: longest})
}

// LogProbs returns the summed log-probability of each row's targets under the model as it
// is now, with no dropout. It needs [Description.LogProbs].
func (b *Batch) LogProbs(ctx context.Context, rows ...dataset.Row) ([]float32, error) {
	switch t := b.task; {
	case !b.source.LogProbs:
		return nil, errors.New("the objective calls LogProbs, so its description must set LogProbs")
	case t.reference.programs == t.scoring: // the model is still its own reference
		return b.Reference(ctx, rows...)
	default:
		return t.logProbs(ctx, t.scoring, rows)
	}
}

// logProbs runs scoring programs on rows, which the ranks share.
func (t *task) logProbs(ctx context.Context, ps *programs, rows []dataset.Row) ([]float32, error) {
	groups := make([]Group, ceilDiv(len(rows), ps.groupRows))
	for i, row := range rows {
		groups[i/ps.groupRows] = append(groups[i/ps.groupRows], Row{Row: row, Number: i})
	}
	all, err := t.checkGroups(groups, ps.groupRows, ps.groups.Longest)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if id := slices.Max(row.IDs); int(id) >= ps.vocabulary() {
			return nil, fmt.Errorf("%w: the reference lacks token %d, which the adapter adds; name a --reference that has it", jit.ErrIndex, id)
		}
	}
	logProbs := make([]float32, len(rows))
	for _, m := range t.share(all, ps.largestForward(t.passTokens).Tokens) {
		losses, _, err := ps.lossTerms(ctx, m)
		if err != nil {
			return nil, err
		}
		for i, row := range slices.Concat(m.groups...) {
			logProbs[row.Number] = float32(-losses[i])
		}
	}
	return addOverRanks(ctx, t.world, logProbs) // all ranks but one have 0 for a row
}
