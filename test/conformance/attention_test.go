package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

type attentionCase struct {
	name                                      string
	batch, queries, keys, heads, kvHeads, dim int
	mask                                      func(r *rig, c attentionCase) twin.Mask
	scale, softCap                            float64
}

func unmasked(*rig, attentionCase) twin.Mask { return twin.Mask{} }
func causal(*rig, attentionCase) twin.Mask   { return twin.Mask{Causal: true} }

func (c attentionCase) perQuery(f func(query int) int) *twin.Value {
	return twin.Tabulate(tensor.I32, func(i int) float64 { return float64(f(i % c.queries)) }, c.batch, c.queries)
}

// packed masks packed sequences, each starting at one of starts.
func packed(starts ...int) func(*rig, attentionCase) twin.Mask {
	return func(_ *rig, c attentionCase) twin.Mask {
		return twin.Mask{Causal: true, Start: c.perQuery(func(query int) (start int) {
			for _, s := range starts {
				if s <= query {
					start = s
				}
			}
			return start
		})}
	}
}

func window(width int) func(*rig, attentionCase) twin.Mask {
	return func(_ *rig, c attentionCase) twin.Mask {
		return twin.Mask{Causal: true, Start: c.perQuery(func(query int) int { return query + c.keys - c.queries + 1 - width })}
	}
}

// scattered gives random intervals, including empty, reversed and out-of-range ones.
func scattered(r *rig, c attentionCase) twin.Mask {
	return twin.Mask{
		Start: c.perQuery(func(int) int { return r.rand.IntN(c.keys) - c.keys/4 }),
		End:   c.perQuery(func(int) int { return r.rand.IntN(c.keys) + c.keys/4 }),
	}
}

// filled is a cache of which only the first keys are in use.
func filled(keys int) func(*rig, attentionCase) twin.Mask {
	return func(*rig, attentionCase) twin.Mask { return twin.Mask{End: twin.Of(tensor.I32, float64(keys))} }
}

var attentionCases = []attentionCase{
	{"plain", 1, 128, 128, 1, 1, 64, unmasked, 0, 0},
	{"causal", 1, 300, 300, 1, 1, 64, causal, 0, 0},
	{"causal, head 128", 1, 200, 200, 2, 1, 128, causal, 0, 0},
	{"grouped and batched", 2, 70, 70, 6, 2, 32, causal, 0, 0},
	{"cross", 2, 37, 150, 2, 2, 64, unmasked, 0.2, 0},
	{"fewer queries", 1, 50, 181, 2, 1, 64, causal, 0, 0},
	{"fewer keys", 1, 181, 50, 1, 1, 64, causal, 0, 0},
	{"packed", 1, 330, 330, 2, 1, 64, packed(5, 63, 64, 129, 130, 256), 0, 0},
	{"window", 1, 270, 270, 1, 1, 64, window(40), 0, 0},
	{"scattered", 2, 140, 200, 1, 1, 64, scattered, 0, 0},
	{"nothing seen", 1, 70, 70, 2, 2, 64, filled(0), 0, 0},
	{"soft cap", 1, 100, 100, 2, 1, 64, causal, 0.5, 3},
	{"negative scale", 1, 40, 90, 1, 1, 64, causal, -0.125, 0},
	{"decoding", 2, 1, 1024, 8, 2, 64, filled(777), 0, 0},
	{"decoding, head 128", 1, 3, 600, 4, 1, 128, window(300), 0, 0},
	{"one key", 1, 5, 1, 2, 1, 16, unmasked, 0, 0},
	{"no key", 1, 5, 0, 2, 1, 16, unmasked, 0, 0},
	{"no query", 1, 0, 5, 2, 1, 16, unmasked, 0, 0},
}

func TestAttention(t *testing.T) {
	t.Parallel()
	for _, c := range attentionCases {
		for _, d := range twin.Floats {
			each(t, c.name+"/"+d.String(), func(r *rig) { r.check(c.claims(r, d)...) })
		}
	}
}

func TestAttentionHeadSizes(t *testing.T) {
	t.Parallel()
	for i, dim := range []int{1, 3, 8, 16, 20, 40, 80, 96, 100, 160, 192, 255, 256, 264, 512, 1032} {
		for _, d := range twin.Floats {
			if dim == 256 || d == twin.Floats[i%3] {
				c := attentionCase{"", 1, 70, 83, 2, 1, dim, causal, 0, 0}
				each(t, fmt.Sprintf("%d/%v", dim, d), func(r *rig) { r.check(c.claims(r, d)...) })
			}
		}
	}
}

func TestAttentionValueSizes(t *testing.T) {
	t.Parallel()
	for i, size := range []struct{ queries, key, value int }{{70, 192, 128}, {70, 24, 72}, {70, 33, 5}, {1, 192, 128}, {1, 16, 40}} {
		d := twin.Floats[(i+1)%3]
		each(t, fmt.Sprintf("%v/%v", size, d), func(r *rig) {
			q, k, v := r.gaussian(d, 1, size.queries, 2, size.key), r.gaussian(d, 1, 83, 1, size.key), r.gaussian(d, 1, 83, 1, size.value)
			r.check(r.withGradients("attention", twin.Attention(q, k, v, twin.Mask{Causal: true}, 0, 0), q, k, v)...)
		})
	}
}

