package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
)

// Sampling says how the model that is being trained answers prompts, and how its answers are rewarded.
type Sampling struct {
	// Generate says how tokens are drawn. The job sets its Adapter, its Seed and, if that is nil,
	// its Stop. MaxTokens bounds all that follows the prompt, in any number of turns.
	Generate models.GenerateOptions
	// Generations is the number of samples of each prompt, and 0 means 1.
	Generations int
	// Rollout, if not nil, plays each episode in place of one call of [Episode.Generate]. Many
	// episodes are played at once, each on its own goroutine. They generate together, so each turn
	// starts when all that are left have asked for it.
	Rollout func(ctx context.Context, e *Episode) error
	// Rewards score the model's last turn of each episode, while others are still generated. The
	// scores are added to its reward, times RewardWeights unless that is nil. A scorer that returns
	// [score.ErrNotApplicable] adds nothing.
	Rewards       []score.Scorer
	RewardWeights []float64
}

// DefaultGenerateOptions returns how TRL samples for training, whatever the model's own
// defaults are: at most 512 tokens, from the whole distribution at a temperature of 1.
func DefaultGenerateOptions() models.GenerateOptions {
	return models.GenerateOptions{MaxTokens: 512, Temperature: 1, TopP: 1, RepetitionPenalty: 1}
}

const rewardMetric = "reward"

func samplingRules(o models.GenerateOptions) []rule {
	const most = 1 << 24 // as many as a micro-batch may have
	return []rule{{o.MaxTokens >= 1 && o.MaxTokens <= most, "--max-tokens", o.MaxTokens, "from 1 to 2^24"}, positive("--temperature", o.Temperature)}
}

func (s Sampling) rules() []rule {
	return append(samplingRules(s.Generate),
		rule{s.Generations >= 0 && s.Generations <= 1<<16, "--generations", s.Generations, "at most 65536"},
		rule{!slices.Contains(s.Rewards, nil), "--reward", nil, "a scorer"},
		rule{len(s.weights()) == len(s.Rewards) && !slices.ContainsFunc(s.weights(), func(w float64) bool { return !finite(w) }),
			"--reward-weights", s.RewardWeights, "one number for each --reward"})
}

func (s Sampling) weights() []float64 {
	if s.RewardWeights == nil {
		return slices.Repeat([]float64{1}, len(s.Rewards))
	}
	return s.RewardWeights
}

func (s Sampling) rewardNames() (names []string) {
	for _, r := range s.Rewards {
		names = append(names, scorerName(r))
	}
	return names
}

// scorerName names a scorer for messages and the model card. Of a program it gives only
// the file's name, since its folder may change and its arguments may be secret.
func scorerName(s score.Scorer) string {
	named, ok := s.(fmt.Stringer)
	switch {
	case s == nil:
		return "none"
	case !ok:
		return "a Go function"
	}
	command, ok := strings.CutPrefix(named.String(), "cmd:")
	if !ok {
		return named.String()
	}
	program, _, _ := strings.Cut(strings.TrimSpace(command), " ")
	return "cmd:" + filepath.Base(program)
}

// describeSampling returns the description of an objective that trains on one sample of each row.
func describeSampling(name string, data *dataset.Dataset, o models.GenerateOptions) Description {
	return Description{
		Name: name, Samples: true, Longest: data.Stats().Longest + o.MaxTokens,
		Settings: map[string]any{
			"--max-tokens": o.MaxTokens, "--temperature": o.Temperature, "--top-k": o.TopK, "--top-p": o.TopP, "--min-p": o.MinP,
			"--repetition-penalty": o.RepetitionPenalty, "--stop": o.StopStrings,
		},
	}
}

// Sample has the model as it is now answer the prompts of some rows of b.Data. It returns
// s.Generations episodes for each, in order. It needs [Description.Samples].
//
// The ranks share the work, and all get every episode. The episodes go to the run's log of samples, and
// the step reports their mean completion_tokens and the share that was truncated. With rewards it
// reports reward, reward_std and, if there are several, the mean of each as reward_1 and so on.
func (b *Batch) Sample(ctx context.Context, rows []int, s Sampling) ([]*Episode, error) {
	if !b.source.Samples {
		return nil, errors.New("the objective calls Sample, so its description must set Samples")
	}
	if err := firstInvalid(s.rules()...); err != nil {
		return nil, err
	}
	episodes, err := b.newEpisodes(rows, s)
	if err != nil {
		return nil, err
	}
	w := b.task.world
	mine := episodes[len(episodes)*w.Rank()/w.Size() : len(episodes)*(w.Rank()+1)/w.Size()] // so that a prompt's samples share its pages
	err = b.task.withEngine(ctx, func(engine *models.Engine) error { return s.play(ctx, engine, mine) })
	if err == nil {
		err = s.verifyRewards(ctx)
	}
	if err := shareEpisodes(ctx, w, episodes, mine, err); err != nil {
		return nil, err
	}
	b.reportEpisodes(episodes, s)
	b.episodes = append(b.episodes, episodes...)
	return episodes, nil
}

