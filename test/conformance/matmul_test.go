package conformance

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// A layout says which operands of a matmul are stored transposed, in the
// letters of BLAS.
type layout string

var layouts = []layout{"NN", "NT", "TN", "TT"}

// operands returns the [m, k] and [k, n] operands of a matmul, as views of what input makes.
func (l layout) operands(m, n, k int, input func(shape ...int) *twin.Value) (a, b *twin.Value) {
	matrix := func(letter byte, rows, cols int) *twin.Value {
		if letter == 'T' {
			return input(cols, rows).T()
		}
		return input(rows, cols)
	}
	return matrix(l[0], m, k), matrix(l[1], k, n)
}

func TestMatMulLayouts(t *testing.T) {
	t.Parallel()
	// Whole tiles; ragged but aligned to 16 bytes; aligned to nothing.
	for _, s := range [][3]int{{128, 128, 128}, {136, 72, 200}, {67, 45, 131}} {
		for _, l := range layouts {
			for _, d := range twin.Floats {
				each(t, fmt.Sprint(l, " ", d, s), func(r *rig) {
					a, b := l.operands(s[0], s[1], s[2], func(shape ...int) *twin.Value { return r.gaussian(d, shape...) })
					r.check(is("matmul", a.MatMul(b)))
				})
			}
		}
	}
}

func TestMatMulShapes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		a, b []int
	}{
		{"one element", []int{1, 1}, []int{1, 1}},
		{"outer", []int{40, 1}, []int{1, 24}},
		{"dot", []int{777}, []int{777}},
		{"matrix by vector", []int{200, 256}, []int{256}},
		{"vector by matrix", []int{256}, []int{256, 200}},
		{"few rows", []int{3, 136}, []int{136, 264}},
		{"to rank 16", []int{200, 256}, []int{256, 16}},
		{"from rank 16", []int{200, 16}, []int{16, 256}},
		{"rank 3", []int{70, 3}, []int{3, 50}},
		{"long", []int{16, 4096}, []int{4096, 24}},
		{"long and odd", []int{5, 3001}, []int{3001, 7}},
		{"tall", []int{3, 5, 7, 24}, []int{24, 40}},
		{"batched", []int{2, 3, 40, 32}, []int{2, 3, 32, 72}},
		{"batched and odd", []int{5, 9, 13}, []int{5, 13, 7}},
		{"broadcast", []int{2, 1, 24, 16}, []int{3, 16, 24}},
		{"shared left", []int{33, 24}, []int{4, 24, 40}},
		{"empty K", []int{4, 0}, []int{0, 5}},
		{"no rows", []int{0, 8}, []int{8, 5}},
	} {
		for _, d := range twin.Floats {
			each(t, c.name+"/"+d.String(), func(r *rig) {
				a, b := r.gaussian(d, c.a...), r.gaussian(d, c.b...)
				r.check(r.withGradients("matmul", a.MatMul(b), a, b)...)
			})
		}
	}
	for _, d := range twin.Integers {
		each(t, "integers/"+d.String(), func(r *rig) {
			r.check(is("matmul", r.gaussian(d, 2, 9, 37).MatMul(r.gaussian(d, 37, 11))))
		})
	}
}

// TestMatMulRange fails if bf16 is multiplied with fp16's range, fp32 with fewer
// bits, or fp16 summed in fp16, or if what lies beyond an edge reaches a sum.
func TestMatMulRange(t *testing.T) {
	t.Parallel()
	for _, d := range twin.Floats {
		each(t, d.String(), func(r *rig) {
			scale := map[tensor.DType]float64{tensor.F32: 1e20, tensor.BF16: 1e20, tensor.F16: 1e4}[d]
			large, small := twin.Gaussian(r.rand, d, scale, 24, 40), twin.Gaussian(r.rand, d, 0.1/scale, 40, 24)
			special := twin.Tabulate(d, func(i int) float64 { return map[int]float64{40: inf, 200: nan, 959: -inf}[i] + 1 }, 24, 40)
			upDown := twin.Tabulate(d, func(i int) float64 { return float64(300 - i%512/256*600) }, 24, 512)
			r.check(is("large by small", large.MatMul(small)), is("Inf and NaN", special.MatMul(r.gaussian(d, 40, 24))),
				is("partial sums past 65504", upDown.MatMul(twin.Whole(r.rand, d, 1, 3, 512, 24))))
		})
	}
}

