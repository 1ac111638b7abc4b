package finetune

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/internal/fixture"
)

func TestRouterLossDoesNotDependOnTheMemoryPlan(t *testing.T) {
	tr := newTrial()
	tr.model, tr.lora.Modules, tr.RouterLoss = "random:"+fixture.ModelFolder(t, fixture.ExpertsConfig), []string{"v_proj"}, 30
	r, err := tr.plan(t)
	require.NoError(t, err)
	loss, grad := r.gradient(t)

	tr.Recompute = "on"
	split, err := tr.plan(t)
	require.NoError(t, err)
	split.plan.PassTokens = 1 // a micro-batch for each row
	splitLoss, splitGrad := split.gradient(t)
	require.InEpsilon(t, loss, splitLoss, 1e-6)
	requireNear(t, grad, splitGrad, 1e-5)

	tr.RouterLoss = 0
	plain, err := tr.plan(t)
	require.NoError(t, err)
	plainLoss, plainGrad := plain.gradient(t)
	require.InDelta(t, 2, (loss-plainLoss)/30, 0.1, "near balance, the loss is the number of experts for each token")
	require.NotEqual(t, plainGrad, grad)
}

func TestRouterLossNeedsRouters(t *testing.T) {
	tr := newTrial()
	tr.RouterLoss = 1
	_, err := tr.plan(t)
	require.ErrorContains(t, err, "--router-loss needs a mixture of experts")
}
