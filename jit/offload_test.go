package jit_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// On a card the runs are queued at once, the later ones replay graphs, and a copy
// takes longer than a block, so one that is not waited for shows.
func TestOffloadGivesTheGradientOfRecompute(t *testing.T) {
	type val = *tensor.Tensor
	eachDevice(t, jit.Options{}, func(t *testing.T, d *jit.Device) {
		rows := 3
		if d.Info().ID == "cuda:0" {
			rows = 1 << 16
		}
		const blocks, cols = 4, 40
		gradients := func(through func(func(val) val, val) val) (all [][]float32) {
			key := tensor.Placeholder(tensor.I32)
			x, w := tensor.Normal(key, rows, cols), tensor.Normal(key, cols, cols).MulConst(0.1)
			y := x
			for range blocks {
				y = through(func(x val) val { return x.MatMul(w).Tanh().Add(x) }, y)
			}
			p, err := d.Compile([]val{key}, autograd.Grad(y.Mul(y).Sum(), x)...)
			require.NoError(t, err)
			var results []val
			for run := range int32(3) {
				outputs, err := p.Run(t.Context(), tensor.Scalar(run))
				require.NoError(t, err)
				results = append(results, outputs[0])
			}
			for _, r := range results {
				all = append(all, read(t, r))
			}
			return all
		}
		want := gradients(autograd.Recompute)
		for run, got := range gradients(autograd.Offload) {
			require.True(t, slices.Equal(want[run], got), "run %d", run)
		}
	})
}

func TestOffloadedVarIsReadAndUpdated(t *testing.T) {
	eachDevice(t, jit.Options{}, func(t *testing.T, d *jit.Device) {
		table := tensor.NewVar("table", tensor.Arange(6).Cast(tensor.F32).Reshape(3, 2))
		table.Offload()
		ids := tensor.Placeholder(tensor.I32, 1)
		p, err := d.Compile([]*tensor.Tensor{ids}, table.Value().Take(0, ids), table.Set(table.Value().AddConst(10)))
		require.NoError(t, err)
		for id, want := range [][]float32{{0, 1}, {12, 13}, {24, 25}} {
			outputs, err := p.Run(t.Context(), tensor.FromSlice([]int32{int32(id)}))
			require.NoError(t, err)
			assert.Equal(t, want, read(t, outputs[0]))
		}
		assert.Equal(t, []float32{30, 31, 32, 33, 34, 35}, read(t, table.Value()))
	})
}
