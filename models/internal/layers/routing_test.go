package layers

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func TestRoutingGivesEachPairARowOfItsExpert(t *testing.T) {
	const tokens, perToken, experts = 37, 2, 5
	dev, err := jit.Open("cpu")
	require.NoError(t, err)
	defer func() { require.NoError(t, dev.Close()) }()
	random := rand.New(rand.NewPCG(1, 2))
	for name, expertOf := range map[string]func(pair int32) int32{
		"at random":        func(int32) int32 { return random.Int32N(experts) },
		"all to the first": func(int32) int32 { return 0 },
		"all to the last":  func(int32) int32 { return experts - 1 },
		"most padding":     func(pair int32) int32 { return min(pair, experts-1) },
	} {
		for _, rows := range []int{1, 2, 16, 128} {
			t.Run(fmt.Sprint(name, rows), func(t *testing.T) {
				var chosen []int32
				for pair := range int32(tokens * perToken) {
					chosen = append(chosen, expertOf(pair))
				}
				read := func(x *tensor.Tensor) []int32 {
					x = x.Cast(tensor.I32)
					require.NoError(t, dev.Run(t.Context(), x))
					values, err := tensor.ToSlice[int32](x)
					require.NoError(t, err)
					return values
				}
				for _, r := range []routing{
					newRouting(tensor.FromSlice(chosen, tokens, perToken), experts, rows), routeBySorting(tensor.FromSlice(chosen, tokens, perToken), experts, rows),
				} {
					require.Equal(t, []int32{tokens * perToken}, read(r.filled.Cast(tensor.I32).Sum()))
					expertOfBlock, pairOfRow, filled := read(r.expertOfBlock), read(r.pairOfRow), read(r.filled)
					for pair, row := range read(r.rowOfPair) {
						require.Equal(t, chosen[pair], expertOfBlock[int(row)/rows])
						require.EqualValues(t, pair, pairOfRow[row])
						require.EqualValues(t, 1, filled[row])
					}
				}
			})
		}
	}
}

func TestBlocksGrowWithTheTokens(t *testing.T) {
	require.Equal(t, 1, blockRows(8, 128))
	require.Equal(t, 16, blockRows(64*8, 128))
	require.Equal(t, 128, blockRows(4096*8, 128))
}
