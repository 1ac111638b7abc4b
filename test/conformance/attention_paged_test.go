package conformance

import (
	"fmt"
	"testing"

	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

func TestPagedAttention(t *testing.T) {
	t.Parallel()
	const pages = 9
	for i, c := range []struct {
		name                          string
		queries, pageSize, width      int
		heads, kvHeads, dim, valueDim int
		window                        int
		ends                          []int
	}{
		{"decoding", 1, 64, 5, 8, 2, 128, 128, 0, []int{300, 0, 1, 64, 65, 320}},
		{"decoding a window", 1, 32, 7, 4, 4, 64, 64, 50, []int{200, 17, 96}},
		{"decoding heads of 512", 1, 64, 2, 4, 1, 512, 512, 0, []int{100, 31}},
		{"decoding 24 heads on one", 1, 96, 2, 24, 1, 48, 32, 0, []int{150, 97}},
		{"a few queries", 3, 64, 8, 2, 1, 64, 64, 0, []int{500, 2}},
		{"prefill", 70, 64, 4, 2, 1, 128, 128, 0, []int{230, 70}},
		{"prefill of a window", 40, 32, 5, 2, 2, 192, 128, 45, []int{150}},
		{"prefill of heads of 512", 20, 32, 3, 1, 1, 512, 512, 0, []int{90}},
		{"small pages", 2, 5, 6, 2, 1, 20, 20, 0, []int{28, 9}},
	} {
		d := twin.Floats[(i+1)%3]
		each(t, fmt.Sprintf("%s/%v", c.name, d), func(r *rig) {
			batch := len(c.ends)
			table := twin.Whole(r.rand, tensor.I32, 0, pages, batch, c.width)
			paged := func(size int) *twin.Value {
				return r.gaussian(d, pages, c.pageSize, c.kvHeads, size).Take(0, table).Reshape(batch, c.width*c.pageSize, c.kvHeads, size)
			}
			beforeEnd := func(n int) *twin.Value {
				return twin.Tabulate(tensor.I32, func(i int) float64 { return float64(c.ends[i/c.queries] - c.queries + i%c.queries + 1 - n) }, batch, c.queries)
			}
			mask := twin.Mask{End: beforeEnd(0)}
			if c.window > 0 {
				mask.Start = beforeEnd(c.window)
			}
			q := r.gaussian(d, batch, c.queries, c.heads, c.dim)
			r.check(near(attentionRoundings(d), []claim{is("attention", twin.Attention(q, paged(c.dim), paged(c.valueDim), mask, 0, 0))})...)
		})
	}
	each(t, "gradients", func(r *rig) {
		q, pool := r.gaussian(tensor.F32, 2, 5, 2, 16), r.gaussian(tensor.F32, pages, 32, 1, 16)
		keys := pool.Take(0, twin.Whole(r.rand, tensor.I32, 0, pages, 2, 2)).Reshape(2, 64, 1, 16)
		r.check(r.withGradients("attention", twin.Attention(q, keys, keys, twin.Mask{Causal: true}, 0, 0), q, pool)...)
	})
}
