package main

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
)

// addData adds those of the flags for data that bear on prompts.
func (f *generateFlags) addData(set *pflag.FlagSet) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.data.add(all, &f.model)
	all.Lookup("data").Usage = "answer every row of this `source`: a file, a folder, a URL, - for standard input, or a Hub data set (ORG/NAME); may be repeated"
	all.Lookup("long-rows").Usage = "drop leaves out the prompts that are longer than the model's context, which are otherwise refused"
	for _, name := range []string{"data", "system", "subset", "split", "long-rows", "text-rows", "prompt-field", "messages-field"} {
		set.AddFlag(all.Lookup(name))
	}
}

// answerData prints the answer to each row's prompt, in the order of the rows.
func (f *generateFlags) answerData(ctx context.Context, c *console, s *setup, o models.GenerateOptions) error {
	f.data.options.Prompts = dataset.OnlyPrompts
	if f.raw {
		f.data.promptFormat = "plain"
	}
	data, err := f.data.open(ctx, c, s.model.Tokenizer(), s.model.Config().Context, f.model.seed)
	if err != nil {
		return err
	}
	defer data.Close()
	_, err = s.answerRows(ctx, c, data, nil, o, func(r score.Result) {
		c.event("text", resultFields(r))
		c.printf("row %d: %s\n", r.Row+1, r.Completion)
	})
	return err
}

// resultFields returns the fields of a JSON line for an answer.
func resultFields(r score.Result) fields {
	line := fields{"row": r.Row + 1, "text": r.Completion, "ids": r.IDs, "finish_reason": r.FinishReason}
	if r.Reply.Reasoning != "" || r.Reply.ToolCalls != nil {
		line["message"] = r.Reply
	}
	return line
}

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
