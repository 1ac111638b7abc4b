package weights_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

func TestExpertsLoadAlikeFromEitherLayout(t *testing.T) {
	dev, unstacked := fixture.OpenCPU(t), fixture.ModelFolder(t, fixture.ExpertsConfig, fixture.Unstack)
	for _, leaf := range []string{"experts.gate_up_proj", "experts.down_proj"} {
		m := fixture.Module(fixture.Load(t, unstacked), leaf)
		want := fixture.NamedTensor(m.Path, m.Shape, 1).Values
		require.Equal(t, want, fixture.Values(t, dev, m.Weight.Floats()))
		require.Equal(t, want, fixture.Values(t, dev, fixture.Module(fixture.Load(t, fixture.ModelFolder(t, fixture.ExpertsConfig)), leaf).Weight.Floats()))
	}
}

func TestExpertsStayPackedAndRoutersDoNot(t *testing.T) {
	dev, dir := fixture.OpenCPU(t), fixture.ModelFolder(t, fixture.ExpertsConfig, fixture.Unstack)
	for quant, tolerance := range map[string]float64{"int8": 0.01, "int4": 0.1, "nf4": 0.15} {
		m := fixture.Load(t, dir, fixture.Quant(quant))
		experts := fixture.Module(m, "experts.gate_up_proj")
		require.True(t, experts.Weight.Packed())
		require.False(t, fixture.Module(m, "mlp.gate").Weight.Packed())
		want := fixture.NamedTensor(experts.Path, experts.Shape, 1).Values
		require.Less(t, fixture.Distance(want, fixture.Values(t, dev, experts.Weight.Floats()))/fixture.Norm(want), tolerance, quant)
	}
}

func TestBadExpertsAreRefusedByName(t *testing.T) {
	const layer = "model.layers.1.mlp.experts.2.up_proj"
	config := maps.Clone(fixture.ExpertsConfig)
	config["quantization_config"] = fixture.Object{"quant_method": "gptq"}
	for want, edit := range map[string]func(fixture.Tensors){
		layer + `.weight" is missing`:          func(ts fixture.Tensors) { delete(ts, layer+".weight") },
		layer + `.weight" has the shape`:       func(ts fixture.Tensors) { ts[layer+".weight"] = fixture.NamedTensor("", []int{64, 32}, 1) },
		"gate_proj.qweight\" is BF16, not I32": func(ts fixture.Tensors) { ts["model.layers.1.mlp.experts.0.gate_proj.qweight"] = ts[layer+".weight"] },
	} {
		_, err := models.Load(t.Context(), fixture.ModelFolder(t, config, fixture.Unstack, edit), fixture.Options())
		require.ErrorContains(t, err, want)
	}
}

func TestActiveParametersLeaveOutIdleExperts(t *testing.T) {
	c := fixture.Load(t, fixture.ModelFolder(t, fixture.ExpertsConfig)).Config()
	require.EqualValues(t, 3*32*64, c.Parameters-c.ActiveParameters) // one expert of one block
}
