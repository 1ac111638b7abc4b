package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// TestUpdates has cases in which a device could overwrite a Var while it is still being
// read. Each case gives the next values of a and b, and runs twice.
func TestUpdates(t *testing.T) {
	t.Parallel()
	const n = 72
	type pair = [2]*twin.Value
	for name, next := range map[string]func(r *rig, a, b *twin.Value) pair{
		"in place":   func(_ *rig, a, b *twin.Value) pair { return pair{a.Add(b), b.MulConst(0.5)} },
		"swapped":    func(_ *rig, a, b *twin.Value) pair { return pair{b, a} },
		"crossed":    func(_ *rig, a, b *twin.Value) pair { return pair{a.Sub(b), a.Add(b.T())} },
		"the same":   func(_ *rig, a, b *twin.Value) pair { return pair{a, a.Mul(b)} },
		"one value":  func(_ *rig, a, b *twin.Value) pair { return pair{a.Add(b), a.Add(b)} },
		"transposed": func(_ *rig, a, b *twin.Value) pair { return pair{a.T(), b.Add(b.T())} },
		"shifted": func(_ *rig, a, b *twin.Value) pair {
			return pair{a.Slice(0, 0, n-1).Pad(0, 1, 0), twin.Concat(1, b.Slice(1, 1, n), b.Slice(1, 0, 1))}
		},
		"normalised": func(_ *rig, a, b *twin.Value) pair { return pair{a.RMSNorm(1e-5), b.Sub(b.Mean(0))} },
		"multiplied": func(_ *rig, a, b *twin.Value) pair {
			return pair{a.Add(a.MatMul(b).MulConst(0.01)), b.Add(a.T().MatMul(a))}
		},
		"predicated": func(_ *rig, a, b *twin.Value) pair {
			first := a.Max().Zip(twin.Less, b.Max())
			return pair{twin.Where(first, a.AddConst(9), a), twin.Where(first, b, b.AddConst(9))}
		},
		"a few rows": func(r *rig, a, b *twin.Value) pair {
			rows := twin.Whole(r.rand, tensor.I32, 0, n, 3, 1)
			return pair{a.Scatter(0, rows, a.Slice(0, 5, 8)), b.ScatterAdd(0, rows, a.Slice(0, 0, 3))}
		},
	} {
		each(t, name, func(r *rig) {
			var vars [2]*tensor.Var
			values := pair{r.gaussian(tensor.F32, n, n), r.gaussian(tensor.F32, n, n)}
			for i, x := range values {
				vars[i] = tensor.NewVar("ab"[i:i+1], x.Tensor)
			}
			for range 2 {
				a, b := values[0].Stored(vars[0].Value()), values[1].Stored(vars[1].Value())
				values = next(r, a, b)
				claims := []claim{is("the old values", a.Sub(b).Sum(0))}
				for i, x := range values {
					claims = append(claims, is(vars[i].Name(), x.As(vars[i].Set(x.Tensor))))
				}
				r.check(claims...)
			}
		})
	}
}

// In the replays of a program, a kernel loads constant weights before the launch before it has
// ended. It must not do so with weights that the program writes.
func TestReplaysReadUpdatedWeights(t *testing.T) {
	t.Parallel()
	unchecked.each(t, "fp32", func(r *rig) {
		const n = 256
		ones := tensor.Full(tensor.F32, 1, n, n)
		constant, counter := tensor.NewVar("constant", ones), tensor.NewVar("counter", ones.MulConst(0))
		x, counted := tensor.Placeholder(tensor.F32, 1, n), counter.Set(counter.Value().AddConst(1))
		p, err := r.dev.Compile([]*tensor.Tensor{x}, x.MatMul(counted.T()).MatMul(constant.Value().T()).Max(), counted)
		require.NoError(r, err)
		defer p.Close()
		for run := 1; run <= 20; run++ {
			results, err := p.Run(r.Context(), ones.Slice(0, 0, 1))
			require.NoError(r, err)
			got, err := tensor.Item[float32](results[0])
			require.NoError(r, err)
			require.InDelta(r, run*n*n, got, 0)
		}
	})
}

