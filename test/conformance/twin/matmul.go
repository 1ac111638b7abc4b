package twin

import (
	"slices"

	"github.com/heddle-ml/heddle/tensor"
)

// MatMul is the twin of [tensor.Tensor.MatMul].
func (x *Value) MatMul(u *Value) *Value {
	t, d, xRank, uRank := x.Tensor.MatMul(u.Tensor), x.dtype, len(x.shape), len(u.shape)
	switch {
	case uRank == 1:
		return x.MatMul(u.Unsqueeze(1)).Squeeze(xRank - 1).As(t)
	case xRank == 1:
		return x.Unsqueeze(0).MatMul(u).Squeeze(uRank - 2).As(t)
	case !d.IsFloat():
		return x.Cast(tensor.I32).Unsqueeze(xRank).Mul(u.Cast(tensor.I32).Unsqueeze(uRank - 2)).Sum(max(xRank, uRank) - 1).As(t)
	case uRank == 2 && xRank > 2:
		return x.Reshape(size(x.shape[:xRank-1]), u.shape[0]).MatMul(u).Reshape(with(x.shape, xRank-1, u.shape[1])...).As(t)
	}
	batch, m, k, n := common(x.shape[:xRank-2], u.shape[:uRank-2]), x.shape[xRank-2], x.shape[xRank-1], u.shape[uRank-1]
	matrices := func(rows, cols int) []int { return slices.Concat(batch, []int{rows, cols}) }
	a, b := x.Expand(matrices(m, k)...), u.Expand(matrices(k, n)...)
	each := func(operands func(nth func(spans []Span, rows, cols int) matrix) (a, b matrix)) (all []Span) {
		for i := range size(batch) {
			nth := func(spans []Span, rows, cols int) matrix { return dense(spans[i*rows*cols:], rows, cols) }
			for _, s := range matmul(operands(nth)) {
				// A sum of matmuls may be rounded once, instead of term by term.
				all = append(all, s.widened(Roundoff(d), 0).computed(d))
			}
		}
		return all
	}
	type picker = func([]Span, int, int) matrix
	spans := each(func(nth picker) (_, _ matrix) { return nth(a.spans, m, k), nth(b.spans, k, n) })
	return pair(t, d, matrices(m, n), spans).from(func(g []Span, input int) []Span {
		if input == 0 {
			return each(func(nth picker) (_, _ matrix) { return nth(g, m, n), nth(b.spans, k, n).t() })
		}
		return each(func(nth picker) (_, _ matrix) { return nth(a.spans, m, k).t(), nth(g, m, n) })
	}, a, b)
}

// RoundSums is Cast for integer sums that have been scaled. They count as a matmul's result, so
// their rounding may be left to the end of a sum of matmuls.
func (x *Value) RoundSums(d tensor.DType) *Value {
	spans := tabulate(len(x.spans), func(i int) Span { return x.spans[i].widened(Roundoff(d), 0).computed(d) })
	return pair(x.Tensor.Cast(d), d, x.shape, spans)
}
