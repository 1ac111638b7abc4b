package models

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func quant(name string) func(*Options) { return func(o *Options) { o.Quant = name } }

func distance(x, y []float32) float64 {
	difference := slices.Clone(x)
	for i := range y {
		difference[i] -= y[i]
	}
	return norm(difference)
}

func TestQuantisingOnLoadStaysWithinHalfAStep(t *testing.T) {
	dev, dir := openCPU(t), modelFolder(t, ragged)
	want := values(t, dev, load(t, dir).blocks[0].down.weight.Value()) // from -1/4 to 1/4
	// NF4's widest step is 0.304 of a block's scale, which is itself rounded.
	for name, limit := range map[string]float64{"nf4": 0.152/4 + 1e-3, "int8": 0.25 / 255, "int4": 0.25 / 15, "int2": 0.25 / 3} {
		m := load(t, dir, quant(name))
		got := values(t, dev, m.blocks[0].down.weight.elements())
		require.InDeltaSlice(t, want, got, limit, name)
		require.NotEqual(t, want, got, name)
		require.False(t, m.head.weight.packed() || m.embedding.weight.packed() || m.norm.weight.packed(), name)
	}
	o := testOptions()
	o.Quant, o.Trainable = "nf4", true
	_, err := Load(t.Context(), dir, o)
	require.ErrorContains(t, err, "cannot be trained")
}

func TestNF4WithABlockOfZerosAndAPartlyFilledOne(t *testing.T) {
	want := append(make([]float32, 64), 0.5)
	matrix := func() *tensor.Tensor { // the memory after the last element holds 1e9
		return tensor.FromSlice(append(slices.Clone(want), slices.Repeat([]float32{1e9}, 63)...)).Slice(0, 0, 65).Reshape(5, 13)
	}
	w := packedWeight("w", quantizeNF4(matrix, []int{5, 13}), tensor.F32, []int{5, 13})
	require.InDeltaSlice(t, want, values(t, openCPU(t), w.elements()), 0)
}

func TestWeightsStayPackedInMemory(t *testing.T) {
	dev, err := jit.Open("none", jit.Options{Target: "sm_90"})
	require.NoError(t, err)
	defer dev.Close()
	const hidden, layers = 256, 6
	shape := object{"hidden_size": hidden, "intermediate_size": hidden, "num_key_value_heads": 4, "num_hidden_layers": layers}
	bf16 := func(o *Options) { o.DType = tensor.BF16 }
	step := func(m *Model) *jit.Program {
		a, err := m.NewAdapter(DefaultAdapterOptions())
		require.NoError(t, err)
		var xs []*tensor.Tensor
		for _, v := range a.Vars() {
			xs = append(xs, v.Value())
		}
		b := BucketFor(256, 255).Placeholders()
		p, err := dev.Compile(b.Tensors(), autograd.Grad(m.Losses(b, Pass{Adapter: a}).Sum(), xs...)...)
		require.NoError(t, err)
		return p
	}
	launches := func(p *jit.Program, matches func(jit.Kernel) bool) (n int) {
		for _, k := range p.Kernels() {
			if matches(k) {
				n += k.Count
			}
		}
		return n
	}
	all, unpacks := func(jit.Kernel) bool { return true }, func(k jit.Kernel) bool { return strings.Contains(k.Ops, "shr") }

	random := randomPrefix + folder(t, jsonFile(configName, testConfig(shape)))
	plain := step(load(t, random, bf16))
	for _, name := range []string{"nf4", "int8"} {
		m := load(t, random, bf16, quant(name))
		p := step(m)
		// Each product unpacks its own weight in one kernel, and nothing else is added.
		// The first block's q, k and v need no gradient of their input.
		require.Equal(t, 2*7*layers-3, launches(p, unpacks), name)
		require.Equal(t, launches(plain, all)+launches(p, unpacks), launches(p, all), name)
		require.LessOrEqual(t, p.Memory().Workspace, plain.Memory().Workspace+3*2*hidden*hidden, name) // q, k and v share a product
		require.Less(t, p.Memory().Vars, plain.Memory().Vars-7*layers*hidden*hidden*9/10, name)
	}

	checkpoints := []*Model{load(t, random, bf16, quant("nf4"))}
	shape["num_hidden_layers"], shape["hidden_size"], shape["intermediate_size"] = 1, 128, 128
	for _, name := range []string{"fp4", "gptq 4 desc_act", "awq"} {
		config, packed, _ := quantCases()[name].tensors(t, shape)
		checkpoints = append(checkpoints, load(t, packed.folder(t, config), bf16))
	}
	for _, m := range checkpoints {
		x := tensor.Placeholder(tensor.BF16, 1, m.file.Hidden)
		p, err := dev.Compile([]*tensor.Tensor{x}, (&forward{model: m, dtype: tensor.BF16}).linear(m.blocks[0].up, x))
		require.NoError(t, err)
		require.Len(t, p.Kernels(), 1)
		require.Contains(t, p.Kernels()[0].Name, "matvec")
	}
}