// TestCache decodes from keys and values that each run extends in place.
func TestCache(t *testing.T) {
	t.Parallel()
	each(t, "bf16", func(r *rig) {
		const room, dim = 96, 64
		cache := twin.Full(tensor.BF16, 0, 1, room, 1, dim)
		v := tensor.NewVar("cache", cache.Tensor)
		for position := range 3 {
			at := twin.Of(tensor.I32, float64(position))
			cache = cache.Stored(v.Value()).Scatter(1, at.Reshape(1, 1, 1, 1), r.gaussian(tensor.BF16, 1, 1, 1, dim))
			cache = cache.As(v.Set(cache.Tensor))
			q := r.gaussian(tensor.BF16, 1, 1, 2, dim)
			r.check(is("attention", twin.Attention(q, cache, cache, twin.Mask{End: at.AddConst(1)}, 0, 0)))
		}
	})
}

func TestAdamW(t *testing.T) {
	t.Parallel()
	each(t, "clipped, with a skipped step", func(r *rig) {
		const lr, beta1, beta2, epsilon, decay, limit, steps, skipped = 0.01, 0.9, 0.999, 1e-8, 0.1, 20, 6, 2
		var vars []*tensor.Var
		var w []float64 // of all the Vars, end to end
		for i, n := range []int{130, 130, 130, 1, 517} {
			x := r.gaussian(tensor.F32, n)
			vars, w = append(vars, tensor.NewVar(fmt.Sprint(i), x.Tensor)), append(w, exactly(x)...)
		}
		opt := optim.NewAdamW(lr, vars...)
		opt.WeightDecay = decay
		mean, square, t := make([]float64, len(w)), make([]float64, len(w)), 0.0
		for step := range steps {
			var grads []*tensor.Tensor
			var g []float64
			for _, v := range vars {
				x := twin.Gaussian(r.rand, tensor.F32, float64(1+step%2)/2, v.Value().Shape()...) // clipped every other step
				grads, g = append(grads, x.Tensor), append(g, exactly(x)...)
			}
			clipped, _ := optim.ClipNorm(grads, limit)
			r.run(opt.StepWith(clipped, tensor.Scalar(float32(lr)), tensor.Scalar(step != skipped)))
			if step == skipped {
				continue
			}
			t++
			norm := 0.0
			for _, x := range g {
				norm = math.Hypot(norm, x)
			}
			for i, x := range g {
				x *= min(limit/(norm+1e-6), 1)
				mean[i], square[i] = beta1*mean[i]+(1-beta1)*x, beta2*square[i]+(1-beta2)*x*x
				w[i] = w[i]*(1-lr*decay) - lr*mean[i]/(1-math.Pow(beta1, t))/(math.Sqrt(square[i]/(1-math.Pow(beta2, t)))+epsilon)
			}
		}
		var got []float32
		for _, v := range vars {
			got = append(got, r.read(v.Value())...)
		}
		for i := range w { // each step rounds a weight three times, and its move some 30
			require.InDelta(r, w[i], got[i], steps*(3*math.Abs(w[i])+30*lr)*twin.Roundoff(tensor.F32), "weight %d", i)
		}
	})
}

func exactly(x *twin.Value) (values []float64) {
	for _, s := range x.Want() {
		values = append(values, s.Value)
	}
	return values
}

// TestRepeatable checks that results repeat bit for bit, for sums that GPU kernels often add
// with atomics or in the order in which blocks finish.
func TestRepeatable(t *testing.T) {
	t.Parallel()
	unchecked.each(t, "sums", func(r *rig) {
		x, wide := r.gaussian(tensor.F32, 3000, 24), r.gaussian(tensor.F16, 16, 4096)
		claims := slices.Concat(
			[]claim{
				is("whole sum", x.Sum()), is("column sums", x.Sum(0)), is("long matmul", x.T().MatMul(x)),
				is("long matmul of halves", wide.MatMul(wide.T())),
				is("ScatterAdd", twin.Full(tensor.F32, 0, 5, 24).ScatterAdd(0, twin.Whole(r.rand, tensor.I32, 0, 5, 3000, 1), x)),
			},
			attentionCase{"", 1, 200, 200, 2, 1, 32, causal, 0, 0}.claims(r, tensor.F16),
		)
		var outputs []*tensor.Tensor
		for _, c := range claims {
			outputs = append(outputs, c.Tensor)
		}
		first := r.check(claims...)
		p, err := r.dev.Compile(nil, outputs...)
		require.NoError(r, err)
		for range 3 {
			results, err := p.Run(r.Context())
			require.NoError(r, err)
			for i, again := range results {
				a, err := first[i].Bytes()
				require.NoError(r, err)
				b, err := again.Bytes()
				require.NoError(r, err)
				assert.True(r, slices.Equal(a, b), "%s differs between runs", claims[i].name)
			}
		}
	})
}
