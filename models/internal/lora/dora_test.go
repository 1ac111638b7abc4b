package lora_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/tensor"
)

// The case lora-dora compares losses, gradients, generation and merging with PEFT.

func TestNewDoRAChangesNothing(t *testing.T) {
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	zeroRow := func(ts fixture.Tensors) { clear(ts["model.layers.0.mlp.up_proj.weight"].Values[:64]) }
	for _, quant := range []string{"none", "nf4"} {
		m, o := fixture.Load(t, fixture.ModelFolder(t, nil, zeroRow), fixture.Quant(quant)), models.DefaultAdapterOptions()
		o.DoRA, o.Modules = true, []string{"up_proj", "embed_tokens", "lm_head"}
		a, err := m.NewAdapter(o)
		require.NoError(t, err)
		require.Len(t, a.Vars(), 3*4)
		require.InEpsilonSlice(t, fixture.RowLosses(t, dev, m, models.Pass{}, batch), fixture.RowLosses(t, dev, m, models.Pass{Adapter: a}, batch), 1e-6, quant)
	}
}

// PEFT computes W·x + (gain-1)·W·dropped + gain·scale·B·A·dropped.
func TestDoRAWithDropout(t *testing.T) {
	const width, rank, scale = 64, 2, 3.0
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, nil))
	config := `{"r": 2, "lora_alpha": 6, "lora_dropout": 0.5, "use_dora": true, "target_modules": ["lm_head"]}`
	adapter, head := (*lora.Adapter)(fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, config))), fixture.Arch(m).Head
	pass := &layers.Pass{DType: tensor.F32, Adapter: adapter, DropoutKeys: tensor.FromSlice([]int32{7})}
	read := func(x *tensor.Tensor) []float32 { return fixture.Values(t, dev, x) }
	input, pair := tensor.FromSlice(read(tensor.Normal(tensor.Scalar(int32(1)), width)), 1, width), adapter.Pair(head)
	x, dropped := read(input), read(input.Dropout(0.5, pass.DropoutKeys.Mix(tensor.Scalar(int32(head.Index)))))
	w, a, b, magnitude := read(head.Weight.Value()), read(pair.A.Value()), read(pair.B.Value()), read(pair.Magnitude.Value())

	for out, got := range read(layers.Linear{Module: head}.Forward(pass, input)) {
		var base, droppedBase, lowRank, squares float64
		for in := range width {
			weight, delta := float64(w[out*width+in]), 0.0
			for r := range rank {
				delta += scale * float64(b[out*rank+r]) * float64(a[r*width+in])
			}
			base, droppedBase = base+weight*float64(x[in]), droppedBase+weight*float64(dropped[in])
			lowRank, squares = lowRank+delta*float64(dropped[in]), squares+(weight+delta)*(weight+delta)
		}
		gain := float64(magnitude[out]) / math.Sqrt(squares)
		require.InDelta(t, base+(gain-1)*droppedBase+gain*lowRank, got, 1e-5)
	}

	// The fused loss takes another path to the same logits.
	decoder := fixture.Arch(m)
	left, right := decoder.HeadOperands(pass, decoder.FinalNorm(pass, input))
	require.InDeltaSlice(t, read(decoder.Logits(pass, input)), read(left.MatMul(right.T())), 1e-5)
}

func TestDoRALeavesExpertsOut(t *testing.T) {
	m, o := fixture.Load(t, fixture.ModelFolder(t, fixture.Cases(t)["lora-experts"].Config)), models.DefaultAdapterOptions()
	o.DoRA = true
	a, err := m.NewAdapter(o)
	require.NoError(t, err)
	require.Equal(t, []string{"q_proj", "k_proj", "v_proj", "o_proj"}, a.Options().Modules)
	err = m.Export(t.Context(), fixture.OpenCPU(t), t.TempDir(), models.ExportOptions{Format: "gguf-lora", Type: "F32", Adapter: a})
	require.ErrorContains(t, err, "DoRA")

	o.Modules = []string{"down_proj"}
	_, err = m.NewAdapter(o)
	require.ErrorContains(t, err, "PEFT cannot load DoRA on model.layers.0.mlp.experts.down_proj")
}
