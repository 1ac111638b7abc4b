package jit_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

type tensors = []*tensor.Tensor

func run(t *testing.T, p *jit.Program, inputs ...*tensor.Tensor) tensors {
	t.Helper()
	outputs, err := p.Run(t.Context(), inputs...)
	require.NoError(t, err)
	return outputs
}

func TestProgramGivesAResultForEachOutput(t *testing.T) {
	eachDevice(t, jit.Options{}, func(t *testing.T, d *jit.Device) {
		v, fixed := tensor.NewVar("v", vector(1, 1)), vector(10, 20)
		x, unused := tensor.Placeholder(tensor.F32, 2), vector(0)
		y := x.Add(fixed).Add(v.Value())
		p, err := d.Compile(tensors{x, unused}, y, v.Set(y), x, y, fixed)
		require.NoError(t, err)

		first := run(t, p, vector(1, 2), unused)
		require.NoError(t, d.Run(t.Context(), v.Set(v.Value().Neg())))
		second := run(t, p, vector(1, 2).Neg(), unused)
		assert.Equal(t, []float32{12, 23}, read(t, first[0]))
		assert.Same(t, v.Value(), second[1])
		for i, want := range [][]float32{{-3, -5}, {-3, -5}, {-1, -2}, {-3, -5}, {10, 20}} {
			assert.Equal(t, want, read(t, second[i]))
		}
		require.NoError(t, p.Close())
		_, err = p.Run(t.Context(), fixed, unused)
		require.ErrorContains(t, err, "the program is closed")
		assert.Equal(t, []float32{-3, -5}, read(t, second[0]))
	})
}

// Each run's large output has a new address, and is the next one's input.
func TestProgramFeedsItself(t *testing.T) {
	eachDevice(t, jit.Options{Unfused: true}, func(t *testing.T, d *jit.Device) {
		const n = 1100
		x := tensor.Placeholder(tensor.F32, n)
		y := x.AddConst(1).Abs().AddConst(1)
		p, err := d.Compile(tensors{x}, y, y.Max())
		require.NoError(t, err)
		all := []tensors{{tensor.FromSlice(make([]float32, n))}}
		for i := range 20 {
			all = append(all, run(t, p, all[i][0]))
		}
		for i, outputs := range all[1:] {
			want := []float32{float32(2 * (i + 1))}
			assert.Equal(t, slices.Repeat(want, n), read(t, outputs[0]))
			assert.Equal(t, want, read(t, outputs[1]))
		}
	})
}

func TestProgramRefuses(t *testing.T) {
	d := open(t, "cpu", jit.Options{})
	v, other, x := tensor.NewVar("v", vector(1)), tensor.NewVar("other", vector(5)), tensor.Placeholder(tensor.F32, 1)
	for want, inputs := range map[string]tensors{
		"not among the program's inputs": nil,
		"inputs 0 and 1 are the same":    {x, x},
		"neither a placeholder nor":      {x.Neg()},
	} {
		_, err := d.Compile(inputs, x.Neg())
		require.ErrorContains(t, err, want)
	}
	p, err := d.Compile(tensors{x}, v.Set(x))
	require.NoError(t, err)
	stale := other.Value()
	eval(t, d, other.Set(vector(6)))
	for want, inputs := range map[string]tensors{
		"takes 1 inputs, not 0": nil,
		"input 0 is f32[2], but the program was compiled for f32[1]": {vector(1, 2)},
		"input 0 is i32[1]":            {tensor.FromSlice([]int32{1})},
		"it is a placeholder":          {x},
		"which the program updates":    {v.Value()},
		`variable "other" was updated`: {stale},
	} {
		_, err := p.Run(t.Context(), inputs...)
		require.ErrorContains(t, err, want)
	}
	assert.Equal(t, []float32{6}, read(t, run(t, p, other.Value())[0]))
}

func TestMemoryIsWhatARunTakes(t *testing.T) {
	for _, checked := range []bool{false, true} {
		d := open(t, "cpu", jit.Options{Unfused: true, Checked: checked})
		v := tensor.NewVar("v", tensor.Zeros(tensor.F32, 256))
		x, _ := ones(large)
		p, err := d.Compile(nil, x.Exp().Neg().Exp().Neg().Slice(0, 0, 256).Add(v.Value()))
		require.NoError(t, err)
		m := p.Memory()
		assert.Equal(t, []int{1024, 4 * large, 1024}, []int{m.Vars, m.Inputs, m.Outputs})
		assert.Positive(t, m.Workspace)
		run(t, p)
		assert.Equal(t, m.Total(), d.Stats().PeakBytes)
	}
}

func TestCompilingWithoutACard(t *testing.T) {
	d := open(t, "none", jit.Options{Target: "sm_75"})
	w := tensor.NewVar("w", tensor.Zeros(tensor.F16, 1<<15, 1<<15))
	x := tensor.Placeholder(tensor.F16, 512, 1<<15)
	p, err := d.Compile(tensors{x}, x.MatMul(w.Value()).Tanh())
	require.NoError(t, err)
	assert.Equal(t, 2<<30, p.Memory().Vars)
	kernels := p.Kernels()
	require.Len(t, kernels, 1)
	assert.Equal(t, "m16n8k8", kernels[0].MMA)
	assert.Contains(t, kernels[0].PTX, ".target sm_75")
	for _, want := range []string{"sm_75", "tanh", kernels[0].Why, "Vars 2GiB"} {
		assert.Contains(t, p.Explain(), want)
	}
	require.ErrorContains(t, d.Run(t.Context(), vector(1).Neg()), "only compiles")
	require.ErrorContains(t, d.Run(t.Context(), w.Value()), "only compiles")
}

func TestProfileTimesEveryKernel(t *testing.T) {
	eachDevice(t, jit.Options{Unfused: true, Profile: true}, func(t *testing.T, d *jit.Device) {
		x, _ := ones(4096)
		p, err := d.Compile(nil, x.Exp().Log().Exp().Log().Round().Sum())
		require.NoError(t, err)
		assert.Equal(t, []float32{4096}, read(t, run(t, p)[0]))
		kernels := p.Kernels()
		assert.True(t, slices.ContainsFunc(kernels, func(k jit.Kernel) bool { return k.Count == 2 }))
		for _, k := range kernels {
			assert.Positive(t, k.Time, k.Ops)
		}
	})
}
