package score

import (
	"context"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
)

const (
	// promptsAtOnce go to the engine in one call, which it batches the same way every
	// time, so that results repeat. It is several batches, since the last ones are not full.
	promptsAtOnce = 2048
	// scoresAtOnce bounds the calls of a scorer that are under way.
	scoresAtOnce = 64
)

// EvaluateOptions adjust [Evaluate]. Its callbacks are called from other goroutines than the caller's.
type EvaluateOptions struct {
	// Generate says how to answer, and with which adapter. Row i is sampled with its Seed plus i.
	Generate models.GenerateOptions
	// World, if not nil, holds ranks that all call Evaluate. They share the rows, and all get the whole summary.
	World *dist.World

	// OnRow, if not nil, is given each result, in the order of the rows. Its error ends the evaluation.
	OnRow func(Result) error
	// Progress, if not nil, is told how many of the rows have been answered.
	Progress func(done, total int)
}

// A Result is the answer to one row's prompt.
type Result struct {
	Sample
	Row          int     // in the data set
	IDs          []int32 // of the completion, with the token that stopped it
	FinishReason string
	Score        float64 // or NaN if the scorer does not apply to it
}

// A Summary is the outcome of an evaluation.
type Summary struct {
	Score    float64 // the mean over the prompts that are not unscored
	Prompts  int
	Cut      int // the answers that ended with [models.FinishLength]
	Unscored int // the answers for which the scorer returned [ErrNotApplicable]
}

// Evaluate answers every prompt of data, which must have been read with [dataset.Options.Prompts],
// and scores each answer while the others are generated. With a nil scorer it only answers.
func Evaluate(ctx context.Context, engine *models.Engine, data *dataset.Dataset, scorer Scorer, o EvaluateOptions) (Summary, error) {
	e := evaluation{engine: engine, data: data, scorer: scorer, EvaluateOptions: o}
	for start, step := 0, promptsAtOnce*o.World.Size(); start < data.Len(); start += step {
		if err := e.answerRows(ctx, start, min(start+step, data.Len())); err != nil {
			return Summary{}, err
		}
	}
	if err := Verify(ctx, scorer); err != nil {
		return Summary{}, err
	}
	parts, err := dist.Gather(ctx, o.World, e.sums)
	if err != nil {
		return Summary{}, err
	}
	var all Summary
	for _, part := range parts {
		all = Summary{all.Score + part.Score, all.Prompts + part.Prompts, all.Cut + part.Cut, all.Unscored + part.Unscored}
	}
	if all.Prompts == 0 {
		return Summary{}, errors.New("no row has a prompt to answer")
	} else if all.Unscored == all.Prompts {
		return Summary{}, errors.New("the scorer applies to none of the rows")
	}
	all.Score /= float64(all.Prompts - all.Unscored)
	return all, nil
}

type evaluation struct {
	EvaluateOptions
	engine *models.Engine
	data   *dataset.Dataset
	scorer Scorer
	sums   Summary // whose Score is not yet divided
}

// A pending result is whole once scored is closed.
type pending struct {
	Result
	scored chan struct{}
}

// answerRows answers this rank's share of the rows from start to end.
func (e *evaluation) answerRows(ctx context.Context, start, end int) error {
	var results []*pending
	var requests []models.Request
	for i := start + e.World.Rank(); i < end; i += e.World.Size() {
		p, err := e.data.Prompt(i)
		if errors.Is(err, dataset.ErrNoPrompt) {
			continue
		} else if err != nil {
			return err
		}
		r := models.Request{Prompt: p.IDs, GenerateOptions: e.Generate}
		r.Seed += uint64(i)
		results, requests = append(results, &pending{Result{Sample: Sample{Prompt: p}, Row: i}, make(chan struct{})}), append(requests, r)
	}
	if len(requests) == 0 {
		return nil
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(scoresAtOnce + 2)
	group.Go(func() error { return e.report(ctx, results) })
	group.Go(func() error {
		answered := 0
		for c, err := range e.engine.Complete(ctx, requests...) {
			if err != nil {
				return err
			}
			group.Go(func() error { return e.score(ctx, results[c.Request], c) })
			answered++
			if e.Progress != nil {
				e.Progress(start+(end-start)*answered/len(requests), e.data.Len())
			}
		}
		return nil
	})
	return group.Wait()
}

func (e *evaluation) score(ctx context.Context, r *pending, c models.Completion) (err error) {
	r.Sample, r.IDs, r.FinishReason = NewSample(e.data.Tokenizer(), r.Prompt, c.Text), c.IDs(), c.FinishReason
	if e.scorer != nil {
		r.Score, err = e.scorer.Score(ctx, r.Sample)
	}
	switch {
	case errors.Is(err, ErrNotApplicable):
		r.Score = math.NaN()
	case err != nil:
		return fmt.Errorf("row %d: %w", r.Row+1, err)
	case math.IsNaN(r.Score) || math.IsInf(r.Score, 0):
		return fmt.Errorf("the scorer gave row %d a score of %v", r.Row+1, r.Score)
	}
	close(r.scored)
	return nil
}

// report adds the results up in order, as they become whole.
func (e *evaluation) report(ctx context.Context, results []*pending) error {
	for _, r := range results {
		select {
		case <-r.scored:
		case <-ctx.Done():
			return ctx.Err()
		}
		if math.IsNaN(r.Score) {
			e.sums.Unscored++
		} else {
			e.sums.Score += r.Score
		}
		e.sums.Prompts++
		if r.FinishReason == models.FinishLength {
			e.sums.Cut++
		}
		if e.OnRow == nil {
			continue
		}
		if err := e.OnRow(r.Result); err != nil {
			return err
		}
	}
	return nil
}
