package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/models/score"
)

func (f *jobFlags) addMethod(set *pflag.FlagSet) {
	f.method.add(set, &f.data)
	f.scorer.add(set, &f.data)
	f.method.sampling.add(set, "the most tokens in an answer (default 512 for training, and for --score alone the model's)")
}

func (f *jobFlags) checkMethod() error {
	m := &f.method
	if err := cmp.Or(m.sampling.check(), f.scorer.check(), m.check(&f.data)); err != nil {
		return err
	}
	if f.scorer.score != "" && f.data.options.Prompts == dataset.NoPrompts {
		f.data.options.Prompts = dataset.KeepPrompts
	}
	var invalid error
	if g, ok := m.objective(nil, nil).(finetune.GRPO); ok {
		g.Rewards = slices.Repeat([]score.Scorer{score.Func(nil)}, len(m.rewards)) // which are opened later
		invalid = g.Validate()
	}
	idle := cmp.Or(scoringSection.given(m.set), samplingSection.given(m.set))
	return cmp.Or(invalid,
		mustBe(idle == "" || m.samples() || f.scorer.score != "", idle, "given with --reward, --teacher or --score"),
		mustBe(m.method != "distill" || m.teacher != "", "teacher", "given with --method distill"),
		mustBe(f.scorer.score == "" || f.evalShare > 0 || f.evalData != nil, "score", "given with --eval-data or --eval-split"))
}

// heldOutPrompts returns how to read --eval-data. To be scored, its rows need no answer to learn.
func (f *jobFlags) heldOutPrompts(training *dataset.Dataset) dataset.PromptMode {
	if mode := f.data.options.Prompts; mode != dataset.KeepPrompts || training.Preferences() != dataset.NoPreferences {
		return mode
	}
	return dataset.AllPrompts
}

// setObjective gives the job's options their objective and their scorer, and the learning rate that suits.
func (f *jobFlags) setObjective(ctx context.Context, c *console, t *training) error {
	m, o := &f.method, &f.options
	if err := m.settle(c, t.rows); err != nil {
		return err
	}
	open := func(name string) (*score.Named, error) {
		scorer, err := f.scorer.open(c, name)
		if err == nil {
			t.scorers = append(t.scorers, scorer)
		}
		return scorer, err
	}
	for _, name := range m.rewards {
		scorer, err := open(name)
		if err != nil {
			return fmt.Errorf("--reward: %w", err)
		}
		m.grpo.Rewards = append(m.grpo.Rewards, scorer)
	}
	o.Objective = m.objective(nil, nil)
	if m.teacher != "" {
		quant := ""
		if m.set.Changed("teacher-quant") {
			quant = m.teacherQuant
		}
		teacher, adapter, err := t.loadOther(ctx, c, m.teacher, quant, f.model.seed)
		if err != nil {
			return fmt.Errorf("--teacher: %w", err)
		}
		o.Objective = m.objective(teacher, adapter)
	}
	if !m.set.Changed("lr") {
		o.LR = f.defaultLR()
	}

	if f.scorer.score == "" {
		return nil
	}
	scorer, err := open(f.scorer.score)
	if err != nil {
		return fmt.Errorf("--score: %w", err)
	}
	greedy := t.generateOptions(c, f.model.seed)
	greedy.Temperature = 0
	o.Score, o.ScoreGenerate = scorer, m.sampling.apply(greedy)
	if m.samples() { // the flags then say how to sample for training, and only its limits hold here too
		training := m.sampling.apply(finetune.DefaultGenerateOptions())
		greedy.MaxTokens, greedy.StopStrings = training.MaxTokens, o.ScoreGenerate.StopStrings
		o.ScoreGenerate = greedy
	}
	return nil
}

func (f *jobFlags) defaultLR() float64 {
	if f.isDemo() && !f.lora.Full {
		return demoLR
	}
	return finetune.DefaultLR(f.options.Objective, f.lora.Full)
}
