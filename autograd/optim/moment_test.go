package optim_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/internal/codebook"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// recode rounds x in place as bitsandbytes does, by searching the whole table.
func recode(x []float64, table []float32) {
	for block := range slices.Chunk(x, 256) {
		scale := max(slices.Max(block), -slices.Min(block))
		for i, v := range block {
			code := 0
			for c, entry := range table {
				if math.Abs(float64(entry)*scale-v) < math.Abs(float64(table[code])*scale-v) {
					code = c
				}
			}
			if v < 0 && table[code] >= 0 {
				code--
			}
			block[i] = float64(table[code]) * scale
		}
	}
}

func TestAdamW8Bit(t *testing.T) {
	dev, err := jit.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()
	read := func(x *tensor.Tensor) []float32 {
		values, err := tensor.ToSlice[float32](x)
		require.NoError(t, err)
		return values
	}
	const lr, decay = 0.1, 0.5
	for _, cols := range []int{1365, 1400} { // just too small for codes, and a partly filled last block
		n, r := 3*cols, rand.New(rand.NewPCG(1, 2))
		w := tensor.NewVar("w", tensor.Full(tensor.F32, 1, 3, cols))
		opt := optim.NewAdamW8Bit(lr, w)
		opt.WeightDecay = decay
		want, mean, square := slices.Repeat([]float64{1}, n), make([]float64, n), make([]float64, n)
		for step := 1.0; step <= 3; step++ {
			g := make([]float32, n)
			for i := range g {
				if i >= 256 { // the first block has no gradient, and the others' span eight decades
					g[i] = float32(r.NormFloat64() * math.Pow10(-i%9))
				}
				mean[i], square[i] = 0.9*mean[i]+0.1*float64(g[i]), 0.999*square[i]+0.001*float64(g[i])*float64(g[i])
				move := mean[i] / (1 - math.Pow(0.9, step)) / (math.Sqrt(square[i]/(1-math.Pow(0.999, step))) + 1e-8)
				want[i] = (want[i] - lr*move) * (1 - lr*decay)
			}
			if n >= 4096 {
				recode(mean, codebook.Signed().Values)
				recode(square, codebook.Unsigned().Values)
			}
			grads := []*tensor.Tensor{tensor.FromSlice(g, 3, cols)}
			require.NoError(t, dev.Run(t.Context(), opt.StepWith(grads, tensor.Scalar[float32](lr), tensor.Scalar(false))))
			require.NoError(t, dev.Run(t.Context(), opt.Step(grads)))
		}
		for i, got := range read(w.Value()) {
			require.InDelta(t, want[i], got, 1e-5*max(1, math.Abs(want[i])), "element %d of %d", i, n)
		}
		require.Equal(t, n >= 4096, opt.State()[1].Value().DType() == tensor.U8)
	}
}

// Each step moves a weight by a twentieth of the spacing of its dtype, which rounding to nearest would lose.
func TestStochasticRoundingKeepsSmallUpdates(t *testing.T) {
	dev, err := jit.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()
	const size, steps = 8192, 40
	for _, c := range []struct {
		dtype          tensor.DType
		start, spacing float64
	}{{tensor.BF16, 1.5, 0x1p-7}, {tensor.BF16, -1, 0x1p-7}, {tensor.F16, 0.75, 0x1p-11}, {tensor.F16, 0x1p-20, 0x1p-24}} {
		w := tensor.NewVar("w", tensor.Full(c.dtype, c.start, 2, size))
		o := optim.NewAdamW(c.spacing/20, w)
		o.MasterWeights, o.StochasticRounding = false, true
		require.Len(t, o.State(), 3, "the count of steps and two moments")
		for range steps {
			grad := tensor.FromSlice([]float32{1, 0}, 2, 1).Expand(2, size)
			require.NoError(t, dev.Run(t.Context(), o.Step([]*tensor.Tensor{grad})))
		}
		got, err := tensor.ToSlice[float32](w.Value())
		require.NoError(t, err)
		moved := 0.0
		for _, x := range got[:size] {
			moved += (c.start - float64(x)) / size
		}
		require.InEpsilon(t, steps*o.LR, moved, 0.03, "%+v", c) // four standard deviations
		require.Equal(t, slices.Repeat([]float32{float32(c.start)}, size), got[size:], "a weight without a gradient stays")
	}
}

func TestRemaindersAreTheMastersBits(t *testing.T) {
	dev, err := jit.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()
	const size = 4099
	draw := func(key int32) *tensor.Tensor { return tensor.Normal(tensor.Scalar(key), size) }
	half, whole := tensor.NewVar("w", draw(0).Cast(tensor.BF16)), tensor.NewVar("w", draw(0).Cast(tensor.BF16).Cast(tensor.F32))
	split, plain := optim.NewAdamW(1e-3, half), optim.NewAdamW(1e-3, whole)
	split.Remainders = true
	for step := range int32(12) {
		grads := []*tensor.Tensor{draw(step + 1)}
		require.NoError(t, dev.Run(t.Context(), split.Step(grads), plain.Step(grads)))
	}
	state := split.State()
	require.Len(t, state, 5)
	want, err := tensor.ToSlice[float32](whole.Value())
	require.NoError(t, err)
	weights, err := tensor.ToSlice[float32](half.Value())
	require.NoError(t, err)
	high, err := tensor.ToSlice[int8](state[3].Value())
	require.NoError(t, err)
	low, err := tensor.ToSlice[uint8](state[4].Value())
	require.NoError(t, err)
	for i, w := range weights {
		require.Equal(t, int64(math.Float32bits(want[i])), int64(math.Float32bits(w))+int64(high[i])*256+int64(low[i]), i)
	}
}