func TestAttentionSinks(t *testing.T) {
	t.Parallel()
	for i, c := range []attentionCase{
		{"window", 2, 70, 70, 4, 2, 64, window(20), 0, 0},
		{"scattered", 1, 30, 40, 4, 4, 16, scattered, 0.5, 3},
		{"decoding", 2, 1, 200, 4, 1, 64, filled(177), 0, 0},
		{"no key", 1, 5, 0, 4, 1, 16, unmasked, 0, 0},
	} {
		d := twin.Floats[(i+1)%3]
		for _, plain := range []bool{false, true} {
			if plain && d != tensor.F32 { // in 16 bits the plain ops round the scores
				continue
			}
			each(t, fmt.Sprintf("%s/%v/plain %v", c.name, d, plain), func(r *rig) {
				q := r.gaussian(d, c.batch, c.queries, c.heads, c.dim)
				k, v := r.gaussian(d, c.batch, c.keys, c.kvHeads, c.dim), r.gaussian(d, c.batch, c.keys, c.kvHeads, 24)
				sinks := twin.Tabulate(d, func(head int) float64 { return []float64{2.5, -1, math.Inf(-1), 9}[head] }, c.heads)
				mask := c.mask(r, c)
				out := twin.AttentionWithSinks(q, k, v, sinks, mask, c.scale, c.softCap)
				if plain {
					o := mask.Options()
					o.Scale, o.SoftCap, o.Sinks, o.Mask = c.scale, c.softCap, sinks.Tensor, tensor.Scalar(true)
					out = out.As(tensor.Attention(q.Tensor, k.Tensor, v.Tensor, o))
				}
				r.check(r.withGradients("attention", out, q, k, v, sinks)...)
			})
		}
	}
}

// On a card the backward kernels run side by side, and take their items in whatever order they come.
func TestAttentionGradientsRepeat(t *testing.T) {
	t.Parallel()
	for _, dim := range []int{32, 160} {
		unchecked.each(t, fmt.Sprintf("head %d", dim), func(r *rig) {
			const tokens, heads = 260, 8
			r.needs(3 * 4 * tokens * tokens * heads * dim)
			random := func(heads int) *tensor.Tensor { return r.gaussian(tensor.BF16, tokens, heads, dim).Tensor }
			q, k, v, g := random(heads), random(1), random(1), random(heads)
			gradients := func() (all []float32) {
				out := tensor.Attention(q, k, v, tensor.AttentionOptions{Causal: true})
				for _, grad := range r.run(autograd.Grad(out.Mul(g).Sum(), q, k, v)...) {
					all = append(all, r.read(grad)...)
				}
				return all
			}
			first := gradients()
			for range 2 {
				require.True(r, slices.Equal(first, gradients()))
			}
		})
	}
}

// TestAttentionLargeScores overflows a softmax that does not follow its running
// maximum, and underflows one that takes the maximum of hidden keys too.
func TestAttentionLargeScores(t *testing.T) {
	t.Parallel()
	for _, d := range twin.Floats {
		each(t, d.String(), func(r *rig) {
			const n, dim = 150, 64
			q := twin.Whole(r.rand, d, 1, 2, 1, n, 1, dim)
			k := twin.Tabulate(d, func(i int) float64 { return float64(i/dim-n/2)/4 + float64(r.rand.IntN(2)) }, 1, n, 1, dim)
			v := r.gaussian(d, 1, n, 1, dim)
			r.check(r.withGradients("attention", twin.Attention(q, k, v, twin.Mask{Causal: true}, 0, 0), q, k, v)...)
		})
	}
}

func (c attentionCase) claims(r *rig, d tensor.DType) []claim {
	q := r.gaussian(d, c.batch, c.queries, c.heads, c.dim)
	k, v := r.gaussian(d, c.batch, c.keys, c.kvHeads, c.dim), r.gaussian(d, c.batch, c.keys, c.kvHeads, c.dim)
	claims := r.withGradients("attention", twin.Attention(q, k, v, c.mask(r, c), c.scale, c.softCap), q, k, v)
	if c.dim < 16 || c.keys == 1 { // a row is too short to average its errors, or is 0 apart from its errors
		return claims
	}
	return near(attentionRoundings(d), claims)
}

// attentionRoundings bounds a row's error. In 16 bits, the weights, the result
// and the scores' gradients are each rounded once, and the gradient of a score is
// a difference that can double the error. In fp32 it is the scores, sums of up to
// 256 terms, whose error the exponential passes on.
func attentionRoundings(d tensor.DType) float64 {
	if d == tensor.F32 {
		return 128
	}
	return 6
}
