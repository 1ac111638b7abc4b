package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/models/score"
)

// A training is a planned job, and all that it uses.
type training struct {
	*setup
	job        *finetune.Job
	rows, held *dataset.Dataset // held may be nil
	opened     []*dataset.Dataset
	scorers    []*score.Named
}

// plan reads the data and plans the job. It reads no weight.
func (f *jobFlags) plan(ctx context.Context, c *console) (t *training, err error) {
	f.options.Date, err = f.options.RunDate(ctx)
	if err != nil {
		return nil, err
	}
	s, err := f.model.open(ctx, c)
	if err != nil {
		return nil, err
	}
	t = &training{setup: s}
	err = f.makeAdapter(c, s)
	if err == nil {
		err = f.readData(ctx, c, t)
	}
	if err == nil {
		err = f.setObjective(ctx, c, t)
	}
	if err == nil {
		f.options.Config, err = repeatingConfig(f.model.set, s.model, f.options.Date)
	}
	if err == nil {
		o := f.options
		o.Eval, o.Notice = t.held, c.notice
		o.AdapterName = f.model.adapter // which --model may have named
		t.job, err = finetune.New(ctx, s.dev, s.model, s.adapter, t.rows, o)
	}
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	return t, nil
}

func (f *jobFlags) makeAdapter(c *console, s *setup) (err error) {
	why := "every LoRA setting comes from --adapter"
	if s.adapter == nil {
		f.lora.Seed, why = f.model.seed, ""
		s.adapter, err = s.model.NewAdapter(f.lora)
		if err != nil {
			return err
		}
	}
	switch full := s.adapter.Options().Full; {
	case f.lora.Full && !full:
		return errors.New("--full cannot go on from a LoRA adapter; export it as merged, and name that as --model")
	case full && !f.lora.Full:
		return errors.New("--adapter is the checkpoint of a full fine-tune; add --full to go on from it")
	case full:
		why = "--full trains no adapter"
	case f.model.set.Changed("master-weights"):
		c.noticef("--master-weights has no effect without --full: an adapter is always fp32")
	}
	if info := s.dev.Info(); info.ID != "cpu" && info.FasterInInt8() && !f.lora.Full && !f.model.set.Changed("matmul") {
		c.noticef("this card multiplies faster in 8 bits; --matmul int8 does that, and changes results slightly")
	}
	for _, name := range loraFlags {
		if why != "" && f.model.set.Changed(name) {
			c.noticef("--%s has no effect: %s", name, why)
		}
	}
	return nil
}

func (f *jobFlags) readData(ctx context.Context, c *console, t *training) (err error) {
	read := func(data dataFlags, seed uint64) (*dataset.Dataset, error) {
		rows, err := data.open(ctx, c, t.model.Tokenizer().WithDate(f.options.Date), t.model.Config().Context, seed)
		if err == nil {
			t.opened = append(t.opened, rows)
		}
		return rows, err
	}
	train := f.data
	if o := f.options; o.Steps > 0 {
		train.options.RandomRows = min(o.Steps*o.Batch, math.MaxInt32)
	}
	t.rows, err = read(train, f.model.seed)
	if err != nil {
		return err
	}
	if f.evalShare > 0 {
		t.rows, t.held, err = t.rows.Split(f.evalShare, f.model.seed)
		if err != nil {
			return fmt.Errorf("--eval-split: %w", err)
		}
	} else if f.evalData != nil {
		held := f.data
		held.sources, held.options.Weights = f.evalData, nil
		held.options.Split, held.options.Training = f.evalDataSplit, t.rows
		held.options.Prompts = f.heldOutPrompts(t.rows)
		held.options.NeedsAnswers = held.options.NeedsAnswers || needsAnswer(f.scorer.score)
		if f.evalDataSplit == "" && slices.ContainsFunc(f.evalData, f.data.reads) {
			held.options.Split = "test"
		}
		t.held, err = read(held, f.model.seed+1) // another seed gives other rows if both are random
		if err != nil {
			return fmt.Errorf("--eval-data: %w", err)
		}
	}
	return nil
}

func (t *training) close() (err error) {
	if t.job != nil {
		err = t.job.Close()
	}
	for _, rows := range t.opened {
		err = errors.Join(err, rows.Close())
	}
	for _, scorer := range t.scorers {
		_ = scorer.Close() // a program that has failed has been reported
	}
	t.setup.close()
	return err
}
