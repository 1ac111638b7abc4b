package layers_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/tensor"
)

func inInt8(o *models.Options) { o.MatMul = "int8" }

// Rounding to 8 bits moves each matmul by about 1%, and a wrong scale or rotation by far more.
func TestInt8IsNearTheExactResult(t *testing.T) {
	t.Parallel()
	sizes := fixture.Object{"hidden_size": 64, "intermediate_size": 96}
	experts := fixture.Object{"model_type": "qwen3_moe", "hidden_size": 64, "moe_intermediate_size": 32, "num_experts": 4, "num_experts_per_tok": 4}
	for name, c := range map[string]struct {
		config    fixture.Object
		quant     string
		recompute int
		device    string
	}{
		"dense":      {sizes, "none", 0, "cpu"},
		"recomputed": {sizes, "none", 2, "cpu"},
		"nf4":        {sizes, "nf4", 0, "cpu"},
		"experts":    {experts, "none", 0, "cpu"},
		"simulated":  {experts, "nf4", 1, "sim"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, batch := fixture.ModelFolder(t, c.config), fixture.Pack(fixture.Rows)
			run := func(device string, edits ...func(*models.Options)) (losses, gradient []float32) {
				dev, err := jit.Open(device)
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, dev.Close()) })
				m := fixture.Load(t, dir, append(edits, fixture.Quant(c.quant))...)
				a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"r": 4, "lora_alpha": 1, "target_modules": ["q_proj", "v_proj", "o_proj"]}`))
				all := m.Losses(batch, models.Pass{Adapter: a, Recompute: c.recompute})
				gradient = fixture.Gradient(t, dev, all, a.Vars())
				return fixture.Values(t, dev, all), gradient
			}
			losses, gradient := run(c.device, inInt8)
			wantLosses, wantGradient := run("cpu")
			assert.NotEqual(t, wantLosses, losses)
			assert.Less(t, fixture.Distance(losses, wantLosses), 0.01*fixture.Norm(wantLosses))
			assert.Less(t, fixture.Distance(gradient, wantGradient), 0.1*fixture.Norm(wantGradient))
		})
	}
}

// A block that is recomputed draws its masks again, and any other keeps them as bits.
func TestKeptDropoutMasksAreTheDrawnOnes(t *testing.T) {
	t.Parallel()
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"hidden_size": 64}))
	a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"r": 4, "lora_dropout": 0.3, "target_modules": ["q_proj", "up_proj"]}`))
	gradient := func(p models.Pass) []float32 {
		p.Adapter = a
		return fixture.Gradient(t, dev, m.Losses(fixture.Pack(fixture.Rows), p), a.Vars())
	}
	key := tensor.Full(tensor.I32, 7)
	kept, drawn := gradient(models.Pass{DropoutKey: key}), gradient(models.Pass{DropoutKey: key, Recompute: 2})
	assert.Less(t, fixture.Distance(kept, drawn), 1e-5*fixture.Norm(drawn))
	assert.Greater(t, fixture.Distance(kept, gradient(models.Pass{})), 0.1*fixture.Norm(drawn))
}
