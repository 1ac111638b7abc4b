package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/models/score"
)

// scorerHelp says what a flag that names a scorer takes.
const scorerHelp = "exact, contains, number or json to compare with the row's answer, regex:PATTERN, or cmd:PROGRAM"

// scorerFlags are --score, and the settings of any scorer.
type scorerFlags struct {
	score   string
	timeout time.Duration
}

func (f *scorerFlags) add(set *pflag.FlagSet, data *dataFlags) {
	set.Var(scorerName{(*name)(&f.score)}, "score", "answer the prompts, and judge the answers: "+scorerHelp)
	set.StringVar(&data.options.AnswerField, "answer-field", "", "the `column` with the right answers (default a chat's last turn, or completion, answer or solution)")
	set.DurationVar(&f.timeout, "score-timeout", time.Minute, "how long a cmd: program may take over one completion")
}

func (f *scorerFlags) check() error { return mustBe(f.timeout > 0, "score-timeout", "above 0") }

// open returns a scorer, which the caller closes. What its program says is passed on as notices.
func (f *scorerFlags) open(c *console, name string) (*score.Named, error) {
	return score.Open(name, score.Options{Timeout: f.timeout, Stderr: noticeWriter{c}})
}

type noticeWriter struct{ *console }

func (w noticeWriter) Write(text []byte) (int, error) {
	if lines := strings.TrimRight(string(text), "\r\n"); lines != "" {
		w.notice(lines)
	}
	return len(text), nil
}

// A scorerName is the value of a flag that names a scorer.
type scorerName struct{ *name }

func (scorerName) Type() string { return "scorer" }

func (s scorerName) Set(text string) error { return errors.Join(checkScorer(text), s.name.Set(text)) }

// checkScorer refuses a wrong name. Whether a program starts is found out later.
func checkScorer(name string) error {
	if strings.HasPrefix(name, "cmd:") {
		return nil
	}
	_, err := score.Open(name, score.Options{})
	return errors.Unwrap(err) // without the name, which the flag's error has
}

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
