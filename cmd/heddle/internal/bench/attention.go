package bench

import (
	"context"
	"fmt"

	"github.com/heddle-ml/heddle/tensor"
)

// headShape gives the heads of one layer of attention.
type headShape struct{ heads, kvHeads, dim, valueDim int }

func (h headShape) String() string {
	return fmt.Sprintf("%d/%d heads of %d/%d", h.heads, h.kvHeads, h.dim, h.valueDim)
}

// Attention times causal attention, alone and with its gradients, and decoding from a paged cache.
func (b *Bench) Attention(ctx context.Context) error {
	length := b.scaled(2048, 256)
	llama, qwen, gemma, mla := headShape{32, 8, 128, 128}, headShape{16, 4, 256, 256}, headShape{8, 2, 512, 512}, headShape{16, 16, 192, 128}
	gptOSS := headShape{64, 8, 64, 64}
	var workloads []workload
	for _, dim := range []int{128, 64} {
		name := fmt.Sprintf("attention 2x%d head %d", length, dim)
		workloads = append(workloads, b.causal(name, headShape{32, 8, dim, dim}, length, length, length)...)
	}
	for _, h := range []headShape{qwen, gemma, mla} {
		workloads = append(workloads, b.causal(fmt.Sprintf("attention 2x%d, %v", length, h), h, length, length, length)...)
	}
	for _, w := range []struct {
		headShape
		window int
	}{{headShape{8, 2, 256, 256}, 512}, {gptOSS, 128}} {
		name := fmt.Sprintf("attention window %d, %v", w.window, w.headShape)
		workloads = append(workloads, b.causal(name, w.headShape, w.window, length, length)...)
	}
	workloads = append(workloads, b.causal("attention 8 short rows", llama, length, 30, 200, 75, 160, 110, 50, 185, 86)...)

	for _, sequences := range []int{1, 8, b.scaled(64, 16), b.scaled(256, 32)} {
		workloads = append(workloads, b.paged(llama, sequences))
	}
	for _, h := range []headShape{gptOSS, qwen, gemma} {
		workloads = append(workloads, b.paged(h, b.scaled(64, 16)))
	}
	return b.run(ctx, workloads)
}

// causal packs rows of the given lengths end to end, as a training step does. A query sees at most
// window keys.
func (b *Bench) causal(name string, h headShape, window int, lengths ...int) []workload {
	var starts []int32
	pairs := 0.0
	for _, n := range lengths {
		for position := range n {
			before := min(position, window-1)
			starts, pairs = append(starts, int32(len(starts)-before)), pairs+float64(before+1)
		}
	}
	tokens := len(starts)
	inputs := func(random func(...int) val) []val {
		q, k := random(tokens, h.heads, h.dim), random(tokens, h.kvHeads, h.dim)
		return []val{q, k, random(tokens, h.kvHeads, h.valueDim), tensor.FromSlice(starts), tensor.Arange(tokens).AddConst(1), random(tokens, h.heads, h.valueDim)}
	}
	attend := func(x []val) val {
		return tensor.Attention(x[0], x[1], x[2], tensor.AttentionOptions{Start: x[3], End: x[4]})
	}
	both := func(x []val) []val {
		return vjp(func([]val) val { return attend(x) })([]val{x[0], x[1], x[2], x[5]})
	}
	flops := func(columns int) float64 { return 2 * pairs * size(h.heads, columns) }
	bytes := b.bytes(tokens * (h.heads + h.kvHeads) * (h.dim + h.valueDim))
	return []workload{
		{Result{Name: name + " forward", Flops: flops(h.dim + h.valueDim), Bytes: bytes}, inputs, func(x []val) []val { return []val{attend(x)} }},
		{Result{Name: name + " both", Flops: flops(4*h.dim + 3*h.valueDim), Bytes: 3 * bytes}, inputs, both},
	}
}

// paged gives one query to each of some sequences of 500 to 1,500 tokens, whose pages interleave.
// The table has room for 8,192 tokens of each.
func (b *Bench) paged(h headShape, sequences int) workload {
	const pageSize, width = 64, 128
	ends, table, tokens, pages := make([]int32, sequences), make([]int32, sequences*width), 0, 0
	for i := range ends {
		ends[i] = int32(500 + (500+i*617)%1001)
		tokens += int(ends[i])
	}
	for page := range width {
		for i, end := range ends {
			if page*pageSize < int(end) {
				table[i*width+page] = int32(pages)
				pages++
			}
		}
	}
	return workload{
		Result{
			Name:  fmt.Sprintf("paged decoding of %d, %v", sequences, h),
			Flops: 2 * size(tokens, h.heads, h.dim+h.valueDim), Bytes: b.bytes(tokens * h.kvHeads * (h.dim + h.valueDim)),
		},
		func(random func(...int) val) []val {
			pool := func(dim int) val { return random(pages, pageSize, h.kvHeads, dim) }
			return []val{
				random(sequences, 1, h.heads, h.dim), pool(h.dim), pool(h.valueDim),
				tensor.FromSlice(table), tensor.Zeros(tensor.I32, sequences, 1), tensor.FromSlice(ends, sequences, 1),
			}
		},
		func(x []val) []val {
			take := func(pool val) val { return pool.Take(0, x[3]).Reshape(sequences, width*pageSize, h.kvHeads, -1) }
			return []val{tensor.Attention(x[0], take(x[1]), take(x[2]), tensor.AttentionOptions{Start: x[4], End: x[5]})}
		},
	}
}
