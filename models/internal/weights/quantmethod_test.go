package weights_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// rawTensors are tensors of any dtype.
type rawTensors map[string]safetensors.Source

func (ts rawTensors) set(name string, dtype safetensors.DType, data any, shape ...int) {
	write := func(w io.Writer) error { return binary.Write(w, binary.LittleEndian, data) }
	ts[name] = safetensors.Source{Info: safetensors.Info{Name: name, DType: dtype, Shape: shape}, WriteData: write}
}

func (ts rawTensors) folder(t testing.TB, config fixture.Object, more ...weights.File) string {
	write := func(w io.Writer) error { return safetensors.Write(w, nil, slices.Collect(maps.Values(ts))) }
	return fixture.Folder(t, append(more, weights.JSONFile(weights.ConfigName, config), weights.File{Name: weights.SafetensorsName, Write: write})...)
}

func draw[T any](n int, next func() T) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = next()
	}
	return values
}

// A layerWriter adds a linear layer of random codes to ts, and returns the matrix
// that they stand for.
type layerWriter func(ts rawTensors, r *rand.Rand, path string, out, in int) []float32

func writeBitsAndBytes(kind string, block, nestedBlock int, dtype ir.DType) layerWriter {
	return func(ts rawTensors, r *rand.Rand, path string, out, in int) []float32 {
		name, n := path+".weight", out*in
		code, unit := func() uint8 { return uint8(r.Uint32()) }, func() float32 { return 2*r.Float32() - 1 }
		codes, table := draw((n+1)/2, code), draw(16, unit)
		scales := draw(ceilDiv(n, block), func() float32 { return r.Float32() / 4 })
		state := fixture.Object{"quant_type": kind, "blocksize": block, "dtype": weights.TorchDTypes[tensor.DType(dtype)], "shape": []int{out, in}}
		ts.set(name, "U8", codes, len(codes), 1)
		if len(codes)%2 == 0 && dtype == ir.BF16 {
			ts.set(name, "BF16", codes, len(codes)/2, 1) // as with bnb_4bit_quant_storage
		}
		ts.set(name+".quant_map", "F32", table, 16)
		ts.set(name+".absmax", "F32", scales, len(scales))
		if nestedBlock > 0 {
			scaleCodes, nestedTable := draw(len(scales), code), draw(256, unit)
			nested := draw(ceilDiv(len(scales), nestedBlock), func() float32 { return r.Float32() / 8 })
			for j := range scales {
				scales[j] = float32(nestedTable[scaleCodes[j]]*nested[j/nestedBlock]) + 0.15
			}
			state["nested_blocksize"], state["nested_offset"] = nestedBlock, 0.15
			ts.set(name+".absmax", "U8", scaleCodes, len(scales))
			ts.set(name+".nested_quant_map", "F32", nestedTable, 256)
			ts.set(name+".nested_absmax", "F32", nested, len(nested))
		}
		text, _ := json.Marshal(state)
		ts.set(name+".quant_state.bitsandbytes__"+kind, "U8", text, len(text))
		w := make([]float32, n)
		for i := range w {
			w[i] = float32(dtype.Round(float64(table[codes[i/2]>>(4-i%2*4)&15] * scales[i/block])))
		}
		return w
	}
}

