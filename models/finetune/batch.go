package finetune

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
)

// A Batch is the rows of the data for one step, or for one part of an evaluation.
type Batch struct {
	Data *dataset.Dataset
	Rows []int // their numbers in Data
	// Step counts from 1. For held-out data it is the number of steps before the evaluation.
	Step    int
	HeldOut bool

	task     *task
	source   *source
	reports  map[string]float64
	episodes []*Episode
	scorers  []score.Scorer // that have rewarded those
}

// Report adds a figure to the step's metrics. An evaluation gives the mean over its
// batches, weighted by their rows.
func (b *Batch) Report(name string, value float64) { b.reports[name] = value }

// A groupedBatch is what the objective has made of a batch.
type groupedBatch struct {
	step    int
	groups  []microBatch // each with one group
	tally   tally        // of the figures that it has reported
	samples []sampleLine
	// verifying checks that the rewards belong to the samples, or is nil if there are none.
	verifying *errgroup.Group
}

// An objectiveError is a failure of the objective's Groups or of a scorer. It comes between
// two steps, so the run can be saved.
type objectiveError struct{ error }

func (e objectiveError) Unwrap() error { return e.error }

// makeGroups asks the objective for the groups of some rows, and checks them.
func (t *task) makeGroups(ctx context.Context, s *source, step int, rows []int) (*groupedBatch, error) {
	b := &Batch{Data: s.data, Rows: rows, Step: step, HeldOut: s.heldOut, task: t, source: s, reports: map[string]float64{}}
	groups, err := t.objective.Groups(ctx, b)
	if err != nil {
		return nil, objectiveError{err}
	}
	if most := len(rows) * s.GroupsPerRow; len(groups) == 0 || len(groups) > most {
		return nil, fmt.Errorf("the objective made %d groups of %d rows, and its description allows from 1 to %d", len(groups), len(rows), most)
	}
	grouped := &groupedBatch{step: step, verifying: verifyRewards(ctx, b.scorers)}
	grouped.groups, err = t.checkGroups(groups, s.GroupRows, s.Longest)
	for name, value := range b.reports {
		grouped.tally.addMetric(name, mean{value * float64(len(rows)), len(rows)})
	}
	for _, e := range b.episodes {
		grouped.samples = append(grouped.samples, b.sampleLine(e))
	}
	return grouped, err
}

// checkGroups returns a micro-batch for each group. It refuses groups that the memory plan has
// not allowed for, and a token that the model lacks. The device would find that token only
// after the step had changed the adapter.
func (t *task) checkGroups(groups []Group, groupRows, longest int) ([]microBatch, error) {
	checked := make([]microBatch, len(groups))
	for i, g := range groups {
		for _, row := range g {
			if len(row.IDs) == 0 || len(row.IDs) != len(row.Targets) {
				return nil, fmt.Errorf("the objective made a row with %d IDs and %d Targets, but a row needs as many of each, and at least one", len(row.IDs), len(row.Targets))
			}
			if slices.Min(row.IDs) < 0 || int(slices.Max(row.IDs)) >= t.vocabulary() {
				return nil, fmt.Errorf("%w: a row has a token that the model lacks; check --tokenizer and --chat-template", jit.ErrIndex)
			}
		}
		checked[i] = microBatchOf(g)
		if len(g) != groupRows || checked[i].tokens > longest {
			return nil, fmt.Errorf("the objective made a group of %d rows and %d tokens, and its description has groups of %d rows and at most %d tokens",
				len(g), checked[i].tokens, groupRows, longest)
		}
		if m := &checked[i]; t.pairs {
			m.shared = models.SharedTokens(g[0].Row, g[1].Row)
			m.tokens -= m.shared
		}
	}
	return checked, nil
}
