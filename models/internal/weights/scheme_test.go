package weights_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

func e2m1(code byte) float64 {
	exponent, mantissa := int(code>>1&3), float64(code&1)/2
	if exponent > 0 {
		mantissa = math.Ldexp(1+mantissa, exponent-1)
	}
	return mantissa * (1 - 2*float64(code>>3))
}

// A scaledLayer says how a quantiser stores a layer. Its names follow ".weight".
type scaledLayer struct {
	bits                  int
	codeType, scaleType   safetensors.DType
	block                 [2]int
	codes, scales, factor string
	zeros                 safetensors.DType // or ""
	shuffled              bool
}

// packBits packs each row of codes into bytes, and pads it to a multiple of unit bytes.
func packBits(codes []byte, width, bits, unit int) (packed []byte, pitch int) {
	pitch = ceilDiv(width*bits, 8*unit) * unit
	packed = make([]byte, len(codes)/width*pitch)
	for i, code := range codes {
		packed[i/width*pitch+i%width*bits/8] |= code << (i % width * bits % 8)
	}
	return packed, pitch
}

func (l scaledLayer) write(ts rawTensors, r *rand.Rand, path string, out, in int) []float32 {
	name, down, across := path+".weight", ceilDiv(out, l.block[0]), ceilDiv(in, l.block[1])
	code := func() byte { return byte(r.IntN(1<<l.bits)) &^ byte(l.bits/8) } // an even E4M3 is no NaN
	codes, zeros, midpoint := draw(out*in, code), draw(down*across, code), 1<<(l.bits-1)
	scaleCodes := draw(down*across, func() byte { return byte(r.IntN(4)) })
	scales := make([]float32, down*across)
	for i := range scales {
		scales[i] = float32(1+r.IntN(64)) / float32(int(512)<<l.bits)
		switch l.scaleType {
		case "F8_E4M3":
			scaleCodes[i] = byte(r.IntN(60))
			scales[i] = float32(e4m3(scaleCodes[i]) / 16)
		case "U8":
			scaleCodes[i] += 119
			scales[i] = float32(math.Ldexp(1, int(scaleCodes[i])-127))
		}
	}
	if l.scaleType == "F32" {
		ts.set(name+l.scales, "F32", scales, down, across)
	} else {
		ts.set(name+l.scales, l.scaleType, scaleCodes, down, across)
	}
	if factor, ok := map[string]float32{"_scale_2": 1.0 / 16, "_global_scale": 16}[l.factor]; ok {
		ts.set(name+l.factor, "F32", factor)
	}
	groups := make([]int32, in)
	for i := range groups {
		groups[i] = int32(i / l.block[1])
	}
	if l.shuffled {
		r.Shuffle(in, func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
		ts.set(name+"_g_idx", "I32", groups, in)
	}
	w := make([]float32, out*in)
	for at, c := range codes {
		block, x := at/in/l.block[0]*across+int(groups[at%in]), float64(int(c)-midpoint)
		switch {
		case l.codeType == "F8_E4M3":
			x = e4m3(c)
		case l.codeType == "U8":
			x = e2m1(c)
		case l.zeros != "":
			x = float64(int(c) - int(zeros[block]))
		}
		w[at] = float32(x) * scales[block]
		if l.codeType == "I8" {
			codes[at] -= 128
		}
	}
	unit := map[bool]int{true: 4, false: 1}[l.codeType == "I32"]
	packed, pitch := packBits(codes, in, l.bits, unit)
	ts.set(name+l.codes, l.codeType, packed, out, pitch/unit)
	l.writeZeros(ts, name+"_zero_point", zeros, across)
	ts.set(path+".input_scale", "F32", float32(1))
	return w
}

func (l scaledLayer) writeZeros(ts rawTensors, name string, zeros []byte, across int) {
	switch down, perWord := len(zeros)/across, 32/l.bits; l.zeros {
	case "I32":
		words := make([]uint32, ceilDiv(down, perWord)*across)
		for i, z := range zeros {
			words[i/across/perWord*across+i%across] |= uint32(z) << (i / across % perWord * l.bits)
		}
		ts.set(name, "I32", words, len(words)/across, across)
	case "I8":
		for i := range zeros {
			zeros[i] -= 1 << (l.bits - 1)
		}
		ts.set(name, "I8", zeros, down, across)
	}
}

func compressed(format, weights string) fixture.Object {
	group := fixture.Object{"targets": []string{"Linear"}, "weights": json.RawMessage(weights)}
	return fixture.Object{"quant_method": "compressed-tensors", "format": format, "config_groups": fixture.Object{"group_0": group}, "ignore": []string{"re:.*k_proj"}}
}

func schemeCases() map[string]quantCase {
	const whole = 1 << 20
	fp8 := func(scales string, block ...int) layerWriter {
		return scaledLayer{bits: 8, codeType: "F8_E4M3", scaleType: "F32", block: [2]int(block), scales: scales}.write
	}
	int4 := scaledLayer{bits: 4, codeType: "I32", scaleType: "F32", block: [2]int{1, 16}, codes: "_packed", scales: "_scale"}
	reordered := int4
	reordered.zeros, reordered.shuffled = "I32", true
	nvfp4 := scaledLayer{bits: 4, codeType: "U8", scaleType: "F8_E4M3", block: [2]int{1, 16}, scales: "_scale", factor: "_scale_2"}
	compressedNVFP4 := nvfp4
	compressedNVFP4.codes, compressedNVFP4.factor = "_packed", "_global_scale"
	mixed := func(ts rawTensors, r *rand.Rand, path string, out, in int) []float32 {
		if strings.Contains(path, "mlp") {
			return int4.write(ts, r, path, out, in)
		}
		return fp8("_scale", 8, 12)(ts, r, path, out, in)
	}
	return map[string]quantCase{
		"nvfp4":         {fixture.Object{"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": []string{"*k_proj"}}, nvfp4.write},
		"fp8 by tensor": {fixture.Object{"quant_method": "fp8", "weight_block_size": nil, "activation_scheme": "static"}, fp8("_scale_inv", whole, whole)},
		"fp8 by channel": {
			compressed("float-quantized", `{"num_bits": 8, "type": "float", "strategy": "channel"}`), fp8("_scale", 1, whole),
		},
		"compressed nvfp4": {
			compressed("nvfp4-pack-quantized", `{"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}`), compressedNVFP4.write,
		},
		"compressed mxfp4": {
			compressed("mxfp4-pack-quantized", `{"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}`),
			scaledLayer{bits: 4, codeType: "U8", scaleType: "U8", block: [2]int{1, 32}, codes: "_packed", scales: "_scale"}.write,
		},
		"int4": {compressed("pack-quantized", `{"num_bits": 4, "type": "int", "strategy": "group", "group_size": 16}`), int4.write},
		"int4 with zero points and actorder": {
			compressed("pack-quantized", `{"num_bits": 4, "symmetric": false, "group_size": 16, "actorder": "group"}`), reordered.write,
		},
		"int8 with zero points": {
			compressed("int-quantized", `{"num_bits": 8, "type": "int", "symmetric": false, "strategy": "channel"}`),
			scaledLayer{bits: 8, codeType: "I8", scaleType: "F32", block: [2]int{1, whole}, scales: "_scale", zeros: "I8"}.write,
		},
		"mixed": {fixture.Object{"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": json.RawMessage(`{
			"a": {"targets": ["Linear"], "format": "float-quantized", "weights": {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [8, 12]}},
			"b": {"targets": ["re:.*mlp"], "format": "pack-quantized", "weights": {"num_bits": 4, "type": "int", "group_size": 16}}}`)}, mixed},
	}
}

func TestRandomWeightsFollowTheConfig(t *testing.T) {
	dev := fixture.OpenCPU(t)
	for name, bits := range map[string]float64{"nvfp4": 4.5, "compressed mxfp4": 4.25, "int4": 5, "fp8 by channel": 8.25, "mixed": 5, "awq": 5.5} {
		config := fixture.Config(fixture.Object{"quantization_config": quantCases()[name].config})
		m := fixture.Load(t, pretrained.RandomPrefix+fixture.Folder(t, weights.JSONFile(weights.ConfigName, config)))
		values := fixture.Values(t, dev, fixture.Module(m, "0.mlp.up_proj").Weight.Floats())
		require.InEpsilon(t, 0.02, fixture.Norm(values)/math.Sqrt(float64(len(values))), 0.05, name)
		var bytes int
		for _, v := range fixture.Arch(m).Vars() {
			if strings.Contains(v.Name(), "0.mlp.up_proj") {
				bytes += v.Value().Size() * v.Value().DType().Bytes()
			}
		}
		require.InDelta(t, bits, float64(8*bytes)/float64(len(values)), 0.1, name) // which allows for the table of FP4
		require.Equal(t, name == "mixed" || name == "awq", fixture.Module(m, "k_proj").Weight.Packed(), name)
		require.False(t, fixture.Module(m, "embed_tokens").Weight.Packed(), name)
	}
}

func TestModelOptSettingsInTheirOwnFile(t *testing.T) {
	config, packed, _ := quantCases()["nvfp4"].tensors(t, nil)
	delete(config, "quantization_config")
	settings := weights.TextFile("hf_quant_config.json", `{"quantization": {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]}}`)
	require.True(t, fixture.Module(fixture.Load(t, packed.folder(t, config, settings)), "up_proj").Weight.Packed())
}

func FuzzParseQuantization(f *testing.F) {
	for _, c := range quantCases() {
		text, err := json.Marshal(c.config)
		require.NoError(f, err)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		q, err := weights.ParseQuantization(text)
		if err != nil {
			return
		}
		m := &weights.Module{Path: "model.layers.0.mlp.up_proj", Shape: []int{5, 7}}
		(&weights.Modules{All: []*weights.Module{m}}).Draw(0, 1, weights.Options{DType: tensor.F32, Quant: weights.NoQuant, Declared: q})
		require.Equal(t, m.Shape, m.Weight.Floats().Shape())
	})
}
