package optim_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func openDevice(t *testing.T) *jit.Device {
	dev, err := jit.Open(cmp.Or(os.Getenv("HEDDLE_DEVICE"), "cpu"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func valuesOf(t *testing.T, v *tensor.Var) []float32 {
	values, err := tensor.ToSlice[float32](v.Value())
	require.NoError(t, err)
	return values
}

func draw(r *rand.Rand, shape ...int) (*tensor.Tensor, []float64) {
	var narrow []float32
	var wide []float64
	for range tensor.Zeros(tensor.F32, shape...).Size() {
		v := float32(r.NormFloat64())
		narrow, wide = append(narrow, v), append(wide, float64(v))
	}
	return tensor.FromSlice(narrow, shape...), wide
}

// A rule updates one element, whose state is s, at a step that counts from 1.
type rule func(w, g float64, s *[2]float64, step float64) float64

func sgdRule(momentum float64, nesterov bool) rule {
	return func(w, g float64, s *[2]float64, _ float64) float64 {
		g += 0.5 * w
		s[0] = momentum*s[0] + g
		if nesterov {
			return w - 0.1*(g+momentum*s[0])
		}
		return w - 0.1*s[0]
	}
}

func adamRule(w, g float64, s *[2]float64, step float64) float64 {
	s[0], s[1] = 0.9*s[0]+0.1*g, 0.999*s[1]+0.001*g*g
	return w*(1-0.1*0.5) - 0.1*s[0]/(1-math.Pow(0.9, step))/(math.Sqrt(s[1]/(1-math.Pow(0.999, step)))+1e-8)
}

// The loss looks rows up twice, with repeats. A dense step applies the rule to all rows,
// and a sparse step to those alone.
func TestDenseAndSparseSteps(t *testing.T) {
	const rows, size = 7, 3
	sgd := func(momentum float64, nesterov bool) func(*tensor.Var, []*tensor.Var) optim.Optimizer {
		return func(w *tensor.Var, sparse []*tensor.Var) optim.Optimizer {
			o := optim.NewSGD(0.1, momentum, w)
			o.WeightDecay, o.Nesterov, o.Sparse = 0.5, nesterov, sparse
			return o
		}
	}
	dev := openDevice(t)
	for name, c := range map[string]struct {
		make func(w *tensor.Var, sparse []*tensor.Var) optim.Optimizer
		rule rule
	}{
		"plain": {sgd(0, false), sgdRule(0, false)}, "momentum": {sgd(0.8, false), sgdRule(0.8, false)}, "nesterov": {sgd(0.8, true), sgdRule(0.8, true)},
		"adamw": {func(w *tensor.Var, sparse []*tensor.Var) optim.Optimizer {
			o := optim.NewAdamW(0.1, w)
			o.WeightDecay, o.Sparse = 0.5, sparse
			return o
		}, adamRule},
	} {
		for sparse := range 2 {
			r := rand.New(rand.NewPCG(1, 2))
			first, want := draw(r, rows, size)
			w, state := tensor.NewVar("w", first), make([][2]float64, rows*size)
			opt := c.make(w, []*tensor.Var{w}[:sparse])
			for step, ids := range [][]int32{{5, 1, 5, 5}, {0, 6, 1, 0}, {5, 5, 5, 5}} {
				slopes, slope := draw(r, 2, 2, size)
				all := tensor.FromSlice(ids, 2, 2)
				grads := func() []*tensor.Tensor {
					looked := tensor.Concat(0, w.Value().Take(0, all.Slice(0, 0, 1)), w.Value().Take(0, all.Slice(0, 1, 2)))
					grad := autograd.Grad(looked.Mul(slopes).Sum().MulConst(2), w.Value())[0]
					return []*tensor.Tensor{tensor.Scalar[float32](3).Mul(grad).Div(tensor.Scalar[float32](6))}
				}
				require.NoError(t, dev.Run(t.Context(), opt.StepWith(grads(), nil, tensor.Scalar(false))))
				require.NoError(t, dev.Run(t.Context(), opt.Step(grads())))

				g := make([]float64, rows*size)
				for i, v := range slope {
					g[int(ids[i/size])*size+i%size] += v
				}
				for i := range want {
					if sparse == 0 || slices.Contains(ids, int32(i/size)) {
						want[i] = c.rule(want[i], g[i], &state[i], float64(step+1))
					}
				}
			}
			assert.InDeltaSlice(t, want, valuesOf(t, w), 1e-5, "%s, sparse %d", name, sparse)
		}
	}
}

func TestSparseStepsCopyNoTable(t *testing.T) {
	for _, device := range []string{"cpu", "none"} {
		dev, err := jit.Open(device, jit.Options{Target: map[string]string{"none": "sm_90"}[device]})
		require.NoError(t, err)
		table := tensor.NewVar("table", tensor.Zeros(tensor.BF16, 1<<20, 64))
		opt, ids := optim.NewAdamW(1, table), tensor.Placeholder(tensor.I32, 100)
		opt.Sparse = opt.Weights()
		grads := autograd.Grad(table.Value().Take(0, ids).Pow(2).Sum(), table.Value())
		step, err := dev.Compile([]*tensor.Tensor{ids}, opt.StepWith(grads, nil, tensor.Scalar(true)))
		require.NoError(t, err)
		assert.Less(t, step.Memory().Workspace, 1<<20, device)
		require.NoError(t, dev.Close())
	}
}

func TestSparseRefusesADenseGradient(t *testing.T) {
	w := tensor.NewVar("w", tensor.Zeros(tensor.F32, 4, 2))
	opt := optim.NewSGD(1, 0, w)
	opt.Sparse = opt.Weights()
	for _, loss := range []*tensor.Tensor{
		w.Value().Take(0, tensor.Arange(2)).MatMul(w.Value().T()),
		w.Value().Take(1, tensor.Arange(2)),
		w.Value().Gather(0, tensor.FromSlice([]int32{1, 2}, 1, 2)),
	} {
		assert.PanicsWithError(t, "tensor: SGD.Step: w is in Sparse, but its gradient does not come from Take(0, ids) alone, or has been run", func() {
			opt.Step(autograd.Grad(loss.Sum(), w.Value()))
		})
	}
}

// matmul multiplies [m, k] by [k, n], and transposes b first if asked.
func matmul(a, b []float64, m, k, n int, transposed bool) []float64 {
	c := make([]float64, m*n)
	for i := range c {
		for j := range k {
			at := j*n + i%n
			if transposed {
				at = i%n*k + j
			}
			c[i] += a[i/n*k+j] * b[at]
		}
	}
	return c
}

func TestMuon(t *testing.T) {
	dev := openDevice(t)
	for _, c := range []struct {
		shape       []int
		dtype       tensor.DType
		matchAdamW  bool
		scale, slip float64
	}{
		{[]int{8, 2}, tensor.F32, false, 2, 1e-5},
		{[]int{3, 3, 3}, tensor.F32, true, 0.6, 1e-5},
		{[]int{3, 9}, tensor.BF16, false, 1, 0.01}, // of moves of about 0.1
	} {
		r := rand.New(rand.NewPCG(1, 2))
		first, want := draw(r, c.shape...)
		w, mean, m, n := tensor.NewVar("w", first), make([]float64, len(want)), c.shape[0], len(want)/c.shape[0]
		opt := optim.NewMuon(0.1, w)
		opt.WeightDecay, opt.DType, opt.MatchAdamW = 0.5, c.dtype, c.matchAdamW
		for range 3 {
			grad, x := draw(r, c.shape...)
			require.NoError(t, dev.Run(t.Context(), opt.Step([]*tensor.Tensor{grad})))
			for i, g := range x {
				mean[i] = 0.95*mean[i] + 0.05*g
				x[i] = 0.95*mean[i] + 0.05*g
			}
			norm := math.Sqrt(matmul(x, x, 1, len(x), 1, false)[0])
			for i := range x {
				x[i] /= norm
			}
			for range 5 {
				gram := matmul(x, x, m, n, m, true)
				cube := matmul(gram, x, m, m, n, false)
				for i, fifth := range matmul(gram, cube, m, m, n, false) {
					x[i] = 3.4445*x[i] - 4.7750*cube[i] + 2.0315*fifth
				}
			}
			for i := range want {
				want[i] = want[i]*(1-0.1*0.5) - 0.1*c.scale*x[i]
			}
		}
		assert.InDeltaSlice(t, want, valuesOf(t, w), c.slip, "%v", c.shape)
	}
}

func TestMasterWeights(t *testing.T) {
	dev := openDevice(t)
	for name, build := range map[string]func(w *tensor.Var) optim.Optimizer{
		"adamw": func(w *tensor.Var) optim.Optimizer { return optim.NewAdamW(1e-3, w) },
		"8-bit": func(w *tensor.Var) optim.Optimizer { return optim.NewAdamW8Bit(1e-3, w) },
		"sgd":   func(w *tensor.Var) optim.Optimizer { return optim.NewSGD(1e-3, 0, w) },
	} {
		w := tensor.NewVar("w", tensor.Full(tensor.BF16, 1, 1))
		opt := build(w)
		train := func() {
			for range 125 {
				require.NoError(t, dev.Run(t.Context(), opt.Step([]*tensor.Tensor{tensor.Full(tensor.BF16, 1, 1)})))
			}
		}
		train()
		assert.Equal(t, []float32{0.875}, valuesOf(t, w), name)
		assert.Equal(t, "w.master", opt.State()[len(opt.State())-1].Name())
		w.Reset(tensor.Full(tensor.BF16, 3, 1))
		train()
		assert.Equal(t, []float32{2.875}, valuesOf(t, w), "%s starts again from a loaded weight", name)
	}

	w := tensor.NewVar("w", tensor.Full(tensor.BF16, 1, 1))
	opt := optim.NewAdamW(1e-3, w)
	opt.MasterWeights = false
	assert.Len(t, opt.State(), 3)
}

func TestCompiledStepsReadTheFieldsAtEachRun(t *testing.T) {
	dev, w := openDevice(t), tensor.NewVar("w", tensor.Zeros(tensor.F32, 1))
	opt, grads := optim.NewAdamW(1, w), []*tensor.Tensor{tensor.Full(tensor.F32, -1, 1)}
	step, err := dev.Compile(nil, opt.Step(grads))
	require.NoError(t, err)
	for _, c := range []struct{ lr, decay, want float64 }{{1, 0, 1}, {0.5, 0, 1.5}, {0, 0, 1.5}, {1, 0.5, 1.75}} {
		opt.LR, opt.WeightDecay = c.lr, c.decay
		_, err := step.Run(t.Context())
		require.NoError(t, err)
		assert.InDelta(t, c.want, valuesOf(t, w)[0], 1e-5)
	}

	opt.WeightDecay = 0
	update := opt.Step(grads)
	opt.SetLR(100)
	require.NoError(t, dev.Run(t.Context(), update))
	assert.InDelta(t, 2.75, valuesOf(t, w)[0], 1e-5, "an update that is not compiled keeps the rate that it was built with")
}

func TestStepAll(t *testing.T) {
	a, b := tensor.NewVar("a", tensor.Zeros(tensor.F32, 1)), tensor.NewVar("b", tensor.Zeros(tensor.F32, 1))
	weights, grads := []*tensor.Var{a, b}, []*tensor.Tensor{tensor.Full(tensor.F32, 1, 1), tensor.Full(tensor.F32, 2, 1)}
	slow, fast := optim.NewSGD(1, 0, a), optim.NewSGD(10, 0, b)
	require.NoError(t, openDevice(t).Run(t.Context(), optim.StepAll(weights, grads, fast, slow)))
	assert.Equal(t, []float32{-1, -20}, append(valuesOf(t, a), valuesOf(t, b)...))
	assert.PanicsWithError(t, "tensor: StepAll: b has no optimiser", func() { optim.StepAll(weights, grads, slow) })
	assert.PanicsWithError(t, "tensor: StepAll: a has no gradient, or two optimisers", func() { optim.StepAll(weights, grads, slow, slow) })
}

func TestWeightsAndStateAreAllThatAResumeNeeds(t *testing.T) {
	dev := openDevice(t)
	for name, newOptimizer := range map[string]func(w *tensor.Var) optim.Optimizer{
		"sgd":   func(w *tensor.Var) optim.Optimizer { return optim.NewSGD(1, 0.9, w) },
		"adamw": func(w *tensor.Var) optim.Optimizer { return optim.NewAdamW(1, w) },
		"muon":  func(w *tensor.Var) optim.Optimizer { return optim.NewMuon(1, w) },
	} {
		step := func(opt optim.Optimizer, seed int32, lr float64) []float32 {
			opt.SetLR(lr)
			require.NoError(t, dev.Run(t.Context(), opt.Step([]*tensor.Tensor{tensor.Normal(tensor.Scalar(seed), 3, 4)})))
			return valuesOf(t, opt.Weights()[0])
		}
		start := func() optim.Optimizer { return newOptimizer(tensor.NewVar("w", tensor.Zeros(tensor.F32, 3, 4))) }
		first, resumed := start(), start()
		before := step(first, 1, 0.1)
		saved := slices.Concat(first.Weights(), first.State())
		for i, v := range slices.Concat(resumed.Weights(), resumed.State()) {
			require.NoError(t, dev.Run(t.Context(), v.Set(saved[i].Value())))
		}
		after := step(first, 2, 0.1)
		assert.NotEqual(t, before, after, name)
		assert.Equal(t, after, step(resumed, 2, 0.1), name)
		assert.Equal(t, after, step(resumed, 3, 0), "%s follows SetLR", name)
	}
}
