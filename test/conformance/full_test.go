package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// Float64 loops would take hours at the sizes of real models. The oracle there is the
// device's own fp32 path, unfused, which the other tests check against float64.

// room is the card's memory, in GiB, that the cases here share.
var room = semaphore.NewWeighted(40)

// fullSize runs a case that needs some GiB on each card, if -full asks for it. It runs
// unchecked, as a model does. The ptxas device assembles it like any other case.
func fullSize(t *testing.T, name string, gib int64, f func(r *rig)) {
	each(t, name, func(r *rig) {
		if r.kind != "ptxas" && (!*full || !r.isCard()) {
			r.Skip("full sizes need a card and -full")
		}
		require.NoError(r, room.Acquire(r.Context(), gib))
		r.mode = unchecked
		r.dev = r.open(r.T)
		defer room.Release(gib)
		defer r.dev.Close()
		f(r)
	})
}

// results returns f's result and its gradients, computed in the dtype arithmetic
// from random inputs that the dtype storage holds.
func (r *rig) results(storage, arithmetic tensor.DType, f func(source[*tensor.Tensor]) *tensor.Tensor) []*tensor.Tensor {
	var xs []*tensor.Tensor
	var keys int32
	key := func() *tensor.Tensor { keys++; return tensor.Scalar(keys) }
	draw := func(deviation float64, shape ...int) *tensor.Tensor { // one kernel serves all deviations
		return r.stored(tensor.Normal(key(), shape...).Mul(tensor.Scalar(float32(deviation))).Cast(storage).Cast(arithmetic))
	}
	y := f(source[*tensor.Tensor]{
		floats: func(deviation float64, shape ...int) *tensor.Tensor {
			xs = append(xs, draw(deviation, shape...))
			return xs[len(xs)-1]
		},
		frozen: draw,
		integers: func(limit int, shape ...int) *tensor.Tensor {
			return r.stored(tensor.Uniform(key(), shape...).MulConst(float64(limit)).Cast(tensor.I32))
		},
	}).Cast(arithmetic)
	return r.run(append(autograd.Grad(y.Mul(draw(1, y.Shape()...)).Sum(), xs...), y)...)
}

// againstF32 calls compare with each of f's results in d, and the same in fp32.
func (r *rig) againstF32(d tensor.DType, f func(source[*tensor.Tensor]) *tensor.Tensor, compare func(name string, shape []int, got, want []float32)) {
	got := r.results(d, d, f)
	oracle := *r
	oracle.mode = unfused
	if r.kind == "sim" {
		oracle.kind, oracle.target = "cpu", "" // many times faster
	}
	oracle.dev = oracle.open(r.T)
	defer oracle.dev.Close()
	for i, want := range oracle.results(d, tensor.F32, f) {
		name := fmt.Sprint("gradient ", i)
		if i == len(got)-1 {
			name = "the result"
		}
		compare(name, want.Shape(), r.read(got[i]), r.read(want))
	}
}

// byRows is a comparison that allows each row the given roundings to d.
func (r *rig) byRows(d tensor.DType, roundings float64) func(string, []int, []float32, []float32) {
	return func(name string, shape []int, got, want []float32) {
		assert.NoError(r, compareRows(name, shape, roundings*twin.Roundoff(d),
			func(i int) float64 { return float64(got[i]) }, func(i int) float64 { return float64(want[i]) }))
	}
}

func TestFullWorkloads(t *testing.T) {
	t.Parallel()
	for _, w := range workloads {
		for _, sizes := range w.full {
			for _, d := range w.dtypes {
				gib := int64(2)
				if slices.Max(sizes) > 10000 {
					gib = 13
				}
				fullSize(t, fmt.Sprint(w.name, "/", d, sizes), gib, func(r *rig) {
					r.againstF32(d, func(s source[*tensor.Tensor]) *tensor.Tensor { return w.tensor(s, sizes) }, r.byRows(d, workloadRoundings(d)))
				})
			}
		}
	}
}

