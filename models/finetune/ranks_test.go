package finetune

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRankShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lengths, ranks := rapid.SliceOfN(rapid.IntRange(2, 2048), 1, 40).Draw(t, "lengths"), rapid.IntRange(1, 9).Draw(t, "ranks")
		rows := rowsOfLengths(lengths...)
		var assigned, tokens []int
		for rank := range ranks {
			share := join(rankShare(slices.Clone(rows), rank, ranks))
			assigned, tokens = append(assigned, rowNumbers(share)...), append(tokens, share.tokens)
		}
		require.ElementsMatch(t, rowNumbers(join(rows)), assigned)
		require.LessOrEqual(t, slices.Max(tokens)-slices.Min(tokens), slices.Max(lengths), "shares differ by less than a row")
		require.Equal(t, packGroups(slices.Clone(rows), 4096), packGroups(rankShare(rows, 0, 1), 4096), "one rank packs as if there were none")
	})
}

func TestRankShareCountsTokensAndNotRows(t *testing.T) {
	rows := rowsOfLengths(10, 10, 30, 10)
	require.Equal(t, []int{2}, rowNumbers(join(rankShare(rows, 0, 2))))
	require.Equal(t, []int{0, 1, 3}, rowNumbers(join(rankShare(rows, 1, 2))))
}
