package tensor

import (
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// MatMul multiplies matrices: [..., m, k] by [..., k, n] gives [..., m, n]. The
// leading axes broadcast. A vector counts as a row on the left and as a column
// on the right, and that axis is removed from the result. Sums of floats are
// fp32, and F32 operands are never rounded to fewer bits. Integers are multiplied
// and added in 32 bits, and the result is I32. Matrices of I8 take the device's 8-bit instructions,
// fastest if both are contiguous along k, as in x.MatMul(w.T()).
//
// Transposes cost nothing, and in a.MatMul(b).Add(c.MatMul(d)) both matmuls share one accumulator.
// So they do if the first is of I8, and is cast to F32, scaled by rows or columns, and cast to
// the type of the second. That last cast may then round only the total.
func (t *Tensor) MatMul(u *Tensor) *Tensor {
	numbers.require("MatMul", t, u)
	if t.Rank() == 0 || u.Rank() == 0 {
		panic(misuse("MatMul", "a scalar is not a matrix", t, u))
	}
	k := t.Dim(-1)
	if other := u.Dim(max(u.Rank()-2, 0)); k != other {
		panic(misuse("MatMul", fmt.Sprintf("inner sizes %d and %d differ", k, other), t, u))
	}
	switch {
	case u.Rank() == 1:
		return t.MatMul(u.Unsqueeze(1)).Squeeze(-1)
	case t.Rank() == 1:
		return t.Unsqueeze(0).MatMul(u).Squeeze(-2)
	case u.Rank() == 2 && t.Rank() > 2: // one tall matmul, not a batch of short ones
		rows := ir.Size(t.shape()[:t.Rank()-1])
		return t.reshape([]int{rows, k}).MatMul(u).reshape(withDim(t.shape(), t.Rank()-1, u.Dim(1)))
	}
	batch, ok := broadcastShapes(t.shape()[:t.Rank()-2], u.shape()[:u.Rank()-2])
	if !ok {
		panic(misuse("MatMul", "the leading axes do not broadcast", t, u))
	}
	m, n := t.Dim(-2), u.Dim(-1)
	plain := func(t, u *Tensor) *Tensor { return t.Unsqueeze(-2).Mul(u.T().Unsqueeze(-3)).Sum(-1) }
	sum := ir.DType(t.DType()).Sum()
	huge := max(m, n, k) > math.MaxInt32 // more than a GPU's tiles can count
	switch {
	case !t.DType().IsFloat() && (t.DType() != I8 || huge):
		return plain(t.Cast(I32), u.Cast(I32))
	case huge:
		return plain(t.Cast(F32), u.Cast(F32)).Cast(t.DType())
	}
	matrices := func(rows, cols int) []int { return slices.Concat(batch, []int{rows, cols}) }
	return apply(ir.OpMatMul, DType(sum), matrices(m, n), nil, t.expand(matrices(m, k)), u.expand(matrices(k, n)))
}
