package family_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

func TestRouterLoadAgainstTransformers(t *testing.T) {
	c, dev := fixture.Cases(t)["lora-experts"], fixture.OpenCPU(t)
	m, a := c.Open(t)
	out := m.Forward(fixture.Pack(fixture.Rows), models.Pass{Adapter: a, RouterLoad: true, Recompute: 1, MLPTokens: 24})
	choices, probabilities := out.RouterLoad()
	const experts, tokens = 4, 2 * (9 + 23) // of both blocks
	loss := choices.Mul(probabilities).Sum().MulConst(float64(experts) / (tokens * tokens))
	grad := fixture.Gradient(t, dev, loss, a.Vars())
	got := []float64{float64(fixture.Values(t, dev, loss)[0]), fixture.Norm(grad)}
	require.InEpsilonSlice(t, c.RouterLoss, got, 1e-4)
}
