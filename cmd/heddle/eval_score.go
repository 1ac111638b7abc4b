package main

import (
	"context"
	"fmt"
	"maps"
	"math"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/models/score"
)

// scoreRows is eval with --score. It measures the loss too, if the rows have answers to measure it on.
func (f *evalFlags) scoreRows(ctx context.Context, c *console, s *setup, data *dataset.Dataset) error {
	scorer, err := f.scorer.open(c, f.scorer.score)
	if err != nil {
		return err
	}
	defer scorer.Close()

	var losses []finetune.Evaluation
	var whole finetune.Evaluation
	if data.Stats().Targets > 0 {
		whole, err = f.measure(ctx, c, s, data, func(_ int, row finetune.Evaluation) { losses = append(losses, row) })
		if err != nil {
			return err
		}
	}
	o := s.generateOptions(c, f.model.seed)
	o.Temperature = 0
	summary, err := s.answerRows(ctx, c, data, scorer, f.sampling.apply(o), func(r score.Result) {
		if !f.rows {
			return
		}
		line := resultFields(r)
		shown := fmt.Sprintf("score %g", r.Score)
		line["score"] = r.Score
		if math.IsNaN(r.Score) {
			line["score"], shown = nil, "no score"
		}
		if len(losses) == data.Len() {
			maps.Copy(line, lossFields(losses[r.Row]))
		}
		expected := ""
		if r.Prompt.HasAnswer {
			line["answer"], expected = r.Prompt.Answer, fmt.Sprintf(", against %q", r.Prompt.Answer)
		}
		c.event("row", line)
		c.printf("row %d: %s for %q%s\n", r.Row+1, shown, r.Completion, expected)
	})
	if err != nil {
		return err
	}
	line := lossFields(whole)
	line["score"], line["answers"], line["cut"] = summary.Score, summary.Prompts, summary.Cut
	if summary.Unscored > 0 {
		line["unscored"] = summary.Unscored
		c.printf("the scorer does not apply to %d of the answers, which the mean leaves out\n", summary.Unscored)
	}
	c.event("eval", line)
	if whole.Targets > 0 {
		printLoss(c, whole, data)
	}
	c.printf("score %.4f on %s\n", summary.Score, count(summary.Prompts, "answer"))
	return nil
}