// TestFullAttention checks long sequences against the definition in plain ops.
func TestFullAttention(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		d   tensor.DType
		dim int
	}{{tensor.F16, 64}, {tensor.BF16, 128}, {tensor.F16, 256}, {tensor.BF16, 512}} {
		fullSize(t, fmt.Sprint(c.d, "/head ", c.dim), 8, func(r *rig) {
			const batch, length, heads, kvHeads = 2, 2048, 8, 2
			r.againstF32(c.d, func(s source[*tensor.Tensor]) *tensor.Tensor {
				q, k, v := s.floats(1, batch, length, heads, c.dim), s.floats(1, batch, length, kvHeads, c.dim), s.floats(1, batch, length, kvHeads, c.dim)
				if q.DType() == c.d {
					return tensor.Attention(q, k, v, tensor.AttentionOptions{Causal: true})
				}
				byHead := func(t *tensor.Tensor) *tensor.Tensor {
					return t.Reshape(batch, length, kvHeads, -1, c.dim).Permute(0, 2, 3, 1, 4)
				}
				scores, at := byHead(q).MatMul(byHead(k).T()).MulConst(1/math.Sqrt(float64(c.dim))), tensor.Arange(length)
				weights := tensor.Where(at.LessEqual(at.Unsqueeze(1)), scores, tensor.Full(tensor.F32, -inf)).Softmax(-1)
				return weights.MatMul(byHead(v)).Permute(0, 3, 1, 2, 4).Reshape(q.Shape()...)
			}, func(name string, shape []int, got, want []float32) {
				r.byRows(c.d, attentionRoundings(c.d))(name, []int{batch, length, size(shape[2:])}, got, want)
			})
		})
	}
}

// TestFullOffsets has tensors whose last row starts at element 2^31.
func TestFullOffsets(t *testing.T) {
	t.Parallel()
	const rows, cols = 1<<19 + 1, 4096
	sampled := twin.Of(tensor.I32, 0, 1<<18, rows-2, rows-1)
	// A large array is the twin of its sampled rows, and stands for the whole.
	type large struct {
		*twin.Value
		whole *tensor.Tensor
	}
	input := func(r *rig, seed float64) large {
		key := twin.Full(tensor.I32, seed)
		whole := tensor.Uniform(key.Tensor.Mix(tensor.Arange(rows)), cols).AddConst(-0.5).Cast(tensor.BF16)
		return large{twin.Uniform(key.Mix(sampled), cols).AddConst(-0.5).Cast(tensor.BF16), r.stored(whole)}
	}
	check := func(r *rig, y large, xs ...large) {
		g := input(r, 0)
		var parts []*twin.Value
		var wholes []*tensor.Tensor
		for _, x := range xs {
			parts, wholes = append(parts, x.Value), append(wholes, x.whole)
		}
		width := y.whole.Dim(1)
		want := append(twin.Grad(y.Mul(g.Slice(1, 0, width)).Sum(), parts...), y.Value)
		for i, got := range r.run(append(autograd.Grad(y.whole.Mul(g.whole.Slice(1, 0, width)).Sum(), wholes...), y.whole)...) {
			r.check(is(fmt.Sprint("result ", i), want[i].As(got.Take(0, sampled.Tensor))))
		}
	}
	fullSize(t, "RMSNorm", 20, func(r *rig) {
		x := input(r, 1)
		check(r, large{x.RMSNorm(1e-5), x.whole.RMSNorm(1e-5)}, x)
	})
	fullSize(t, "SwiGLU", 28, func(r *rig) {
		gate, up := input(r, 1), input(r, 2)
		check(r, large{gate.Map(twin.SiLU).Mul(up.Value), gate.whole.SiLU().Mul(up.whole)}, gate, up)
	})
	fullSize(t, "matmul", 16, func(r *rig) {
		x, w := input(r, 1), r.gaussian(tensor.BF16, 32, cols)
		check(r, large{x.MatMul(w.T()), x.whole.MatMul(w.Tensor.T())}, x)
	})
}
