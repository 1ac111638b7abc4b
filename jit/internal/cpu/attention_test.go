package cpu

import (
	"testing"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
)

func TestAttention(t *testing.T) {
	attend := func(dtype tensor.DType, batch, queries, keys, heads, kvHeads, dim int, o tensor.AttentionOptions) []val {
		q, k, v := input(dtype, batch, queries, heads, dim), input(dtype, batch, keys, kvHeads, dim), input(dtype, batch, keys, kvHeads, dim)
		out := tensor.Attention(q, k, v, o)
		return append(autograd.Grad(out.Mul(input(dtype, out.Shape()...)).Sum(), q, k, v), out)
	}
	type options = tensor.AttentionOptions
	checkAll(t, map[string][]val{
		"causal, grouped": attend(tensor.F32, 1, 100, 100, 3, 1, 16, options{Causal: true}),
		"one query":       attend(tensor.F32, 2, 1, 200, 4, 2, 80, options{}),
		"many heads":      attend(tensor.F32, 2, 5, 7, 9, 9, 3, options{Causal: true}),
		"any intervals":   attend(tensor.F32, 2, 70, 210, 1, 1, 5, options{Start: indices(250, 2, 70).AddConst(-9), End: indices(260, 2, 70)}),
		"nothing seen":    attend(tensor.F32, 1, 3, 4, 1, 1, 8, options{End: indices(1)}),
		"capped bf16":     attend(tensor.BF16, 1, 40, 99, 2, 1, 20, options{SoftCap: 2, Scale: 0.7}),
	})
}
