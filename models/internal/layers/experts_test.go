package layers_test

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

var mixture = layers.Experts{Hidden: 16, Intermediate: 8, Count: 5, PerToken: 2, Normalize: true, Activation: (*tensor.Tensor).SiLU, SharedIntermediate: 12}

// randomLayer returns e with random weights, and the modules of a decoder around it.
func randomLayer(e layers.Experts, o weights.Options) (layer layers.Layer, _ []*weights.Module) {
	var d layers.Decoder
	d.Build(layers.Layout{Root: "model", Vocabulary: 1, Hidden: 1, Blocks: 1}, layers.RMSNorm{Size: 1}.New, func(s layers.Scope) layers.Block {
		layer = e.New(s)
		return nil
	})
	d.Draw(1, 0.3, o)
	return layer, d.All
}

// mixtureOf computes mixture for one token in float64. w has each weight by its path in the layer.
func mixtureOf(w map[string][]float32, x []float64) []float64 {
	apply := func(w []float32, x []float64) (y []float64) {
		for row := range slices.Chunk(w, len(x)) {
			sum := 0.0
			for i, v := range row {
				sum += float64(v) * x[i]
			}
			y = append(y, sum)
		}
		return y
	}
	sigmoid := func(v float64) float64 { return 1 / (1 + math.Exp(-v)) }
	y := make([]float64, len(x))
	addMLP := func(weight float64, gateUp, down []float32) {
		h := apply(gateUp, x)
		gate, up := h[:len(h)/2], h[len(h)/2:]
		for i := range gate {
			gate[i] *= sigmoid(gate[i]) * up[i]
		}
		for i, v := range apply(down, gate) {
			y[i] += weight * v
		}
	}
	logits, order := apply(w["gate"], x), []int{0, 1, 2, 3, 4}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	size := mixture.Hidden * mixture.Intermediate
	for i, e := range order[:2] {
		addMLP(sigmoid(logits[e]-logits[order[1-i]]), w["experts.gate_up_proj"][2*e*size:][:2*size], w["experts.down_proj"][e*size:][:size])
	}
	addMLP(sigmoid(apply(w["shared_expert_gate"], x)[0]), slices.Concat(w["shared_expert.gate_proj"], w["shared_expert.up_proj"]), w["shared_expert.down_proj"])
	return y
}

func TestExpertsAndTheirGradientMatchALoop(t *testing.T) {
	for _, device := range []string{"cpu", "sim"} {
		dev, err := jit.Open(device)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, dev.Close()) })
		layer, modules := randomLayer(mixture, weights.Options{DType: tensor.F32})
		w := map[string][]float32{}
		for _, m := range modules {
			if m.Block == 0 {
				w[m.Path[len("model.layers.0."):]] = fixture.Values(t, dev, m.Weight.Value())
			}
		}
		for _, tokens := range []int{1, 3, 45} { // the first two have blocks of one row
			input := fixture.NamedTensor("x", []int{tokens, mixture.Hidden}, 4)
			x := tensor.FromSlice(input.Values, input.Shape...)
			y := layer(&layers.Pass{DType: tensor.F32}, x)
			grad := autograd.Grad(y.Mul(y).Sum(), x)[0]
			require.NoError(t, dev.Run(t.Context(), y, grad))

			var want, wantGrad []float64
			for token := range slices.Chunk(input.Values, mixture.Hidden) {
				moved := func(i int, by float64) []float64 {
					var x []float64
					for _, v := range token {
						x = append(x, float64(v))
					}
					x[i] += by
					return mixtureOf(w, x)
				}
				want = append(want, moved(0, 0)...)
				for i := range token {
					const step = 1e-7
					above, below, slope := moved(i, step), moved(i, -step), 0.0
					for j := range above {
						slope += (above[j]*above[j] - below[j]*below[j]) / (2 * step)
					}
					wantGrad = append(wantGrad, slope)
				}
			}
			require.InDeltaSlice(t, want, fixture.Values(t, dev, y), 1e-5, "%s, %d tokens", device, tokens)
			require.InDeltaSlice(t, wantGrad, fixture.Values(t, dev, grad), 1e-4, "%s, %d tokens", device, tokens)
		}
	}
}

func TestExpertsTrainAlikeWithSavings(t *testing.T) {
	dev, m, batch := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, fixture.ExpertsConfig)), fixture.Pack(fixture.Rows)
	a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, fixture.ExpertsAdapter))
	plain := fixture.Gradient(t, dev, m.Losses(batch, models.Pass{Adapter: a}), a.Vars())
	saving := fixture.Gradient(t, dev, m.Losses(batch, models.Pass{Adapter: a, Recompute: 2, Offload: 1, MLPTokens: 16}), a.Vars())
	require.Positive(t, fixture.Norm(plain))
	require.Less(t, fixture.Distance(plain, saving), 1e-5)
}

func TestPickedExpertsAreNotCopied(t *testing.T) {
	dev, err := jit.Open("none", jit.Options{Target: "sm_90"})
	require.NoError(t, err)
	defer func() { require.NoError(t, dev.Close()) }()
	e := layers.Experts{Hidden: 2048, Intermediate: 768, Count: 128, PerToken: 8, Activation: (*tensor.Tensor).SiLU}
	matrix := e.Hidden * e.Intermediate * tensor.BF16.Bytes() // the smaller of an expert's two
	published := map[string]string{
		"fp8": `{"quant_method": "fp8"}`, "mxfp4": `{"quant_method": "mxfp4"}`, "nvfp4": `{"quant_algo": "NVFP4"}`, "gptq": `{"quant_method": "gptq"}`,
	}
	for _, c := range []struct {
		quant         string
		tokens, limit int
	}{
		{"none", 1, matrix}, {"nf4", 1, matrix}, {"int4", 1, matrix}, {"int8", 1, matrix}, {"fp8", 1, matrix},
		{"mxfp4", 1, matrix}, {"nvfp4", 1, matrix}, {"gptq", 1, matrix},
		{"mxfp4", 512, e.Count * matrix / 2}, {"nvfp4", 512, e.Count * matrix / 2},
		{"none", 512, e.Count * matrix / 2},
		{"nf4", 512, e.Count * matrix / 2},
		{"fp8", 4096, e.Count * matrix * 4},
		{"nf4", 4096, e.Count * matrix * 4}, // gate_up_proj, dequantised once, is half of that; a copy for each block would be 1.5 times it
	} {
		o := weights.Options{DType: tensor.BF16, Quant: c.quant}
		if config := published[c.quant]; config != "" {
			o.Quant = weights.NoQuant
			o.Declared, err = weights.ParseQuantization([]byte(config))
			require.NoError(t, err)
		}
		layer, _ := randomLayer(e, o)
		x := tensor.Placeholder(tensor.BF16, c.tokens, e.Hidden)
		program, err := dev.Compile([]*tensor.Tensor{x}, layer(&layers.Pass{DType: tensor.BF16}, x))
		require.NoError(t, err)
		require.Less(t, program.Memory().Workspace, c.limit, c)
	}
}
