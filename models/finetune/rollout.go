package finetune

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
)

// play fills in episodes, of which each rank plays its share. If one rank fails, all do.
func (t *task) play(ctx context.Context, s Sampling, episodes []*Episode) error {
	rank, ranks := t.world.Rank(), t.world.Size()
	mine := episodes[len(episodes)*rank/ranks : len(episodes)*(rank+1)/ranks] // so that a prompt's samples share its pages
	err := t.withEngine(ctx, func(engine *models.Engine) error {
		rollouts, playing := errgroup.WithContext(ctx)
		for _, e := range mine {
			rollouts.Go(func() error {
				if err := s.playOne(playing, e); err != nil {
					return fmt.Errorf("a sample of row %d: %w", e.number+1, err)
				}
				return nil
			})
		}
		generating := playing
		if t.sharded { // the other ranks need this one's weights, even if its rollouts have failed
			generating = ctx
		}
		rollouts.Go(func() error { return t.generateTurns(generating, engine, s.Generate, mine) })
		return rollouts.Wait()
	})
	if err := shareFailure(ctx, t.world, err); err != nil {
		return err
	}
	shares, err := dist.Gather(ctx, t.world, mine)
	for i, played := range slices.Concat(shares...) {
		e := episodes[i]
		e.Row, e.LogProbs, e.Truncated, e.Reward, e.Scores = played.Row, played.LogProbs, played.Truncated, played.Reward, played.Scores
	}
	return err
}

// playOne runs the rollout of an episode, and scores it when that has ended.
func (s Sampling) playOne(ctx context.Context, e *Episode) (err error) {
	if s.Rollout != nil {
		err = s.Rollout(ctx, e)
	} else {
		_, err = e.Generate(ctx)
	}
	close(e.turns)
	if err != nil {
		return err
	}
	return s.reward(ctx, e)
}

// generateTurns answers the requests of some episodes until all have ended. The engine gets all
// requests of a turn in one call and in order. Its batches, and so the last bits of the
// results, thus do not depend on which goroutine is faster.
func (t *task) generateTurns(ctx context.Context, engine *models.Engine, o models.GenerateOptions, live []*Episode) error {
	for {
		var asking []*Episode
		var own []turn
		for _, e := range live {
			if next, ok := <-e.turns; ok {
				asking, own = append(asking, e), append(own, next)
			}
		}
		turns, first, err := t.poolTurns(ctx, own)
		if err != nil || len(turns) == 0 {
			return err
		}
		requests := make([]models.Request, len(turns))
		for i, next := range turns {
			o.MaxTokens, o.Seed = next.MaxTokens, next.Seed
			requests[i] = models.Request{Prompt: next.Prompt, GenerateOptions: o}
		}
		for completion, err := range engine.Complete(ctx, requests...) {
			if err != nil {
				return err
			}
			if i := completion.Request - first; 0 <= i && i < len(asking) {
				asking[i].completions <- completion
			}
		}
		live = asking
	}
}

// poolTurns returns the turns that this rank's engine is to generate, and where its own start among them.
//
// With sharded weights every step of the engine is a collective, so all ranks must take the same steps.
// They do if each generates the turns of all. That costs little, since such a step waits for the weights.
func (t *task) poolTurns(ctx context.Context, own []turn) (turns []turn, first int, err error) {
	if !t.sharded {
		return own, 0, nil
	}
	ranks, err := dist.Gather(ctx, t.world, own)
	if err != nil {
		return nil, 0, err
	}
	return slices.Concat(ranks...), len(slices.Concat(ranks[:t.world.Rank()]...)), nil
}
