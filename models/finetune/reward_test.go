package finetune

import (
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
	r, err := tr.attempt(t.Context(), t)
	require.ErrorContains(t, err, "more rewards than")
	require.Empty(t, r.steps)
}
