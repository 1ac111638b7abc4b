package finetune

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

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
	s.Generate.Adapter, s.Generate.LogProbs = b.task.adapter, true
	if s.Generate.Stop == nil {
		s.Generate.Stop = b.task.model.DefaultGenerateOptions().Stop
	}
	episodes, err := b.newEpisodes(rows, s)
	if err != nil {
		return nil, err
	}
	if err := b.task.play(ctx, s, episodes); err != nil {
		return nil, err
	}
	b.reportEpisodes(episodes, s)
	b.episodes, b.scorers = append(b.episodes, episodes...), append(b.scorers, s.Rewards...)
	return episodes, nil
}

func (b *Batch) newEpisodes(rows []int, s Sampling) (episodes []*Episode, err error) {
	o := s.Generate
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