// writeGroups writes the format "gptq", "gptq_v2" or AWQ's "gemm".
func writeGroups(format string, bits, group int, shuffled bool) layerWriter {
	return func(ts rawTensors, r *rand.Rand, path string, out, in int) []float32 {
		size := group
		if size < 0 {
			size = in
		}
		groups, perWord := ceilDiv(in, size), 32/bits
		rows, cols, groupOf := ceilDiv(in, perWord), ceilDiv(out, perWord), make([]int32, in)
		for i := range groupOf {
			groupOf[i] = int32(i / size)
		}
		if shuffled {
			r.Shuffle(in, func(i, j int) { groupOf[i], groupOf[j] = groupOf[j], groupOf[i] })
		}
		codes, zeros := draw(max(rows*out, in*cols), r.Uint32), draw(groups*cols, r.Uint32)
		scales := draw(groups*out, func() float32 { return float32(1+r.IntN(64)) / float32(int(128)<<bits) })
		field := func(word uint32, k int) int { return int(word >> (k * bits) % (1 << bits)) }
		w := make([]float32, out*in)
		for at := range w {
			o, i := at/in, at%in
			g, code, k := int(groupOf[i]), field(codes[i/perWord*out+o], i%perWord), o%perWord
			if format == "gemm" {
				k = slices.Index([]int{0, 2, 4, 6, 1, 3, 5, 7}, k)
				code = field(codes[i*cols+o/perWord], k)
			}
			w[at] = scales[g*out+o] * float32(code-field(zeros[g*cols+o/perWord], k))
		}
		for i := range zeros {
			if format == "gptq" {
				zeros[i] -= map[int]uint32{2: 0x55555555, 4: 0x11111111, 8: 0x01010101}[bits]
			}
		}
		halves := make([]byte, 2*len(scales))
		for i, s := range scales {
			ir.F16.Encode(halves[2*i:], float64(s))
		}
		ts.set(path+".scales", "F16", halves, groups, out)
		ts.set(path+".qzeros", "I32", zeros, groups, cols)
		if format == "gemm" {
			ts.set(path+".qweight", "I32", codes[:in*cols], in, cols)
			return w
		}
		ts.set(path+".qweight", "I32", codes[:rows*out], rows, out)
		ts.set(path+".g_idx", "I32", groupOf, in)
		ts.set(path+".bias", "F16", make([]uint16, out), out)
		return w
	}
}

type quantCase struct {
	config fixture.Object
	write  layerWriter
}

func quantCases() map[string]quantCase {
	bnb := fixture.Object{"quant_method": "bitsandbytes", "load_in_4bit": true}
	gptq := func(format string, bits, group int, shuffled bool) quantCase {
		config := fixture.Object{"quant_method": "gptq", "checkpoint_format": format, "bits": bits, "group_size": group}
		return quantCase{config, writeGroups(format, bits, group, shuffled)}
	}
	cases := map[string]quantCase{
		"nf4 double":       {bnb, writeBitsAndBytes("nf4", 64, 4, ir.BF16)},
		"fp4":              {bnb, writeBitsAndBytes("fp4", 32, 0, ir.F16)},
		"fp4 in one block": {fixture.Object{"load_in_4bit": true}, writeBitsAndBytes("fp4", 4096, 256, ir.F32)},
		"gptq 2":           gptq("gptq", 2, 16, false),
		"gptq 4 desc_act":  gptq("gptq", 4, 16, true),
		"gptq 8 by rows":   gptq("gptq", 8, -1, false),
		"gptq_v2 4":        gptq("gptq_v2", 4, 16, false),
		"awq":              {fixture.Object{"quant_method": "awq", "version": "GEMM", "group_size": 16}, writeGroups("gemm", 4, 16, false)},
	}
	maps.Copy(cases, schemeCases())
	return cases
}

// tensors returns a checkpoint whose linear layers, but for k_proj, are quantised,
// and the same model in floats.
func (c quantCase) tensors(t testing.TB, changes fixture.Object) (config fixture.Object, packed, floats rawTensors) {
	config, packed, floats = fixture.Config(changes), rawTensors{}, rawTensors{}
	tensors, r := fixture.WeightsFor(t, config), rand.New(rand.NewPCG(1, 2))
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		w, mod := tensors[name], weights.Module{Path: name[:len(name)-len(".weight")]}
		if len(w.Shape) == 2 && mod.Leaf() != "embed_tokens" && mod.Leaf() != "k_proj" {
			w.Values = c.write(packed, r, mod.Path, w.Shape[0], w.Shape[1])
		} else {
			packed.set(name, "F32", w.Values, w.Shape...)
		}
		floats.set(name, "F32", w.Values, w.Shape...)
	}
	config["quantization_config"] = c.config
	return config, packed, floats
}