func TestMatMulFusion(t *testing.T) {
	t.Parallel()
	type inputs = func(shape ...int) *twin.Value
	for name, f := range map[string]func(r *rig, in inputs, m, n, k int) *twin.Value{
		"bias and activation": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, k).MatMul(in(n, k).T()).MulConst(0.125).Add(in(n)).Map(twin.GELUTanh)
		},
		"residual and row scale": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, k).MatMul(in(k, n)).Mul(in(m, 1)).Add(in(m, n))
		},
		"gate": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			x := in(m, k).MulConst(0.125)
			return x.MatMul(in(n, k).T()).Map(twin.SiLU).Mul(x.MatMul(in(n, k).T()))
		},
		"transposed result": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, k).MatMul(in(k, n)).T().Add(in(n, m))
		},
		"widened result": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, k).MatMul(in(k, n)).Cast(tensor.F32).MulConst(3)
		},
		"softmax of rows": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, k).MatMul(in(k, n)).MulConst(0.125).Softmax(1)
		},
		"norm of rows": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, k).MatMul(in(n, k).T()).Add(in(m, n)).RMSNorm(1e-6).Mul(in(n))
		},
		"weighted sum of rows": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			y := in(2, m, k).MatMul(in(2, k, n))
			return y.Mul(in(n)).Sum(2).Add(y.Max(2))
		},
		"sum over a broadcast as long as a row": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m/8, k).MatMul(in(k, n)).Unsqueeze(2).Mul(in(m/8, n, n)).Sum(2)
		},
		"one row": func(_ *rig, in inputs, _, n, k int) *twin.Value {
			x := in(1, 8*k).RMSNorm(1e-6).Mul(in(8 * k))
			return x.MatMul(in(n, 8*k).T()).Add(in(1, 16).MatMul(in(n, 16).T())).Add(in(n))
		},
		"LoRA": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			x := in(m, k)
			return x.MatMul(in(n, k).T()).Add(x.MatMul(in(16, k).T()).MulConst(0.125).MatMul(in(n, 16).T()))
		},
		"three matmuls": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, k).MatMul(in(k, n)).Add(in(m, n)).Add(in(24, m).T().MatMul(in(24, n))).Add(in(m, 5).MatMul(in(n, 5).T()))
		},
		"computed operand": func(_ *rig, in inputs, m, _, k int) *twin.Value {
			return in(m, k).Mul(in(k)).Map(twin.Tanh).MatMul(in(16, k).T())
		},
		"dropped operand": func(r *rig, in inputs, m, _, k int) *twin.Value {
			return in(m, k).Dropout(0.5, r.gaussian(tensor.I32, m)).MatMul(in(16, k).T())
		},
		"windows": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m+3, k+16).Slice(0, 3, m+3).Slice(1, 8, k+8).MatMul(in(k, n+8).Slice(1, 1, n+1))
		},
		"gathered rows": func(r *rig, in inputs, m, n, k int) *twin.Value {
			return in(20, k).Take(0, twin.Whole(r.rand, tensor.I32, 0, 20, m)).MatMul(in(n, k).T())
		},
		"some of a batch": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			needed := twin.Tabulate(tensor.Bool, func(i int) float64 { return float64(i % 2) }, 2, 1, 1)
			return twin.Where(needed, in(2, m/4, 8*k).MatMul(in(2, 8*k, n)), in(n))
		},
		"an operand shared with a skinny matmul": func(r *rig, in inputs, m, _, k int) *twin.Value {
			x := in(20, k).Take(0, twin.Whole(r.rand, tensor.I32, 0, 20, m)).MulConst(0.5)
			return x.MatMul(in(k, 8)).MatMul(in(8, 136)).Add(x.MatMul(in(k, 136)))
		},
		"heads": func(_ *rig, in inputs, m, n, k int) *twin.Value {
			return in(m, 2, k).Permute(1, 0, 2).MatMul(in(n, 2, k).Permute(1, 2, 0))
		},
	} {
		for _, c := range []struct {
			d       tensor.DType
			m, n, k int
		}{{tensor.BF16, 136, 72, 96}, {tensor.F16, 35, 70, 45}, {tensor.F32, 72, 40, 48}} {
			each(t, fmt.Sprintf("%s/%v", name, c), func(r *rig) {
				var xs []*twin.Value
				y := f(r, func(shape ...int) *twin.Value {
					xs = append(xs, r.gaussian(c.d, shape...))
					return xs[len(xs)-1]
				}, c.m, c.n, c.k)
				r.check(r.withGradients(name, y, xs...)...)
			})
		}
	}
}

