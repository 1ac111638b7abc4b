package conformance

import (
	"fmt"
	"testing"

	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

func (r *rig) int8s(shape ...int) *twin.Value {
	return twin.Whole(r.rand, tensor.I8, -128, 128, shape...)
}

func TestInt8MatMuls(t *testing.T) {
	t.Parallel()
	for _, s := range [][3]int{{48, 80, 144}, {35, 21, 45}} {
		for _, l := range layouts {
			each(t, fmt.Sprint(l, s), func(r *rig) {
				a, b := l.operands(s[0], s[1], s[2], r.int8s)
				r.check(is("matmul", a.MatMul(b)))
			})
		}
	}
	for name, f := range map[string]func(r *rig) *twin.Value{
		"one row":     func(r *rig) *twin.Value { return r.int8s(1, 256).MatMul(r.int8s(72, 256).T()) },
		"one element": func(r *rig) *twin.Value { return r.int8s(1, 1).MatMul(r.int8s(1, 1)) },
		"split K":     func(r *rig) *twin.Value { return r.int8s(5, 4096).MatMul(r.int8s(9, 4096).T()) },
		"broadcast":   func(r *rig) *twin.Value { return r.int8s(2, 1, 9, 32).MatMul(r.int8s(3, 32, 16)) },
		"sum": func(r *rig) *twin.Value {
			return r.int8s(20, 32).MatMul(r.int8s(32, 16)).Add(r.int8s(20, 7).MatMul(r.int8s(7, 16)))
		},
		"row sums": func(r *rig) *twin.Value { return r.int8s(40, 32).MatMul(r.int8s(24, 32).T()).Max(1) },
		"windows": func(r *rig) *twin.Value {
			return r.int8s(9, 40).Slice(1, 3, 35).MatMul(r.int8s(20, 48).Slice(1, 16, 48).T())
		},
		"computed": func(r *rig) *twin.Value {
			return r.int8s(9, 32).Add(r.int8s(32)).MatMul(r.int8s(32, 48).Add(r.int8s(32, 1)))
		},
		"picked": func(r *rig) *twin.Value {
			w, picks := r.int8s(3, 32, 48), twin.Whole(r.rand, tensor.I32, 0, 3, 4)
			return r.int8s(4, 5, 32).MatMul(w.Take(0, picks)).Cast(tensor.I8).MatMul(w.Take(0, picks).T())
		},
	} {
		each(t, name, func(r *rig) { r.check(is(name, f(r))) })
	}
}

// TestScaledInt8MatMuls has the sums of a quantised layer with LoRA, which share one accumulator.
func TestScaledInt8MatMuls(t *testing.T) {
	t.Parallel()
	for i, s := range [][3]int{{72, 64, 96}, {35, 21, 48}, {3, 40, 1024}} {
		for j, d := range twin.Floats {
			if testing.Short() && i != j {
				continue
			}
			each(t, fmt.Sprint(d, s), func(r *rig) {
				m, n, k := s[0], s[1], s[2]
				product := func() *twin.Value { return r.int8s(m, k).MatMul(r.int8s(n, k).T()) }
				scale := func(shape ...int) *twin.Value { return twin.Gaussian(r.rand, tensor.F32, 0.005, shape...) }
				lora := func(rank int) *twin.Value { return r.gaussian(d, m, rank).MatMul(r.gaussian(d, n, rank).T()) }
				forward := product().Cast(tensor.F32).Mul(scale(m, 1)).Mul(scale(n)).RoundSums(d).Add(lora(16))
				alone := product().Cast(tensor.F32).Mul(scale(n)).Mul(scale(m, 1)).Cast(d)
				backward := lora(8).Add(lora(40)).Add(product().Add(product()).Cast(tensor.F32).Mul(scale(m, 1).MulConst(0.01)).RoundSums(d))
				r.check(is("forward", forward.Add(r.gaussian(d, m, n))), is("backward", backward), is("alone", alone))
			})
		}
	}
}

func TestLargeInt8MatMuls(t *testing.T) {
	t.Parallel()
	for i, s := range [][3]int{{2048, 4096, 896}, {4104, 2320, 400}, {2051, 1029, 333}, {16, 4096, 4096}} {
		each(t, fmt.Sprint(layouts[i], s), func(r *rig) { r.largeMatMul(tensor.I8, layouts[i], s[0], s[1], s[2]) })
	}
}

func TestHadamard(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]func(r *rig, x *twin.Value) *twin.Value{
		"alone":       func(_ *rig, x *twin.Value) *twin.Value { return x.Hadamard() },
		"of a view":   func(r *rig, x *twin.Value) *twin.Value { return x.Add(r.gaussian(x.DType(), 96, 5).T()).Hadamard() },
		"transposed":  func(_ *rig, x *twin.Value) *twin.Value { return x.Hadamard().MulConst(0.5).T().Slice(0, 3, 50) },
		"column sums": func(_ *rig, x *twin.Value) *twin.Value { return x.Hadamard().Sum(0) },
		"short rows":  func(_ *rig, x *twin.Value) *twin.Value { return x.Hadamard().Reshape(20, 24).Sum(1) },
		"between sums": func(_ *rig, x *twin.Value) *twin.Value {
			y := x.RMSNorm(1e-6).Hadamard()
			return y.Mul(y.Sum(1).Unsqueeze(1))
		},
		"one row":     func(_ *rig, x *twin.Value) *twin.Value { y := x.Reshape(1, 480).Hadamard(); return y.Mul(y.Sum(1)) },
		"of row sums": func(_ *rig, x *twin.Value) *twin.Value { return x.Reshape(96, 5).Sum(1).Hadamard() },
		"with matmuls": func(r *rig, x *twin.Value) *twin.Value {
			return x.Hadamard().MatMul(r.gaussian(x.DType(), 64, 96).Hadamard().T()).Hadamard()
		},
	} {
		for _, d := range []tensor.DType{tensor.F32, tensor.BF16} {
			each(t, name+"/"+d.String(), func(r *rig) {
				x := r.gaussian(d, 5, 96)
				r.check(r.withGradients(name, f(r, x), x)...)
			})
		}
	}
	each(t, "of values that repeat", func(r *rig) {
		r.check(is("constant", twin.Full(tensor.F32, 2, 3, 64).Hadamard()), is("along rows", r.gaussian(tensor.F32, 3, 1).Expand(3, 96).Hadamard()),
			is("row sums", r.gaussian(tensor.F32, 5, 1).Expand(5, 32).Hadamard().Sum(1)), is("pairs", r.gaussian(tensor.F32, 80, 1).Expand(80, 2).Reshape(160).Hadamard()))
	})
	each(t, "in place", func(r *rig) {
		r.check(updated("x", r.gaussian(tensor.F32, 5, 96), func(x *twin.Value) (_, _ *twin.Value) { return x.Hadamard(), x.Sum(1) })...)
	})
	each(t, "into a transposed int8 operand", func(r *rig) {
		w := twin.Whole(r.rand, tensor.F32, -3, 4, 48, 160).Hadamard().Map(twin.Nearest).Cast(tensor.I8)
		r.check(is("matmul", r.int8s(7, 48).MatMul(w)))
	})
}
