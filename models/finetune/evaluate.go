package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
)

// EvaluateOptions adjust [Evaluate]. The zero value holds the defaults.
type EvaluateOptions struct {
	// Objective gives the loss and the metrics, as in [Options].
	Objective Objective
	// Reference and ReferenceAdapter are what the objective takes for the model before training.
	// Without a Reference it is the model that is evaluated, so by default without its adapter.
	Reference        *models.Model
	ReferenceAdapter *models.Adapter
	// OnRow, if not nil, is told the loss of each row, or of each group of rows, in order.
	OnRow func(Evaluation)
}

// Evaluate returns the loss on data of model with adapter, which may be nil.
func Evaluate(ctx context.Context, dev *jit.Device, model *models.Model, adapter *models.Adapter,
	data *dataset.Dataset, o EvaluateOptions,
) (Evaluation, error) {
	m, err := bind(dev, model, adapter)
	if err != nil {
		return Evaluation{}, err
	}
	if isEmpty(data) {
		return Evaluation{}, errors.New("there is no row to evaluate")
	}
	objective := objectiveFor(o.Objective, data)
	s, err := m.newSource(objective, data, true)
	if err != nil {
		return Evaluation{}, err
	}
	t := newTask(m, objective, DefaultOptions(), s)
	t.reference.model, err = bind(dev, cmp.Or(o.Reference, model), o.ReferenceAdapter)
	if err != nil {
		return Evaluation{}, fmt.Errorf("the reference: %w", err)
	}
	t.pairs = t.pairs && t.reference.model.model.SharesPrompts(max(s.Longest, s.LongestScored))
	t.reference.programs = t.newScoring(t.reference.model, s.scoredRows(), s.LongestScored)
	defer t.reference.programs.close()
	others, err := t.otherModels()
	if err != nil {
		return Evaluation{}, err
	}
	fit, err := m.base.Fit(ctx, dev, 0, func() (*jit.Program, error) {
		return t.forward.compile(t.forward.largestForward(t.passTokens), t.forward.pass)
	}, frozenModels(others...)...)
	defer fit.Release()
	if err != nil {
		return Evaluation{}, err
	}
	e, _, err := t.evaluate(ctx, s, 0, o.OnRow)
	if err == nil && !finite(e.Loss) {
		err = fmt.Errorf("the loss is %v; check the weights, or if the model overflows fp16, try --dtype bf16 or fp32", e.Loss)
	}
	return e, errors.Join(err, t.close())
}

// evaluate returns the mean loss and metrics on s after the given step, and any samples. It fills
// micro-batches in the order of the rows, and the ranks take them in turn.
func (t *task) evaluate(ctx context.Context, s *source, step int, onGroup func(Evaluation)) (_ Evaluation, samples []sampleLine, _ error) {
	limit := t.forward.largestForward(t.passTokens).Tokens
	var part, reported tally
	var filling microBatch
	var round [][]microBatch // one for each rank
	flush := func(last bool) error {
		round, filling = append(round, []microBatch{filling}), microBatch{}
		if len(round) < t.world.Size() && !last {
			return nil
		}
		shares := round
		round = nil
		var m microBatch
		switch rank := t.world.Rank(); {
		case t.sharded:
			m = lockstep(shares, rank)[0]
		case rank >= len(shares) || !finite(part.Loss.Sum): // more rows would not change a loss that is not finite
			return nil
		default:
			m = shares[rank][0]
		}
		groups, metrics, err := t.forward.groupLosses(ctx, m)
		part.add(metrics)
		for _, g := range groups {
			part.add(g)
			if onGroup != nil && finite(part.Loss.Sum) {
				onGroup(g.evaluation())
			}
		}
		return err
	}

	for rows := range s.batches(t.batchRows) {
		grouped, err := t.makeGroups(ctx, s, step, rows)
		if err == nil {
			err = t.awaitRewards(ctx, grouped)
		}
		if err != nil {
			return Evaluation{}, nil, err
		}
		reported.add(grouped.tally)
		samples = append(samples, grouped.samples...)
		for _, g := range grouped.groups {
			if filling.tokens+g.tokens > limit {
				if err := flush(false); err != nil {
					return Evaluation{}, nil, err
				}
			}
			filling.add(g)
		}
	}
	if err := flush(true); err != nil {
		return Evaluation{}, nil, err
	}
	whole, err := part.overRanks(ctx, t.world)
	whole.add(reported)
	return whole.evaluation(), samples, err
}
