package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/score"
)

const scoreMetric = "score"

// scoreOptions returns how the held-out prompts are answered for [Options.Score].
func (j *Job) scoreOptions() models.GenerateOptions {
	o := j.options.ScoreGenerate
	if o.MaxTokens == 0 {
		o = j.model.DefaultGenerateOptions()
		o.Temperature = 0
	}
	o.Adapter = j.adapter
	return o
}

// addScore adds the mean score of the held-out prompts to e, if the job has a scorer.
func (j *Job) addScore(ctx context.Context, e *Evaluation) error {
	if j.options.Score == nil {
		return nil
	}
	var summary score.Summary
	err := j.withEngine(ctx, func(engine *models.Engine) (err error) {
		if j.sharded {
			summary, err = j.scoreInLockstep(ctx, engine)
		} else {
			summary, err = score.Evaluate(ctx, engine, j.heldOut.data, j.options.Score, score.EvaluateOptions{Generate: j.scoreOptions(), World: j.world})
		}
		return err
	})
	if err != nil {
		return objectiveError{fmt.Errorf("the score: %w", err)}
	}
	if e.Metrics == nil {
		e.Metrics = map[string]float64{}
	}
	e.Metrics[scoreMetric] = summary.Score
	return nil
}

// scoreInLockstep has every rank answer every prompt, as [task.poolTurns] does, and rank 0 score the answers.
// A failure of the scorer waits until all are answered, since the other ranks need this one's weights.
func (j *Job) scoreInLockstep(ctx context.Context, engine *models.Engine) (score.Summary, error) {
	scoring, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	scorer := score.Func(func(_ context.Context, s score.Sample) (float64, error) {
		if j.world.Rank() > 0 || scoring.Err() != nil {
			return 0, nil //nolint:nilerr // the failure is reported once all are answered
		}
		value, err := j.options.Score.Score(scoring, s)
		switch {
		case err == nil && !finite(value):
			fail(fmt.Errorf("the scorer gave a score of %v", value))
		case err == nil || errors.Is(err, score.ErrNotApplicable):
			return value, err
		default:
			fail(err)
		}
		return 0, nil
	})
	summary, err := score.Evaluate(ctx, engine, j.heldOut.data, scorer, score.EvaluateOptions{Generate: j.scoreOptions()})
	err = cmp.Or(context.Cause(scoring), err, score.Verify(ctx, j.options.Score))
	if err := shareFailure(ctx, j.world, err); err != nil {
		return score.Summary{}, err
	}
	return fromRankZero(ctx, j.world, summary)
}