func (b *Batch) newEpisodes(rows []int, s Sampling) (episodes []*Episode, err error) {
	o := s.Generate
	o.Adapter, o.LogProbs = b.task.adapter, true
	if o.Stop == nil {
		o.Stop = b.task.model.DefaultGenerateOptions().Stop
	}
	// Held-out prompts get the same draws each time, so that two evaluations differ by the model alone.
	key := hash(b.task.seed, uint64(b.Step))
	if b.HeldOut {
		key = hash(b.task.seed, math.MaxUint64)
	}
	for _, number := range rows {
		prompt, err := b.Data.Prompt(number)
		if err != nil {
			return nil, fmt.Errorf("row %d: %w", number+1, err)
		}
		if context := b.task.model.Config().Context; context > 0 {
			o.MaxTokens = max(min(s.Generate.MaxTokens, context-len(prompt.IDs)), 0)
		}
		for i := range max(s.Generations, 1) {
			o.Seed = hash(hash(key, uint64(number)), uint64(len(b.episodes)+i))
			episodes = append(episodes, newEpisode(number, prompt, b.Data.Tokenizer(), o))
		}
	}
	return episodes, nil
}

// play runs the rollouts of episodes, and scores each when it has ended. The engine gets all
// requests of a turn in one call and in order. Its batches, and so the last bits of the
// results, thus do not depend on which goroutine is faster.
func (s Sampling) play(ctx context.Context, engine *models.Engine, episodes []*Episode) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, e := range episodes {
		group.Go(func() error {
			if err := s.playOne(ctx, e); err != nil {
				return fmt.Errorf("a sample of row %d: %w", e.number+1, err)
			}
			return nil
		})
	}
	group.Go(func() error {
		for live := episodes; len(live) > 0; {
			var asking []*Episode
			var requests []models.Request
			for _, e := range live {
				if request, ok := <-e.requests; ok {
					asking, requests = append(asking, e), append(requests, request)
				}
			}
			for completion, err := range engine.Complete(ctx, requests...) {
				if err != nil {
					return err
				}
				asking[completion.Request].completions <- completion
			}
			live = asking
		}
		return nil
	})
	return group.Wait()
}

// verifyRewards fails if a reward program may have given its rewards to the wrong samples.
func (s Sampling) verifyRewards(ctx context.Context) error {
	var group errgroup.Group
	for _, scorer := range s.Rewards {
		group.Go(func() error { return score.Verify(ctx, scorer) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("the reward: %w", err)
	}
	return nil
}

func (s Sampling) playOne(ctx context.Context, e *Episode) (err error) {
	if s.Rollout != nil {
		err = s.Rollout(ctx, e)
	} else {
		_, err = e.Generate(ctx)
	}
	close(e.requests)
	if err != nil {
		return err
	}
	return s.reward(ctx, e)
}

// reward scores an episode that has ended.
func (s Sampling) reward(ctx context.Context, e *Episode) error {
	for i, scorer := range s.Rewards {
		value, err := scorer.Score(ctx, e.last)
		if errors.Is(err, score.ErrNotApplicable) {
			e.Scores = append(e.Scores, math.NaN())
			continue
		} else if err != nil {
			return fmt.Errorf("the reward: %w", err)
		}
		e.Scores, e.Reward = append(e.Scores, value), e.Reward+s.weights()[i]*value
	}
	if !(math.Abs(e.Reward) <= math.MaxFloat32) {
		return fmt.Errorf("the reward is %v, but must be a finite number", e.Reward)
	}
	if s.Rollout == nil && len(s.Rewards) > 0 && len(withoutNaN(e.Scores)) == 0 {
		e.Reward = math.NaN()
	}
	return nil
}

// withoutNaN returns those of some rewards or scores that apply.
func withoutNaN(xs []float64) []float64 { return slices.DeleteFunc(slices.Clone(xs), math.IsNaN) }

// shareEpisodes fills in those of all that other ranks have played. If one rank has failed, all
// do, and they can still meet to save a checkpoint.
func shareEpisodes(ctx context.Context, w *dist.World, all, mine []*Episode, failure error) error {
	if w.Size() == 1 || ctx.Err() != nil {
		return cmp.Or(failure, ctx.Err())
	}
	type share struct {
		Episodes []*Episode
		Failure  string
	}
	own := share{Episodes: mine}
	if failure != nil {
		own = share{Failure: failure.Error()}
	}
	shares, err := dist.Gather(ctx, w, own)
	if err := cmp.Or(failure, err); err != nil {
		return err
	}
	for rank, s := range shares {
		if s.Failure != "" {
			return fmt.Errorf("rank %d: %s", rank, s.Failure)
		}
		for _, e := range s.Episodes {
			all[0].Row, all[0].LogProbs, all[0].Truncated, all[0].Reward, all[0].Scores = e.Row, e.LogProbs, e.Truncated, e.Reward, e.Scores
			all = all[1:]
		}
	}
	return nil
}

func rewardsOf(episodes []*Episode) (rewards []float64) {
	for _, e := range episodes {
		rewards = append(rewards, e.Reward)
	}
	return rewards
}

func (b *Batch) reportEpisodes(episodes []*Episode, s Sampling) {
	report := func(name string, of func(*Episode) float64) {
		var values []float64
		for _, e := range episodes {
			values = append(values, of(e))
		}
		if mean, _ := meanAndDeviation(values); !math.IsNaN(mean) {
			b.Report(name, mean)
		}
	}
	report("completion_tokens", func(e *Episode) float64 { return float64(len(e.LogProbs)) })
	report("truncated", func(e *Episode) float64 {
		if e.Truncated {
			return 1
		}
		return 0
	})
	if len(s.Rewards) == 0 && s.Rollout == nil {
		return
	}
	report(rewardMetric, func(e *Episode) float64 { return e.Reward })
	_, deviation := meanAndDeviation(rewardsOf(episodes))
	b.Report("reward_std", deviation)
	for i := 0; len(s.Rewards) > 1 && i < len(s.Rewards); i++ {
		report(fmt.Sprint("reward_", i+1), func(e *Episode) float64 { return e.Scores[i] })
	}
}
