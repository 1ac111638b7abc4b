package finetune

import (
	"context"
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
	return j.withEngine(ctx, func(engine *models.Engine) error {
		summary, err := score.Evaluate(ctx, engine, j.heldOut.data, j.options.Score, score.EvaluateOptions{Generate: j.scoreOptions(), World: j.world})
		if err != nil {
			return objectiveError{fmt.Errorf("the score: %w", err)}
		}
		if e.Metrics == nil {
			e.Metrics = map[string]float64{}
		}
		e.Metrics[scoreMetric] = summary.Score
		return nil
	})
}
