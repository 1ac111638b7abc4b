package finetune

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/models/score"
)

const (
	rewardMetric   = "reward"
	noSignalMetric = "frac_reward_zero_std"
)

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

func rewardsOf(episodes []*Episode) (rewards []float64) {
	for _, e := range episodes {
		rewards = append(rewards, e.Reward)
	}
	return rewards
}

// verifyRewards starts to check that no reward program has given its rewards to the wrong samples. That
// means listening for one too many, so it goes on while the backward pass runs. It returns nil for no scorers.
func verifyRewards(ctx context.Context, scorers []score.Scorer) *errgroup.Group {
	if len(scorers) == 0 {
		return nil
	}
	verifying := new(errgroup.Group)
	for _, scorer := range scorers {
		verifying.Go(func() error { return score.Verify(ctx, scorer) })
	}
	return verifying
}

// awaitRewards returns once the rewards of a batch may be used, on every rank.
func (t *task) awaitRewards(ctx context.Context, grouped *groupedBatch) error {
	if grouped.verifying == nil {
		return nil
	}
	if err := shareFailure(ctx, t.world, grouped.verifying.Wait()); err != nil {
		return objectiveError{fmt.Errorf("the reward: %w", err)}
	}
	return nil
}

// meanAndDeviation returns the mean of xs, and the standard deviation with Bessel's correction. It leaves NaNs out.
func meanAndDeviation(xs []float64) (mean, deviation float64) {
	xs = withoutNaN(xs)
	for _, x := range xs {
		mean += x
	}
	mean /= float64(len(xs))
	for _, x := range xs {
		deviation = math.Hypot(deviation, x-mean)
	}
	return mean, deviation / math.Sqrt(float64(max(len(xs)-1, 1)))
}

// watchRewards warns when steps teach nothing, since the rewards do not tell samples apart or every sample is masked.
func (j *Job) watchRewards(metrics map[string]float64, targets int) {
	const patience = 10
	if share, rewarded := metrics[noSignalMetric]; !rewarded || share < 1 && targets > 0 {
		j.stepsWithoutSignal = 0
		return
	}
	j.stepsWithoutSignal++
	if j.stepsWithoutSignal == min(patience, j.plan.Steps) {
		j.options.noticef("warning: for %d steps all samples of each prompt have had the same reward or been masked, which teaches nothing; "+
			"read them in %s, and make the task easier or harder, or raise --max-tokens if they are truncated", j.stepsWithoutSignal, pageFile)
	}
}
