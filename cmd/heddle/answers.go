package main

import (
	"context"
	"fmt"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
)

// answerRows answers the prompts of data behind a progress bar, and scores them unless scorer is nil.
func (s *setup) answerRows(ctx context.Context, c *console, data *dataset.Dataset, scorer score.Scorer,
	o models.GenerateOptions, onRow func(score.Result),
) (score.Summary, error) {
	engine, err := s.model.NewEngine(ctx, s.dev, models.EngineOptions{})
	if err != nil {
		return score.Summary{}, err
	}
	defer engine.Close()
	progress := c.meter()
	summary, err := score.Evaluate(ctx, engine, data, scorer, score.EvaluateOptions{
		Generate: o,
		OnRow: func(r score.Result) error {
			onRow(r)
			return c.failed()
		},
		Progress: func(done, total int) {
			progress(fmt.Sprintf("answer %d/%d", done, total), float64(done)/float64(total))
		},
	})
	if summary.Cut > 0 {
		c.noticef("%d of %s reached --max-tokens %d or the end of the context, and were cut", summary.Cut, count(summary.Prompts, "answer"), o.MaxTokens)
	}
	return summary, err
}

// resultFields returns the fields of a JSON line for an answer.
func resultFields(r score.Result) fields {
	line := fields{"row": r.Row + 1, "text": r.Completion, "ids": r.IDs, "finish_reason": r.FinishReason}
	if r.Reply.Reasoning != "" || r.Reply.ToolCalls != nil {
		line["message"] = r.Reply
	}
	return line
}
