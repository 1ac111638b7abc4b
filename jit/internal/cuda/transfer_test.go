package cuda_test

import (
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/internal/cuda"
	"github.com/heddle-ml/heddle/tensor"
)

// The fake's copies are slow, and the blocks' weights reuse each other's memory in the arena. So a
// copy that starts too early, or is joined too late, gives NaN or fails the fake's check.
func TestStreamedWeightsAreOrderedInLaunchesAndGraphs(t *testing.T) {
	eachPinning(t, func(t *testing.T, fake *cuda.Fake, d *jit.Device) {
		const n, blocks = 64, 8
		x := tensor.Placeholder(tensor.F32, n)
		y := x
		for i := range blocks {
			w := tensor.NewVar("w", filled(float32(i), n).AddConst(1))
			(*ir.Var)(w).SetStream(&ir.Stream{Pin: i != 3})
			y = y.Mul(w.Value())
		}
		p, err := d.Compile([]*tensor.Tensor{x}, y)
		require.NoError(t, err)
		assert.Less(t, p.Memory().Workspace, blocks*n*4)
		var results []*tensor.Tensor
		for v := range 3 {
			results = append(results, run(t, p, filled(float32(v), n))[0])
		}
		for v, got := range results {
			assert.Equal(t, read(t, filled(float32(v)*float32(math.Gamma(blocks+1)), n)), read(t, got))
		}
		assert.Positive(t, fake.Calls()["GraphLaunch"])
		if !fake.NoPinned {
			assert.Equal(t, len(results)*blocks*n*4, fake.Sent)
		}
	})
}

func TestLargeWeightIsRegistered(t *testing.T) {
	eachPinning(t, func(t *testing.T, fake *cuda.Fake, d *jit.Device) {
		values := filled(3, 1<<18)
		w := tensor.NewVar("w", values)
		(*ir.Var)(w).SetStream(&ir.Stream{Pin: true})
		last := w.Value().Slice(0, 1<<18-2, 1<<18).Neg()
		require.NoError(t, d.Run(t.Context(), last))
		assert.Equal(t, []float32{-3, -3}, read(t, last))
		assert.Equal(t, runtime.GOOS == "linux", fake.Calls()["MemHostRegister"] == 1)
	})
}
