package cuda_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/internal/cuda"
	"github.com/heddle-ml/heddle/tensor"
)

func eachPinning(t *testing.T, test func(t *testing.T, fake *cuda.Fake, d *jit.Device)) {
	t.Helper()
	for _, pinned := range []bool{true, false} {
		t.Run(fmt.Sprint("pinned=", pinned), func(t *testing.T) {
			fake := cuda.NewFake(t)
			fake.NoPinned = !pinned
			test(t, fake, open(t, jit.Options{Unfused: true}))
		})
	}
}

func TestTransfersAreOrderedInLaunchesAndGraphs(t *testing.T) {
	eachPinning(t, func(t *testing.T, fake *cuda.Fake, d *jit.Device) {
		const n, blocks = 8, 3
		x := tensor.Placeholder(tensor.F32, n)
		y := x
		for range blocks {
			y = autograd.Offload(func(x *tensor.Tensor) *tensor.Tensor { return x.Mul(x) }, y)
		}
		p, err := d.Compile([]*tensor.Tensor{x}, autograd.Grad(y.Sum(), x)...)
		require.NoError(t, err)
		var grads []*tensor.Tensor
		for _, v := range []float32{1, 2, 3} {
			grads = append(grads, run(t, p, filled(v, n))[0])
		}
		for i, want := range []float32{8, 8 * 128, 8 * 2187} { // of x^8
			assert.Equal(t, read(t, filled(want, n)), read(t, grads[i]))
		}
		assert.Equal(t, len(grads)*2*(blocks-1), fake.Calls()["MemcpyAsync"], "the first block's input is a parameter")
		assert.Positive(t, fake.Calls()["GraphLaunch"])
	})
}

func TestOffloadedVarLeavesTheCardIfItCanBePinned(t *testing.T) {
	eachPinning(t, func(t *testing.T, fake *cuda.Fake, d *jit.Device) {
		table := tensor.NewVar("table", tensor.Arange(12).Cast(tensor.F32).Reshape(4, 3))
		table.Offload()
		require.NoError(t, d.Run(t.Context(), table.Value()))
		assert.Equal(t, fake.NoPinned, d.Stats().Bytes > 0)
		assert.Equal(t, []float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, read(t, table.Value()))

		row := table.Value().Take(0, tensor.FromSlice([]int32{2}))
		require.NoError(t, d.Run(t.Context(), row))
		assert.Equal(t, []float32{6, 7, 8}, read(t, row))
	})
}

// The pool rounds the first size up to pages, and the second leaves a fifth of
// each slab unused.
func TestNeedIsWhatTheDriverCounts(t *testing.T) {
	cuda.NewFake(t).Idle = true
	d := open(t, jit.Options{})
	var updates []*tensor.Tensor
	for range 10 {
		for _, bytes := range []int{21 << 19, 13 << 19} {
			v := tensor.NewVar("v", tensor.Zeros(tensor.F32, bytes/4))
			updates = append(updates, v.Set(v.Value().AddConst(1)))
		}
	}
	p, err := d.Compile(nil, updates...)
	require.NoError(t, err)
	need, err := d.Need(t.Context(), jit.Workload{Programs: []*jit.Program{p, p}})
	require.NoError(t, err)
	run(t, p)

	stats := d.Stats()
	assert.Greater(t, stats.PeakBytes, p.Memory().Total()*9/8)
	assert.Equal(t, stats.PeakBytes, stats.DriverBytes, "the fake's kernels take no memory")
	assert.InDelta(t, 64<<20, need-stats.DriverBytes, 1<<20, "what is left is the allowance for them")
}
