package conformance

import (
	"testing"

	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// A scatter changes a copy of its input in place, so a skinny matmul of that input cannot read the copy.
func TestSkinnyMatMulOfWhatIsScatteredInto(t *testing.T) {
	t.Parallel()
	each(t, "rows", func(r *rig) {
		x := r.gaussian(tensor.F32, 24, 32).AddConst(1)
		scattered := x.Scatter(0, twin.Whole(r.rand, tensor.I32, 0, 24, 1, 1), r.gaussian(tensor.F32, 1, 32))
		r.check(is("scatter", scattered), is("matmul", x.MatMul(r.gaussian(tensor.F32, 32, 4))))
	})
}

// A thread of a skinny matmul evaluates the function 64 times at once, which must not spill.
func TestSkinnyMatMulsOfFunctions(t *testing.T) {
	t.Parallel()
	for _, f := range []twin.Unary{twin.Exp, twin.Log, twin.Sqrt, twin.Cos, twin.Tanh, twin.Erf, twin.SiLU, twin.Pow(-2)} {
		each(t, f.Name, func(r *rig) {
			const d, n = tensor.BF16, 64
			x := r.gaussian(d, n, n).Map(twin.Abs).AddConst(1).Map(f)
			r.check(is("left", r.gaussian(d, 8, n).MatMul(x)))
		})
	}
}

func TestFactorsOfInt8MatMuls(t *testing.T) {
	t.Parallel()
	const m, n, k = 24, 40, 32
	sums := func(r *rig) *twin.Value { return r.int8s(m, k).MatMul(r.int8s(n, k).T()).Cast(tensor.F32) }
	each(t, "that are outputs too", func(r *rig) {
		rows, cols := r.gaussian(tensor.F32, m, 1).Expand(m, n), r.gaussian(tensor.F32, 1, n).Expand(m, n)
		r.check(is("scaled", sums(r).Mul(rows).Mul(cols)), is("rows", rows), is("columns", cols))
	})
	each(t, "that are updated", func(r *rig) {
		r.check(updated("scale", r.gaussian(tensor.F32, m, 1), func(scale *twin.Value) (_, _ *twin.Value) {
			return scale.AddConst(1), sums(r).Mul(scale).Mul(scale)
		})...)
	})
	each(t, "in a long chain", func(r *rig) {
		y := sums(r)
		for range 12 {
			y = y.Mul(r.gaussian(tensor.F32, n))
		}
		r.check(is("scaled", y))
	})
}

// Any I8 tensor is an operand, though the tensor cores want aligned K-major matrices.
func TestInt8OperandsThatAreNoMatrices(t *testing.T) {
	t.Parallel()
	for name, operand := range map[string]func(r *rig) *twin.Value{
		"constant":       func(*rig) *twin.Value { return twin.Full(tensor.I8, -3, 32, 32) },
		"repeated row":   func(r *rig) *twin.Value { return r.int8s(1, 32).Expand(32, 32) },
		"repeated value": func(r *rig) *twin.Value { return r.int8s(32, 1).Expand(32, 32) },
		"mask":           func(r *rig) *twin.Value { return r.gaussian(tensor.Bool, 32, 32).Cast(tensor.I8) },
		"taken rows":     func(r *rig) *twin.Value { return r.int8s(5, 32).Take(0, twin.Whole(r.rand, tensor.I32, 0, 5, 32)) },
		"overlapping":    func(r *rig) *twin.Value { return r.int8s(32+31*16).Unfold(0, 32, 16, 1) },
		"many axes":      func(r *rig) *twin.Value { return r.int8s(2, 2, 2, 2, 32, 32).Permute(3, 2, 1, 0, 4, 5) },
		"batch last":     func(r *rig) *twin.Value { return r.int8s(32, 32, 16).Permute(2, 0, 1) },
	} {
		each(t, name, func(r *rig) {
			x := operand(r)
			r.check(is("left", x.MatMul(r.int8s(32, 8))), is("right", r.int8s(3, 32).MatMul(x)), is("both", x.T().MatMul(x)))
		})
	}
}

// A skinny matmul long after its operand computes that again, here from a Var that is updated in between.
func TestLateSkinnyMatMulOfAnUpdatedVar(t *testing.T) {
	t.Parallel()
	each(t, "bf16", func(r *rig) {
		const d, n = tensor.BF16, 64
		x := r.gaussian(d, n, n)
		v := tensor.NewVar("x", x.Tensor)
		x = x.Stored(v.Value())
		operand, next := x.Map(twin.Sin), x.AddConst(1)
		early, update := operand.MatMul(r.gaussian(d, n, 2*n+8)), next.As(v.Set(next.Tensor))
		between := r.gaussian(tensor.I32, 4)
		for i := range 200 {
			between = between.AddConst(float64(i + 1))
		}
		r.check(is("early", early), is("update", update), is("between", between), is("late", r.gaussian(d, 8, n).MatMul(operand)))
	})
}
