package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

func TestAttentionReadsPagesInPlace(t *testing.T) {
	const sequences, width, pages, pageSize = 4, 50, 1000, 64
	table, slots := tensor.Placeholder(tensor.I32, sequences, width), tensor.Placeholder(tensor.I32, sequences, 1, 1)
	cached := func(x val) val {
		pool := tensor.NewVar("pool", bf16(pages, pageSize, 2, 32))
		updated := pool.Set(pool.Value().Reshape(-1, 2, 32).Scatter(0, slots, x.Squeeze(1)).Reshape(pages, pageSize, 2, 32))
		return updated.Take(0, table).Reshape(sequences, -1, 2, 32)
	}
	x := bf16(sequences, 1, 2, 32)
	for range 2 {
		x = tensor.Attention(x, cached(x), cached(x.Neg()), tensor.AttentionOptions{End: tensor.Placeholder(tensor.I32, sequences, 1)})
	}
	g, _, err := ir.Capture([]*ir.Node{(*ir.Node)(x)})
	require.NoError(t, err)

	p, tables := New(g, Options{PageMultiple: 32}), map[int]int{}
	for _, k := range p.Kernels {
		if k.Kind == Attention {
			require.Equal(t, pageSize, k.Attention.PageSize)
			tables[k.Buffers[SlotPages]]++
		}
	}
	assert.Len(t, tables, 1, "the layers share one checked table")
	assert.Less(t, p.Arena, pageSize*2*32*2, "not one page is copied")
}