func TestMergingKeepsAnUpdateFarBelowOneStep(t *testing.T) {
	dev, dir, b := openCPU(t), modelFolder(t, ragged), pack(testRows)
	m := load(t, dir, quant("nf4"))
	a := loadAdapter(t, m, adapterFolder(t, m, `{"r": 4, "lora_alpha": 0.5, "target_modules": "all-linear"}`))
	losses := func(m *Model, a *Adapter) []float32 { return values(t, dev, m.Losses(b, Pass{Adapter: a})) }
	want := losses(m, a)
	for dtype, share := range map[tensor.DType]float64{tensor.F32: 1e-3, tensor.F16: 0.1} {
		merged, notices := export(t, dev, m, ExportOptions{Format: "merged", Adapter: a, DType: dtype})
		require.Less(t, distance(want, losses(load(t, merged), nil)), share*distance(want, losses(m, nil)), dtype)
		require.Empty(t, notices)
	}

	saved := t.TempDir()
	require.NoError(t, a.Save(saved))
	origin, err := AdapterOrigin(t.Context(), saved, DefaultOptions())
	require.NoError(t, err)
	require.Equal(t, "nf4", origin.Quant)
	original := load(t, dir)
	for _, c := range []struct {
		m                  *Model
		format, kind, want string
	}{
		{original, "merged", "", "merged into the original weights"},
		{m, "gguf", "Q8_0", "requantised as Q8_0"},
		{m, "gguf-lora", "F16", "the base is quantised"},
	} {
		_, notices := export(t, dev, c.m, ExportOptions{Format: c.format, Type: c.kind, Adapter: loadAdapter(t, c.m, saved)})
		require.Contains(t, strings.Join(notices, "\n"), c.want)
	}
}

func TestLoftQStartsNearerTheUnquantisedModel(t *testing.T) {
	dev, dir, b := openCPU(t), modelFolder(t, object{"num_hidden_layers": 1}), pack(testRows)
	original, m := load(t, dir), load(t, dir, quant("nf4"))
	o := DefaultAdapterOptions()
	o.Alpha, o.Init = 40, "loftq"
	a, err := m.NewAdapter(o)
	require.NoError(t, err)
	losses := func(m *Model, a *Adapter) []float32 { return values(t, dev, m.Losses(b, Pass{Adapter: a})) }
	want := losses(original, nil)
	require.Less(t, distance(want, losses(m, a)), distance(want, losses(m, nil)))

	// The leading quarter of a square matrix of noise holds about 62% of its
	// energy, by the quarter-circle law, and any quarter would hold 25%.
	mod := m.blocks[0].q
	l, exact := a.loraOf(mod), values(t, dev, original.blocks[0].q.weight.Value())
	before := distance(exact, values(t, dev, mod.weight.elements()))
	after := distance(exact, values(t, dev, mod.weight.elements().Add(l.b.Value().MatMul(l.a.Value()).MulConst(l.scale))))
	require.Less(t, after/before, math.Sqrt(1-0.58))
	require.InEpsilon(t, norm(values(t, dev, l.a.Value())), norm(values(t, dev, l.b.Value())), 1e-3)

	_, err = original.NewAdapter(o)
	require.ErrorContains(t, err, "--quant")
	o.Alpha = 0
	_, err = m.NewAdapter(o)
	require.ErrorContains(t, err, "positive LoRA alpha")
}
