package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
)

type evalFlags struct {
	model     modelFlags
	data      dataFlags
	scorer    scorerFlags
	sampling  samplingFlags
	method    methodFlags
	reference string
	rows      bool
}

func evalCommand(c *console) *cobra.Command {
	var f evalFlags
	cmd := &cobra.Command{
		Use:        "eval",
		Short:      "Measure a model's loss on data, or score its answers",
		SuggestFor: []string{"test", "score"},
		Long: `Eval prints the cross-entropy of the data's targets, summed and divided by their number.
On preference data it prints the loss, the margin and the accuracy of DPO or KTO,
against the model without its adapter or against --reference.

With --score it also answers each row's prompt, greedily unless --temperature is
given, and prints the mean score. The rows then need only a prompt and an answer.`,
		Annotations: map[string]string{commonSection: "model adapter data score rows", dataSection: rowsHelp},
		Example: `  heddle eval --adapter out --data test.jsonl
  heddle eval --adapter out --data test.jsonl --score exact --rows`,
		Args:    onlyFlags("data"),
		PreRunE: func(*cobra.Command, []string) error { return f.check() },
		RunE:    c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	f.model.add(cmd.Flags())
	f.data.add(cmd.Flags(), &f.model)
	f.method.addName(cmd.Flags(), &f.data, "auto", "sft", "dpo", "kto")
	f.method.addLoss(cmd.Flags())
	nameVar(cmd.Flags(), &f.reference, "reference", "", "the `model` or adapter that training began with (default the model without its adapter)")
	f.scorer.add(cmd.Flags(), &f.data)
	f.sampling.add(cmd.Flags(), maxTokensHelp)
	cmd.Flags().BoolVar(&f.rows, "rows", false, "print each row's loss, and with --score its answer and score")
	return cmd
}

func (f *evalFlags) check() error {
	if f.scorer.score != "" {
		f.data.options.Prompts, f.data.options.NeedsAnswers = dataset.AllPrompts, needsAnswer(f.scorer.score)
	}
	idle := cmp.Or(scoringSection.given(f.model.set), samplingSection.given(f.model.set))
	return cmp.Or(f.method.check(&f.data), f.data.check(), f.scorer.check(), f.sampling.check(),
		mustBe(idle == "" || f.scorer.score != "", idle, "given with --score"))
}

func (f *evalFlags) run(ctx context.Context, c *console) error {
	s, err := f.model.open(ctx, c)
	if err != nil {
		return err
	}
	defer s.close()
	data, err := f.data.openFor(ctx, c, s)
	if err != nil {
		return err
	}
	defer data.Close()
	if err := f.method.settle(c, data); err != nil {
		return err
	}

	if f.scorer.score != "" {
		return f.scoreRows(ctx, c, s, data)
	}
	e, err := f.measure(ctx, c, s, data, func(number int, row finetune.Evaluation) {
		if f.rows {
			c.event("row", lossFields(row))
			c.printf("row %d: loss %.4f on %s\n", number, row.Loss, count(row.Targets, "target"))
		}
	})
	if err != nil {
		return err
	}
	c.event("eval", lossFields(e))
	printLoss(c, e, data)
	return nil
}

// measure returns the loss on data, behind a progress bar. onRow counts rows from 1.
func (f *evalFlags) measure(ctx context.Context, c *console, s *setup, data *dataset.Dataset, onRow func(int, finetune.Evaluation)) (finetune.Evaluation, error) {
	o := finetune.EvaluateOptions{Objective: f.method.objective(nil, nil)}
	if err := f.openReference(ctx, c, s, &o); err != nil {
		return finetune.Evaluation{}, fmt.Errorf("--reference: %w", err)
	}
	done, progress := 0, c.meter()
	o.OnRow = func(row finetune.Evaluation) {
		done++
		onRow(done, row)
		progress(fmt.Sprintf("row %d/%d", done, data.Len()), float64(done)/float64(data.Len()))
	}
	return finetune.Evaluate(ctx, s.dev, s.model, s.adapter, data, o)
}

// openReference loads --reference. An adapter goes on the model that is evaluated.
func (f *evalFlags) openReference(ctx context.Context, c *console, s *setup, o *finetune.EvaluateOptions) error {
	if f.reference == "" {
		if f.method.method != "sft" && s.adapter == nil {
			c.noticef("the model is its own reference, so the margin is 0; name the model that training began with as --reference")
		}
		return nil
	}
	isAdapter, err := models.IsAdapter(ctx, f.reference, models.DefaultOptions())
	if err == nil && isAdapter {
		o.ReferenceAdapter, err = s.model.LoadAdapter(ctx, f.reference)
	} else if err == nil {
		o.Reference, _, err = s.loadOther(ctx, c, f.reference, s.model.Origin().Quant, f.model.seed)
	}
	return err
}

// lossFields returns the fields of a JSON line for a loss. A prompt without an answer has none.
func lossFields(e finetune.Evaluation) fields {
	if e.Targets == 0 {
		return fields{}
	}
	line := fields{"loss": e.Loss, "targets": e.Targets}
	for name, value := range e.Metrics {
		line[name] = value
	}
	return line
}

func printLoss(c *console, e finetune.Evaluation, data *dataset.Dataset) {
	if data.Preferences() != dataset.NoPreferences {
		c.printf("%s on %s\n", strings.Join(stepFigures(e.Loss, e.Metrics), ", "), count(data.Len(), "row"))
		return
	}
	c.printf("loss %.4f (perplexity %.4g) on %s in %s\n", e.Loss, math.Exp(e.Loss), count(e.Targets, "target"), count(data.Len(), "row"))
}