const pairsEverywhere = `{"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "down_proj", "lm_head"]}`

func TestQuantisedCheckpointsComputeAsTheirFloats(t *testing.T) {
	for name, c := range quantCases() {
		t.Run(name, func(t *testing.T) {
			dev, b := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
			config, packed, floats := c.tensors(t, fixture.Ragged)
			m, want := fixture.Load(t, packed.folder(t, config), fixture.Quant("int2")), fixture.Load(t, floats.folder(t, fixture.Config(fixture.Ragged)))
			require.Equal(t, weights.NoQuant, m.Origin().Quant)
			require.Equal(t, tensor.I32, fixture.Module(m, "layers.0.mlp.up_proj").Weight.Value().DType())
			for i, w := range fixture.Arch(m).Tensors() {
				require.Equal(t, fixture.Values(t, dev, want.Vars()[i].Value()), fixture.Values(t, dev, (*w.Weight).Floats()), w.Name)
			}
			dir := fixture.AdapterFolder(t, m, pairsEverywhere)
			gradientOf := func(m *models.Model) []float32 {
				a := fixture.LoadAdapter(t, m, dir)
				return fixture.Gradient(t, dev, m.Losses(b, models.Pass{Adapter: a}), a.Vars())
			}
			g := gradientOf(want)
			require.InDeltaSlice(t, g, gradientOf(m), 1e-6*fixture.Norm(g))

			exported, _ := fixture.Export(t, dev, m, models.ExportOptions{Format: "merged", DType: tensor.F32})
			merged := fixture.Load(t, exported)
			require.Nil(t, fixture.Arch(merged).Quantization)
			require.Equal(t, fixture.RowLosses(t, dev, want, models.Pass{}, b), fixture.RowLosses(t, dev, merged, models.Pass{}, b))
		})
	}
}

func TestGPTQSettingsInTheirOwnFile(t *testing.T) {
	dev := fixture.OpenCPU(t)
	config, packed, floats := quantCases()["gptq 2"].tensors(t, fixture.Ragged)
	delete(config, "quantization_config")
	m := fixture.Load(t, packed.folder(t, config, weights.JSONFile("quantize_config.json", fixture.Object{"bits": 2, "group_size": 16})))
	require.Equal(t, fixture.Values(t, dev, fixture.Arch(fixture.Load(t, floats.folder(t, config))).Head.Weight.Value()), fixture.Values(t, dev, fixture.Arch(m).Head.Weight.Floats()))

	_, err := models.Load(t.Context(), packed.folder(t, config), fixture.Options())
	require.ErrorContains(t, err, "quantize_config.json")
}

