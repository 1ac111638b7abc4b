package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// These graphs lie at the edges of the planner's rewrites.

// A fused 16-bit value may skip its rounding, but a sort must order the rounded values.
func TestSortOfComputedValuesIsInOrder(t *testing.T) {
	t.Parallel()
	for _, d := range twin.Floats {
		each(t, d.String(), func(r *rig) {
			x := r.gaussian(d, 1000).Tensor
			sorted, positions := x.MulConst(0.01).Exp().Sort(0, tensor.Ascending)
			results := r.run(sorted, positions.Cast(tensor.F32))
			values, order := r.read(results[0]), r.read(results[1])
			for i := 1; i < len(values); i++ {
				inOrder := values[i-1] < values[i] || values[i-1] == values[i] && order[i-1] < order[i]
				if !assert.True(r, inOrder, "%v from %v comes before %v from %v", values[i-1], order[i-1], values[i], order[i]) {
					break
				}
			}
		})
	}
}

// updated claims that a Var with the value of x is set to f of it.
func updated(name string, x *twin.Value, f func(x *twin.Value) (next, other *twin.Value)) []claim {
	v := tensor.NewVar(name, x.Tensor)
	next, other := f(x.Stored(v.Value()))
	return []claim{is(name, next.As(v.Set(next.Tensor))), is("beside "+name, other)}
}

func TestUpdatesBesideReductions(t *testing.T) {
	t.Parallel()
	for i, c := range []struct {
		shape []int
		axis  int
	}{{[]int{3, 4099}, 1}, {[]int{1, 5001}, 1}, {[]int{70, 10}, 0}, {[]int{3, 37, 6}, 1}, {[]int{1100, 3}, 0}} {
		for _, d := range []tensor.DType{twin.Floats[i%3], twin.Integers[i%3]} {
			each(t, fmt.Sprint(d, c.shape), func(r *rig) {
				x, y := r.gaussian(d, c.shape...), r.gaussian(d, c.shape...)
				r.check(updated("stored early", x, func(x *twin.Value) (_, _ *twin.Value) { return x.Add(y), x.Max(c.axis) })...)
				r.check(updated("stored last", x, func(x *twin.Value) (_, _ *twin.Value) {
					return x.Sub(x.Max(c.axis).Unsqueeze(c.axis)), x.Add(y).Sum(c.axis)
				})...)
			})
		}
	}
}

func TestSortedScattersOfEveryDType(t *testing.T) {
	t.Parallel()
	for _, d := range twin.DTypes {
		each(t, d.String(), func(r *rig) {
			const count = 70
			for _, extent := range []int{1, 5} {
				indices, values := twin.Whole(r.rand, tensor.I32, 0, extent, count, 1), r.gaussian(d, count, 3)
				r.check(updated("table", r.gaussian(d, extent, 3), func(x *twin.Value) (_, _ *twin.Value) {
					if d == tensor.Bool {
						return x.Scatter(0, indices, values), x.Scatter(0, twin.Full(tensor.I32, 0, count, 1), values)
					}
					return x.ScatterAdd(0, indices, twin.Full(d, 1, count, 3)), x.Scatter(0, indices, values)
				})...)
			}
			r.check(is("one-hot", twin.Full(d, 1, 4, 5).Scatter(1, twin.Whole(r.rand, tensor.I32, 0, 5, 4, 1), r.gaussian(d, 4, 1))))
		})
	}
}

func TestShortStridedReductions(t *testing.T) {
	t.Parallel()
	for _, d := range slices.Concat(twin.Floats, twin.Integers) {
		each(t, d.String(), func(r *rig) {
			x := r.gaussian(d, 3, 1030)
			r.check(is("sum", x.Sum(0)), is("max", x.Max(0)), is("min", x.Min(0)), is("arg-max", x.ArgMax(0)))
		})
	}
}

func TestSharedGradientsOfAFusedProjection(t *testing.T) {
	t.Parallel()
	const length, dim = 66, 8
	attend := func(qkv *twin.Value) (y, k *twin.Value) {
		head := func(i int) *twin.Value { return qkv.Slice(2, i*dim, (i+1)*dim).Reshape(1, length, 1, dim) }
		k = head(1)
		return twin.Attention(head(0), k, head(2), twin.Mask{}, 0, 0), k
	}
	each(t, "bf16", func(r *rig) {
		qkv := r.gaussian(tensor.BF16, 1, length, 3*dim)
		y, k := attend(qkv)
		r.check(r.withGradients("with the gradient of k", y, qkv, k)...)
		y = qkv.Through(autograd.Recompute, func(x *twin.Value) *twin.Value { y, _ := attend(x); return y })
		r.check(r.withGradients("recomputed", y, qkv)...)
		r.check(updated("qkv", qkv, func(x *twin.Value) (_, _ *twin.Value) {
			y, _ := attend(x)
			return twin.Grad(y.Mul(r.gaussian(tensor.BF16, y.Shape()...)).Sum(), x)[0], y
		})...)
	})
}

func TestGradientsOfFewLongWindows(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ size, stride, dilation int }{{40, 1, 1}, {38, 1, 1}, {18, 1, 2}, {12, 2, 3}, {35, 2, 1}} {
		each(t, fmt.Sprintf("%+v", c), func(r *rig) {
			x := r.gaussian(tensor.F32, 2, 40, 3)
			r.check(r.withGradients("Unfold", x.Unfold(1, c.size, c.stride, c.dilation), x)...)
		})
	}
}

// Single elements take short chunks, so their tree of partial sums has other spans.
func TestScattersOfSingleElements(t *testing.T) {
	t.Parallel()
	for _, extent := range []int{1, 3, 700} {
		each(t, fmt.Sprint(extent), func(r *rig) {
			const count = 4500 // more than three levels cover
			indices, values := twin.Whole(r.rand, tensor.I32, 0, extent, 2, count), twin.Whole(r.rand, tensor.I32, -9, 9, 2, count)
			x := r.gaussian(tensor.I32, 2, extent)
			r.check(is("added", x.ScatterAdd(1, indices, values)), is("replaced", x.Scatter(1, indices, values)))
		})
	}
}

// Rows of a Var are replaced by functions of old rows, with repeated indices, as recurrent states are in decoding.
func TestScattersThatReadTheirVar(t *testing.T) {
	t.Parallel()
	for i, c := range []struct{ extent, count, cols int }{{40, 37, 136}, {90, 70, 3}, {9, 1, 1}} {
		d := twin.Floats[i]
		each(t, fmt.Sprint(d, c), func(r *rig) {
			x, y := r.gaussian(d, c.extent, c.cols), r.gaussian(d, c.count, c.cols)
			to, from := twin.Whole(r.rand, tensor.I32, 0, c.extent, c.count, 1), twin.Whole(r.rand, tensor.I32, 0, c.extent, c.count, 1)
			for name, rows := range map[string]*twin.Value{"own rows": to, "other rows": from} {
				r.check(updated(name, x, func(x *twin.Value) (_, _ *twin.Value) {
					old := x.Gather(0, rows)
					return x.Scatter(0, to, old.Add(y)), old.Mul(y).Sum(1)
				})...)
			}
		})
	}
}
