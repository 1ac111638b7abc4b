package main

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func eachDevice(t *testing.T, test func(t *testing.T, dev *jit.Device)) {
	names := []string{"cpu", "sim"}
	if name := os.Getenv("HEDDLE_DEVICE"); name != "" {
		names = []string{name}
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			dev, err := jit.Open(name)
			require.NoError(t, err)
			defer dev.Close()
			test(t, dev)
		})
	}
}

func TestEchoAndItsGradientFollowTheRecurrence(t *testing.T) {
	eachDevice(t, func(t *testing.T, dev *jit.Device) {
		for _, n := range []int{1, 31, 32, 77} {
			const rows = 6
			values := make([]float32, rows*n)
			for i := range values {
				values[i] = rand.Float32() - 0.5
			}
			// For the sum of echo(x)·x with the second x held, the gradient is x's echo backwards.
			ahead, back := make([]float64, len(values)), make([]float64, len(values))
			for row := range rows {
				var a, b float64
				for i := range n {
					first, last := row*n+i, row*n+n-1-i
					a, b = float64(values[first])+decay*a, float64(values[last])+decay*b
					ahead[first], back[last] = a, b
				}
			}
			x := tensor.FromSlice(values, 2, 3, n)
			y := echo(x, forwards)
			grad := autograd.Grad(y.Mul(autograd.StopGradient(x)).Sum(), x)[0]
			require.NoError(t, dev.Run(t.Context(), y, grad))
			for result, want := range map[*tensor.Tensor][]float64{y: ahead, grad: back} {
				got, err := tensor.ToSlice[float32](result)
				require.NoError(t, err)
				assert.InDeltaSlice(t, want, got, 1e-5)
			}
		}
	})
}

func TestTheSignalsAreRecovered(t *testing.T) {
	eachDevice(t, func(t *testing.T, dev *jit.Device) {
		var explained strings.Builder
		worst, err := unecho(t.Context(), dev, 400, &explained)
		require.NoError(t, err)
		assert.Less(t, worst, float32(0.01))
		onCPU := dev.Info().ID == "cpu"
		assert.Equal(t, !onCPU, strings.Contains(explained.String(), "op_echo_back"), explained.String())
		assert.Equal(t, onCPU, strings.Contains(explained.String(), "matmul"), explained.String())
	})
}
