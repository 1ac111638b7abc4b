package cuda

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

func TestPoolKeepsBlocksApartAndGivesAllBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		budget := &backend.Budget{Limit: rapid.SampledFrom([]int{0, 40 << 20}).Draw(t, "limit")}
		p := pool{driver: &addressSpace{end: pageSize}, budget: budget, slab: slabFor(budget.Limit), idle: map[int][]address{}}
		var live []span
		t.Repeat(map[string]func(*rapid.T){
			"alloc": func(t *rapid.T) {
				n := rapid.IntRange(1, 2*largeSize).Draw(t, "bytes")
				start, err := p.alloc(n)
				if err != nil {
					require.ErrorIs(t, err, backend.ErrOutOfMemory)
					return
				}
				block := span{start, n}
				require.Zero(t, start%plan.Alignment)
				require.False(t, slices.ContainsFunc(live, func(s span) bool { return s.start < block.end() && start < s.end() }))
				live = append(live, block)
			},
			"free": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip("nothing to free")
				}
				i := rapid.IntRange(0, len(live)-1).Draw(t, "block")
				require.NoError(t, p.free(live[i].start, live[i].size))
				live = slices.Delete(live, i, i+1)
			},
			"trim": func(t *rapid.T) { require.NoError(t, p.trim()) },
		})
		for _, s := range live {
			require.NoError(t, p.free(s.start, s.size))
		}
		require.NoError(t, p.trim())
		held, peak := budget.Held()
		require.Zero(t, held)
		require.True(t, budget.Limit == 0 || peak <= budget.Limit)
	})
}