// TestSkinnyMatMuls has LoRA's matmuls on a computed input, forward and for both gradients.
func TestSkinnyMatMuls(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		d                       tensor.DType
		batch, tokens, in, rank int
	}{{tensor.BF16, 1, 72, 600, 16}, {tensor.F16, 2, 64, 72, 6}} {
		each(t, fmt.Sprint(c), func(r *rig) {
			x := r.gaussian(c.d, c.batch, c.tokens, c.in).Mul(r.gaussian(c.d, c.in)).Mul(r.gaussian(c.d, c.tokens, 1))
			a := r.gaussian(c.d, c.batch, c.rank, c.in)
			r.check(r.withGradients("down", x.MatMul(a.T()), a)...)
			r.check(is("up", x.MatMul(r.gaussian(c.d, c.batch, c.in, c.rank))), is("left", a.MatMul(x.T())))
		})
	}
}

// TestLargeMatMuls reaches the large tilings, blocks that take several tiles, and K axes
// that are split many ways.
func TestLargeMatMuls(t *testing.T) {
	t.Parallel()
	for i, s := range [][3]int{{2048, 4096, 448}, {4104, 2312, 200}, {2051, 1029, 333}, {1536, 1536, 1024}, {16, 4096, 4096}, {64, 72, 100000}} {
		for j, l := range layouts {
			d := twin.Floats[(i+j)%3]
			each(t, fmt.Sprint(l, " ", d, s), func(r *rig) { r.largeMatMul(d, l, s[0], s[1], s[2]) })
		}
	}
}

// largeMatMul checks every element of a matmul at the cost of a small one: the rows of A
// and the columns of B repeat, with prime periods so that no two tiles are alike. The terms
// are -1, 0 and 1, and so add exactly.
func (r *rig) largeMatMul(d tensor.DType, l layout, m, n, k int) {
	r.needs(m * n * k)
	p, q := min(m, 31), min(n, 29)
	a, b := twin.Whole(r.rand, d, -1, 2, p, k), twin.Whole(r.rand, d, -1, 2, k, q)
	repeated := func(x *twin.Value, axis, extent int, letter byte) *tensor.Tensor {
		t := x.Tensor.Take(axis, tensor.Arange(extent).Rem(tensor.Full(tensor.I32, float64(x.Shape()[axis]))))
		if letter == 'T' {
			return r.stored(t.T()).T()
		}
		return r.stored(t)
	}
	raw, err := r.run(repeated(a, 0, m, l[0]).MatMul(repeated(b, 1, n, l[1])))[0].Bytes()
	require.NoError(r, err)
	product := a.MatMul(b)
	sums, d := product.Want(), product.DType()
	for i := range sums {
		sums[i].Value = twin.Round(d, sums[i].Value)
	}
	got := func(i int) float64 { return twin.Decode(d, raw, i) }
	want := func(i int) float64 { return sums[i/n%p*q+i%n%q].Value }
	var wrong []int
	for i := range m * n {
		if got(i) != want(i) {
			wrong = append(wrong, i)
		}
	}
	if len(wrong) > 0 {
		r.Error(describe(wrong, []int{m, n}, got, func(i int) any { return want(i) }))
	}
}

// stored returns x as a tensor in memory, which no later kernel can fuse with.
func (r *rig) stored(x *tensor.Tensor) *tensor.Tensor {
	v := tensor.NewVar("input", x)
	r.Cleanup(v.Free)
	return v.Value()
}
