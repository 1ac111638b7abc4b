package layers_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/weights"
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

// In each MLP, an input of some matrices is larger than in the plain model, whose results are the same.
func TestInt8KeepsItsPrecisionBesideMassiveActivations(t *testing.T) {
	t.Parallel()
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	enlarge := func(factor float32, source string, readers ...string) func(fixture.Tensors) {
		return func(ts fixture.Tensors) {
			for name, w := range ts {
				in := func(part string) bool { return strings.Contains(name, part) }
				switch {
				case in(source):
					for i := range len(w.Values) / w.Shape[0] {
						w.Values[i] *= factor
					}
				case slices.ContainsFunc(readers, in):
					for i := 0; i < len(w.Values); i += w.Shape[1] {
						w.Values[i] /= factor
					}
				}
			}
		}
	}
	withoutAttention := func(ts fixture.Tensors) { // whose errors would hide the MLP's
		for name, w := range ts {
			if strings.Contains(name, "o_proj") {
				clear(w.Values)
			}
		}
	}
	for _, quant := range []string{"none", "int8"} {
		miss := func(edits ...func(fixture.Tensors)) float64 {
			dir := fixture.ModelFolder(t, fixture.Object{"hidden_size": 64, "intermediate_size": 256}, append(edits, withoutAttention)...)
			hidden := func(edits ...func(*models.Options)) []float32 {
				m := fixture.Load(t, dir, append(edits, fixture.Quant(quant))...)
				return fixture.Values(t, dev, m.Forward(batch, models.Pass{}).Hidden())
			}
			return fixture.Distance(hidden(inInt8), hidden())
		}
		assert.Less(t, miss(enlarge(64, "up_proj", "down_proj")), 1.3*miss(), "a long row, %s", quant)
		assert.Less(t, miss(enlarge(32, "post_attention_layernorm", "gate_proj", "up_proj")), 1.3*miss(), "a large scale, %s", quant)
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

// Every family runs in int8 with DoRA, in training and in generation, and exports the exact base.
// Some of these random models amplify any rounding many times, so other roundings are the yardsticks.
func TestInt8InEveryFamily(t *testing.T) {
	t.Parallel()
	const dora = `{"r": 2, "lora_alpha": 1, "use_dora": true, "lora_dropout": 0.1, "target_modules": "all-linear"}`
	cases, configs := fixture.Cases(t), map[string]fixture.Object{}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		config := fixture.Config(cases[name].Config)
		configs[config["model_type"].(string)] = config
	}
	for family, config := range configs {
		t.Run(family, func(t *testing.T) {
			if os.Getenv("HEDDLE_SLOW") == "" && family != "llama" {
				t.Skip("it compiles several programs for each family; set HEDDLE_SLOW=1")
			}
			t.Parallel()
			dev, dir := fixture.OpenCPU(t), fixture.ModelFolder(t, config)
			type tuned struct {
				*models.Model
				adapter *models.Adapter
			}
			open := func(edits ...func(*models.Options)) tuned {
				m := fixture.Load(t, dir, edits...)
				return tuned{m, fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, dora))}
			}
			forward := func(m tuned) *tensor.Tensor {
				return m.Losses(fixture.Pack(fixture.Rows), models.Pass{Adapter: m.adapter, DropoutKey: tensor.Full(tensor.I32, 7)})
			}
			losses := func(m tuned) []float32 { return fixture.Values(t, dev, forward(m)) }
			gradient := func(m tuned) []float32 { return fixture.Gradient(t, dev, forward(m), m.adapter.Vars()) }
			merged := func(m tuned) []byte {
				out, _ := fixture.Export(t, dev, m.Model, models.ExportOptions{Adapter: m.adapter, Format: "merged"})
				raw, err := os.ReadFile(filepath.Join(out, weights.SafetensorsName))
				require.NoError(t, err)
				return raw
			}
			exact, rounded := open(), open(inInt8)

			want := losses(exact)
			miss := fixture.Distance(losses(rounded), want)
			assert.Positive(t, miss)
			assert.Less(t, miss, fixture.Distance(losses(open(fixture.Quant("nf4"))), want)/2)
			want = gradient(exact)
			inBF16 := open(func(o *models.Options) { o.DType = tensor.BF16 })
			assert.Less(t, fixture.Distance(gradient(rounded), want), max(0.1*fixture.Norm(want), 4*fixture.Distance(gradient(inBF16), want)))
			assert.True(t, bytes.Equal(merged(exact), merged(rounded)), "the merged weights differ")

			o, prompt, logProb := rounded.DefaultGenerateOptions(), fixture.Rows[0].IDs, 0.0
			o.Adapter, o.Temperature, o.MaxTokens, o.MinTokens, o.LogProbs = rounded.adapter, 0, 2, 2, true
			row := dataset.Row{IDs: slices.Clone(prompt), Targets: make([]bool, len(prompt))}
			for token, err := range rounded.Generate(t.Context(), dev, prompt, o) {
				require.NoError(t, err)
				row.IDs, row.Targets, logProb = append(row.IDs, token.ID), append(row.Targets, true), logProb+float64(token.LogProb)
			}
			loss := fixture.RowLosses(t, dev, rounded.Model, models.Pass{Adapter: rounded.adapter}, fixture.Pack([]dataset.Row{row}))
			assert.InDelta(t, loss[0], -logProb, 1e-3) // the logits set the error, and a sure model's loss is near 0
		})
	}
}
