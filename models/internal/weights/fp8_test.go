package weights_test

import (
	"maps"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/atomicfile"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func e4m3(code byte) float64 {
	exponent, mantissa := int(code>>3&15), float64(code&7)/8
	x := math.Ldexp(1+mantissa, exponent-7)
	switch {
	case exponent == 0:
		x = math.Ldexp(mantissa, -6)
	case code&0x7f == 0x7f:
		x = math.NaN()
	}
	return x * (1 - 2*float64(code>>7))
}

// fp8Config has blocks that divide no matrix.
func fp8Config() fixture.Object {
	config := fixture.Config(fixture.ExpertsConfig)
	config["moe_intermediate_size"] = 21
	config["quantization_config"] = fixture.Object{"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": []int{12, 20}}
	return config
}

// fp8Folder writes a checkpoint whose projections hold every code, and returns their values.
func fp8Folder(t *testing.T, tensors fixture.Tensors) (dir string, values map[string][]float64) {
	t.Helper()
	values = map[string][]float64{}
	var sources []safetensors.Source
	add := func(name string, dtype safetensors.DType, shape []int, raw []byte) {
		sources = append(sources, safetensors.Source{Info: safetensors.Info{Name: name, DType: dtype, Shape: shape}, WriteData: atomicfile.Bytes(raw)})
	}
	addFloats := func(name string, x fixture.Tensor) {
		raw := make([]byte, 4*len(x.Values))
		for i, v := range x.Values {
			ir.F32.Encode(raw[4*i:], float64(v))
		}
		add(name, "F32", x.Shape, raw)
	}
	for name, x := range tensors {
		if !strings.Contains(name, "_proj") {
			addFloats(name, x)
			continue
		}
		n := len(x.Shape) - 2
		out, in := x.Shape[n], x.Shape[n+1]
		down, across := (out+11)/12, (in+19)/20
		scales, codes := fixture.NamedTensor(name, append(x.Shape[:n:n], down, across), 1), make([]byte, len(x.Values))
		for i := range codes {
			codes[i] = byte(i + len(name))
			scale := scales.Values[(i/in/out*down+i/in%out/12)*across+i%in/20]
			values[name] = append(values[name], e4m3(codes[i])*float64(scale))
		}
		add(name, "F8_E4M3", x.Shape, codes)
		addFloats(name+"_scale_inv", scales)
	}
	return fixture.Folder(t, weights.JSONFile(weights.ConfigName, fp8Config()), weights.TensorFile(weights.SafetensorsName, nil, sources)), values
}

func TestFP8IsExactAndStaysPacked(t *testing.T) {
	dev, stacked := fixture.OpenCPU(t), fixture.WeightsFor(t, fp8Config())
	unstacked := maps.Clone(stacked)
	fixture.Unstack(unstacked)
	for _, tensors := range []fixture.Tensors{stacked, unstacked} {
		dir, values := fp8Folder(t, tensors)
		model := fixture.Load(t, dir)
		for _, leaf := range []string{"1.self_attn.k_proj", "experts.gate_up_proj", "experts.down_proj"} {
			m := fixture.Module(model, leaf)
			want := values[m.WeightName()]
			if m.Unstacked {
				for _, path := range m.PartPaths() {
					want = append(want, values[path+".weight"]...)
				}
			}
			require.True(t, m.Weight.Packed())
			require.InDeltaSlice(t, want, fixture.Values(t, dev, m.Weight.Floats()), 0, leaf) // which takes NaNs for equal
		}
	}
}

func TestRandomWeightsFollowAnFP8Config(t *testing.T) {
	m := fixture.Load(t, pretrained.RandomPrefix+fixture.Folder(t, weights.JSONFile(weights.ConfigName, fp8Config())))
	w := fixture.Module(m, "experts.gate_up_proj").Weight
	require.True(t, w.Packed())
	values := fixture.Values(t, fixture.OpenCPU(t), w.Floats())
	require.InEpsilon(t, 0.02, fixture.Norm(values)/math.Sqrt(float64(len(values))), 0.1)
}

func TestOtherFP8IsRefusedByName(t *testing.T) {
	for key, value := range map[string]string{"fmt": `"e5m2"`, "expert_dtype": `"fp4"`, "weight_block_size": "[0, 1]"} {
		_, err := weights.ParseQuantization([]byte(`{"quant_method": "fp8", "` + key + `": ` + value + "}"))
		require.ErrorContains(t, err, key)
	}
}
