package family_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/tensor"
)

func TestHybridsTrainAlikeWithSavings(t *testing.T) {
	for _, name := range []string{"lora-lfm2", "lora-nemotron-h", "lora-qwen4-moe"} {
		c, dev := fixture.Cases(t)[name], fixture.OpenCPU(t)
		m, a := c.Open(t)
		losses := m.Losses(fixture.Pack(fixture.Rows), models.Pass{Adapter: a, Recompute: 2, Offload: 1, MLPTokens: 16})
		require.InEpsilon(t, c.GradNorm, fixture.Norm(fixture.Gradient(t, dev, losses, a.Vars())), 1e-4, name)
	}
}

func TestHybridsInHalfPrecision(t *testing.T) {
	for _, name := range []string{"lora-lfm2", "granite4-mamba", "lora-nemotron-h", "lora-gpt-oss", "lora-glm4-moe-lite"} {
		c := fixture.Cases(t)[name]
		m, a := c.Open(t, func(o *models.Options) { o.DType = tensor.BF16 })
		require.InEpsilonSlice(t, c.Losses, fixture.RowLosses(t, fixture.OpenCPU(t), m, models.Pass{Adapter: a}, fixture.Pack(fixture.Rows)), 1e-2, name)
	}
}

func TestGraniteReadsItsPublishedNamesForExperts(t *testing.T) {
	config, dev := fixture.Cases(t)["lora-granite4-experts"].Config, fixture.OpenCPU(t)
	published := strings.NewReplacer("experts.gate_up_proj", "input_linear.weight", "experts.down_proj", "output_linear.weight", "router.", "router.layer.")
	renamed := fixture.ModelFolder(t, config, func(w fixture.Tensors) {
		current := maps.Clone(w)
		clear(w)
		for name, values := range current {
			w[published.Replace(name)] = values
		}
	})
	losses := func(dir string) any {
		return fixture.RowLosses(t, dev, fixture.Load(t, dir), models.Pass{}, fixture.Pack(fixture.Rows))
	}
	require.Equal(t, losses(fixture.ModelFolder(t, config)), losses(renamed))
}

func TestSpellingsOfTheTimeStepLimit(t *testing.T) {
	for limit, limited := range map[string]bool{
		`null`: false, `[0, Infinity]`: false, `[0.0, {"__float__": "Infinity"}]`: false, `[0.001, Infinity]`: true, `[0, 100]`: true,
	} {
		a, err := family.Parse([]byte(`{"model_type": "nemotron_h", "vocab_size": 8, "hidden_size": 32, "num_attention_heads": 8,
			"hybrid_override_pattern": "M*", "time_step_limit": ` + limit + `}`))
		require.NoError(t, err)
		require.Equal(t, limited, len(a.GGUF.Differences) > 0, limit)
	}
}