func TestBadQuantisedCheckpointsAreRefusedByName(t *testing.T) {
	const up = "model.layers.0.mlp.up_proj"
	state := func(text string) func(rawTensors) {
		return func(ts rawTensors) { ts.set(up+".weight.quant_state.bitsandbytes__fp4", "U8", []byte(text), len(text)) }
	}
	for _, c := range []struct {
		format, want string
		settings     fixture.Object
		edit         func(rawTensors)
	}{
		{"fp4", "load_in_8bit", fixture.Object{"load_in_8bit": true}, nil},
		{"fp4", "blocksize 0", nil, state(`{"shape": [35, 21], "blocksize": 0}`)},
		{"fp4", "[21 35]", nil, state(`{"shape": [21, 35], "blocksize": 32}`)},
		{"fp4", `"int8"`, nil, state(`{"shape": [35, 21], "blocksize": 32, "dtype": "int8"}`)},
		{"fp4", `absmax" is missing`, nil, func(ts rawTensors) { delete(ts, up+".weight.absmax") }},
		{"fp4", "has 3 bytes", nil, func(ts rawTensors) { ts.set(up+".weight", "U8", make([]byte, 3), 3, 1) }},
		{"gptq 2", "bits is 3", fixture.Object{"bits": 3}, nil},
		{"gptq 2", "group_size is 0", fixture.Object{"group_size": 0}, nil},
		{"gptq 2", "marlin", fixture.Object{"checkpoint_format": "marlin"}, nil},
		{"gptq 2", "qweight", fixture.Object{"bits": 4}, nil},
		{"gptq 2", "group 2 of 2", nil, func(ts rawTensors) { ts.set(up+".g_idx", "I32", slices.Repeat([]int32{2}, 21), 21) }},
		{"gptq 2", "is not zero", nil, func(ts rawTensors) { ts.set(up+".bias", "F32", slices.Repeat([]float32{1}, 35), 35) }},
		{"nvfp4", `weight_scale_2" is missing`, nil, func(ts rawTensors) { delete(ts, up+".weight_scale_2") }},
		{"nvfp4", "pre_quant_scale", nil, func(ts rawTensors) { ts.set(up+".pre_quant_scale", "F32", make([]float32, 21), 21) }},
		{"nvfp4", "W4A16_AWQ", fixture.Object{"quant_algo": "W4A16_AWQ"}, nil},
		{"nvfp4", "needs [32 1]", fixture.Object{"group_size": 32}, nil},
		{"int4", "marlin-24", fixture.Object{"format": "marlin-24"}, nil},
		{"int4", "sparse-24-bitmask", fixture.Object{"sparsity_config": fixture.Object{"format": "sparse-24-bitmask"}}, nil},
		{"int4", "rotates activations", fixture.Object{"transform_config": json.RawMessage(`{"config_groups": {"u": {"apply": [{"location": "input"}]}}}`)}, nil},
		{"awq", "gemv", fixture.Object{"version": "gemv"}, nil},
		{"awq", "zero_point", fixture.Object{"zero_point": false}, nil},
	} {
		format := quantCases()[c.format]
		maps.Copy(format.config, c.settings)
		config, packed, _ := format.tensors(t, fixture.Ragged)
		if c.edit != nil {
			c.edit(packed)
		}
		_, err := models.Load(t.Context(), packed.folder(t, config), fixture.Options())
		require.ErrorContains(t, err, c.want, fmt.Sprint(c.format, c.settings))
	}
}

func TestQuantisedExpertsAreStackedInTheirFormat(t *testing.T) {
	dev := fixture.OpenCPU(t)
	for _, name := range []string{"gptq 4 desc_act", "awq", "nvfp4", "int4 with zero points and actorder", "fp8 by tensor"} {
		c, config := quantCases()[name], fixture.Config(fixture.ExpertsConfig)
		tensors, packed, r := fixture.WeightsFor(t, config), rawTensors{}, rand.New(rand.NewPCG(1, 2))
		fixture.Unstack(tensors)
		for name, w := range tensors {
			if strings.Contains(name, ".experts.") {
				tensors[name] = fixture.Tensor{Values: c.write(packed, r, strings.TrimSuffix(name, ".weight"), w.Shape[0], w.Shape[1])}
			} else {
				packed.set(name, "F32", w.Values, w.Shape...)
			}
		}
		config["quantization_config"] = c.config
		m := fixture.Module(fixture.Load(t, packed.folder(t, config)), "experts.gate_up_proj")
		var want []float32
		for _, path := range m.PartPaths() {
			want = append(want, tensors[path+".weight"].Values...)
		}
		require.True(t, m.Weight.Packed())
		require.Equal(t, want, fixture.Values(t, dev, m.Weight.Floats()), name)
		require.Equal(t, want[len(want)/m.Shape[0]:], fixture.Values(t, dev, m.Weight.Rows(1, m.Shape[0])), name)
	}
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }
