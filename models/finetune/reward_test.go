package finetune

import (
	"context"
	"encoding/json"
	"math"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/score"
)

func TestNoStepTrainsOnShiftedRewards(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("its reward program is a shell script")
	}
	// It answers the step's six samples, and then prints one more reward.
	program, err := score.Open(`cmd:sh -c 'for i in 1 2 3 4 5 6; do read -r line; echo "{\"reward\": $i}"; done; echo "{\"reward\": 0}"'`, score.Options{})
	require.NoError(t, err)
	defer program.Close()
	tr := newGRPOTrial(func(g *GRPO) { g.Beta, g.Rewards = 0, []score.Scorer{program} })
	tr.Steps = 1
	var before []float32
	tr.adjust = func(j *Job) {
		require.NoError(t, j.dev.Run(t.Context(), values(j.params.weights)...))
		before = flatten(t, j.params.weights)
	}
	r, err := tr.attempt(t.Context(), t)
	require.ErrorContains(t, err, "more rewards than")
	require.Empty(t, r.steps)
	require.Equal(t, before, r.weights(t))
}

func TestRewardsThatDoNotApply(t *testing.T) {
	ifAtLeast := func(n int) score.Scorer {
		return score.Func(func(ctx context.Context, s score.Sample) (float64, error) {
			if len(s.Completion) < n {
				return 0, score.ErrNotApplicable
			}
			return byLength(ctx, s)
		})
	}
	g := DefaultGRPO(ifAtLeast(1), ifAtLeast(2), ifAtLeast(9))
	g.Generations, g.RewardWeights = 3, []float64{1, 0.5, 1}
	var episodes []*Episode
	for _, text := range []string{"a", "", "ab", "", "abcd", "", "", "", ""} {
		e := &Episode{last: score.Sample{Completion: text}}
		require.NoError(t, g.reward(t.Context(), e))
		episodes = append(episodes, e)
	}

	// The rewards are 1 and 3 for the first prompt, 6 for the second, and none for the third.
	for scale, deviation := range map[string]float64{"group": math.Sqrt2, "batch": math.Sqrt(19.0 / 3)} {
		g.ScaleRewards = scale
		advantages, constant := g.advantages(rewardsOf(episodes))
		step := 1 / (deviation + 1e-4)
		require.InDeltaSlice(t, []float64{-step, 0, step, 0, 0, 0, 0, 0, 0}, advantages, 1e-12)
		require.Equal(t, 2, constant)
	}

	b := &Batch{reports: map[string]float64{}}
	b.reportEpisodes(episodes, g.Sampling)
	require.InDeltaMapValues(t, map[string]float64{
		"reward": 10.0 / 3, "reward_std": math.Sqrt(19.0 / 3), "reward_1": 7.0 / 3, "reward_2": 3, "completion_tokens": 0, "truncated": 0,
	}, b.reports, 1e-12)

	line := sampleLine{Reward: loggedScore(math.NaN()), Scores: []loggedScore{0.5, loggedScore(math.NaN())}}
	text, err := json.Marshal(line)
	require.NoError(t, err)
	require.Contains(t, string(text), `"reward":null,"scores":[0.5,null]`)
	require.Contains(t, string(samplesPage([]sampleLine{line})), "Reward none, from the scores [0.5 none]")
}
