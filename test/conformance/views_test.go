package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

func TestViews(t *testing.T) {
	t.Parallel()
	for _, d := range twin.DTypes {
		each(t, d.String(), func(r *rig) {
			x, u := r.gaussian(d, 3, 10, 16), r.gaussian(d, 3, 7, 16)
			var claims []claim
			for _, c := range []claim{
				is("Permute", x.Permute(2, 0, 1)),
				is("T of Reshape", x.Reshape(24, 20).T()),
				is("aligned Slice", x.Slice(2, 8, 16)),
				is("odd Slices", x.Slice(1, 1, 8).Slice(2, 3, 14)),
				is("empty Slice", x.Slice(1, 4, 4)),
				is("Expand", x.Slice(1, 2, 3).Expand(2, 3, 5, 16)),
				is("overlapping windows", x.Unfold(1, 3, 1, 1).Unfold(3, 5, 2, 1)),
				is("windows with gaps", x.Unfold(1, 2, 4, 1)),
				is("dilated windows", x.Unfold(2, 3, 2, 4)),
				is("Pad", x.Pad(2, 3, 1).Pad(0, 0, 2)),
				is("Concat", twin.Concat(1, x, u, x.Slice(1, 0, 0), x)),
				is("swapped halves", twin.Concat(2, x.Slice(2, 8, 16), x.Slice(2, 0, 8))),
			} {
				claims = append(claims, r.withGradients(c.name, c.Value, x)...)
			}
			r.check(claims...)
		})
	}
	each(t, "many parts", func(r *rig) {
		parts := make([]*twin.Value, 150)
		for i := range parts {
			parts[i] = r.gaussian(tensor.BF16, 2, 1+i%3)
		}
		r.check(r.withGradients("Concat", twin.Concat(1, parts...), parts[0], parts[77], parts[149])...)
	})
	each(t, "large transpose", func(r *rig) {
		r.check(is("even", r.gaussian(tensor.BF16, 256, 192).T()), is("odd", r.gaussian(tensor.F32, 3, 131, 67).T()))
	})
}

func TestGatherScatter(t *testing.T) {
	t.Parallel()
	for i, d := range twin.DTypes {
		each(t, d.String(), func(r *rig) {
			axis, x := i%3, r.gaussian(d, 5, 6, 9)
			shape := x.Shape()
			shape[axis] = 11 // more than fit, so some collide
			indices := twin.Whole(r.rand, twin.Integers[i%3], 0, x.Shape()[axis], shape...)
			values := r.gaussian(d, shape...)
			claims := r.withGradients("Gather", x.Gather(axis, indices), x)
			claims = append(claims, r.withGradients("Scatter", x.Scatter(axis, indices, values), x, values)...)
			if d != tensor.Bool {
				claims = append(claims, r.withGradients("ScatterAdd", x.ScatterAdd(axis, indices, values), x, values)...)
			}
			r.check(claims...)
		})
	}
	for _, c := range []struct{ words, width, tokens int }{{50, 64, 40}, {3, 8, 700}, {1000, 1, 333}, {17, 13, 1}, {4, 8, 0}} {
		each(t, fmt.Sprintf("embedding %+v", c), func(r *rig) {
			table := r.gaussian(tensor.BF16, c.words, c.width)
			r.check(r.withGradients("Take", table.Take(0, twin.Whole(r.rand, tensor.I32, 0, c.words, 2, c.tokens)), table)...)
		})
	}
	// Whole numbers add exactly in any order, so one lost or repeated term shows.
	for i, c := range []struct{ rows, targets, indices, width int }{{1, 1, 2100, 8}, {1, 3, 1057, 5}, {2, 700, 1024, 4}, {3, 9, 65, 1}} {
		each(t, fmt.Sprintf("many indices %+v", c), func(r *rig) {
			d := []tensor.DType{tensor.F32, tensor.BF16, tensor.I32, tensor.F16}[i]
			x, values := twin.Whole(r.rand, d, 0, 9, c.rows, c.targets, c.width), twin.Whole(r.rand, d, 1, 4, c.rows, c.indices, c.width)
			indices := twin.Whole(r.rand, tensor.I32, 0, c.targets, c.rows, c.indices, 1)
			own := twin.Whole(r.rand, tensor.I32, 0, c.targets, values.Shape()...)
			r.check(is("ScatterAdd", x.ScatterAdd(1, indices, values)), is("Scatter", x.Scatter(1, indices, values)),
				is("ScatterAdd by element", x.ScatterAdd(1, own, values)))
		})
	}
	each(t, "16-bit sums are rounded once", func(r *rig) {
		ones := twin.Full(tensor.BF16, 1, 1024, 8)
		sums := r.run(twin.Full(tensor.BF16, 0, 2, 8).ScatterAdd(0, twin.Full(tensor.I32, 1, 1024, 1), ones).Tensor)[0]
		assert.Equal(r, []float32{0, 1024}, r.read(sums)[7:9])
	})
	each(t, "one index for each row", func(r *rig) {
		x, labels := r.gaussian(tensor.BF16, 7, 19), twin.Whole(r.rand, tensor.I32, 0, 19, 7, 1)
		r.check(append(r.withGradients("Gather", x.Gather(1, labels), x),
			is("Scatter", twin.Full(tensor.BF16, 2, 7, 19).Scatter(1, labels, x.Slice(1, 0, 1))))...)
	})
	each(t, "computed indices", func(r *rig) {
		x, order := r.gaussian(tensor.F32, 9, 31), twin.Whole(r.rand, tensor.I32, 0, 31, 31)
		r.check(is("twice removed", x.Take(1, order.Take(0, twin.Arange(31).MulConst(7).Zip(twin.Rem, twin.Full(tensor.I32, 31))))),
			is("at the maximum", x.Gather(1, x.ArgMax(1).Unsqueeze(1))))
	})
}

