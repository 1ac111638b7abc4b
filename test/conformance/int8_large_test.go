package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/tensor"
)

// TestLargeScaledInt8MatMuls reaches the largest tiles and their deferred epilogue. The terms are
// -1, 0 and 1 and the scales are signs, so the sums are small integers, which 16 bits hold exactly.
func TestLargeScaledInt8MatMuls(t *testing.T) {
	t.Parallel()
	const m, n, k = 2056, 4096, 768
	for _, d := range []tensor.DType{tensor.BF16, tensor.F16} {
		each(t, d.String(), func(r *rig) {
			r.needs(m * n * k)
			seed := int32(0)
			draw := func(values float64, shape ...int) *tensor.Tensor {
				seed++
				return tensor.Uniform(tensor.Scalar(seed), shape...).MulConst(values).Floor()
			}
			terms := func(d tensor.DType, shape ...int) *tensor.Tensor {
				return r.stored(draw(3, shape...).AddConst(-1).Cast(d))
			}
			signs := func(shape ...int) *tensor.Tensor { return r.stored(draw(2, shape...).MulConst(2).AddConst(-1)) }
			x, w, rows, cols := terms(tensor.I8, m, k), terms(tensor.I8, n, k), signs(m, 1), signs(n)
			u, b := terms(d, m, 16), terms(d, n, 16)
			got := x.MatMul(w.T()).Cast(tensor.F32).Mul(rows).Mul(cols).Cast(d).Add(u.MatMul(b.T()))
			want := x.Cast(d).MatMul(w.Cast(d).T()).Mul(rows.Mul(cols).Cast(d)).Add(r.stored(u.MatMul(b.T())))
			require.Equal(r, []float32{0}, r.read(r.run(got, r.stored(got).Sub(want).Abs().Max().Cast(tensor.F32))[1]))
		})
	}
}