func TestIndexOutOfRange(t *testing.T) {
	t.Parallel()
	const rows = 24
	for name, op := range map[string]func(x, at *tensor.Tensor) *tensor.Tensor{
		"Take":            func(x, at *tensor.Tensor) *tensor.Tensor { return x.Take(0, at) },
		"Take summed":     func(x, at *tensor.Tensor) *tensor.Tensor { return x.Take(0, at).Sum(1) },
		"Take multiplied": func(x, at *tensor.Tensor) *tensor.Tensor { return x.Take(0, at).MatMul(x.Slice(0, 0, 8)) },
		"Take of a const": func(_, at *tensor.Tensor) *tensor.Tensor { return tensor.Zeros(tensor.F32, rows).Take(0, at) },
		"Gather":          func(x, at *tensor.Tensor) *tensor.Tensor { return x.Gather(0, at.Unsqueeze(1)) },
		"Scatter":         func(x, at *tensor.Tensor) *tensor.Tensor { return x.Scatter(0, at.Unsqueeze(1), x) },
		"ScatterAdd":      func(x, at *tensor.Tensor) *tensor.Tensor { return x.ScatterAdd(0, at.Unsqueeze(1), x) },
		"ScatterAdd of many indices": func(x, at *tensor.Tensor) *tensor.Tensor {
			return x.ScatterAdd(0, at.Expand(20, rows).Reshape(-1, 1), tensor.Full(tensor.F32, 1))
		},
		"Take of matrices": func(x, at *tensor.Tensor) *tensor.Tensor {
			w := x.Cast(tensor.BF16).Unsqueeze(1).Expand(rows, 32, 8)
			return w.MatMul(w.Take(0, at).T())
		},
		"Take of pages": func(x, at *tensor.Tensor) *tensor.Tensor {
			keys := x.Unsqueeze(1).Expand(rows, 32, 8).Take(0, at).Reshape(-1, 1, 8)
			return tensor.Attention(x.Slice(0, 0, 1).Unsqueeze(1), keys, keys, tensor.AttentionOptions{})
		},
		"Scatter one-hot": func(x, at *tensor.Tensor) *tensor.Tensor {
			return tensor.Zeros(tensor.F32, rows, rows).Scatter(1, at.Unsqueeze(1), x.Slice(1, 0, 1))
		},
		"CrossEntropy": func(x, at *tensor.Tensor) *tensor.Tensor { return x.MatMul(x.T()).CrossEntropy(at) },
		"LinearCrossEntropy": func(x, at *tensor.Tensor) *tensor.Tensor {
			return x.LinearCrossEntropy(x, at, tensor.LossOptions{})
		},
	} {
		each(t, name, func(r *rig) {
			x, indices := r.gaussian(tensor.F32, rows, 8).Tensor, make([]int32, rows)
			for _, bad := range []int32{rows, -1, 1 << 30, -1 << 31} {
				indices[13] = rows - 1
				_, err := r.run(op(x, tensor.FromSlice(indices)))[0].Bytes()
				require.NoError(r, err, "an error must not outlive its run")
				indices[13] = bad
				y := op(x, tensor.FromSlice(indices))
				require.NoError(r, r.dev.Run(r.Context(), y))
				_, err = y.Bytes()
				assert.ErrorIs(r, err, jit.ErrIndex, "index %d", bad)
				caller, _, _ := strings.Cut(name, " ")
				assert.ErrorContains(r, err, caller+": an index is out of range: it must be in [0, 24)")
			}
		})
	}
}
