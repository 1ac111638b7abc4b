package finetune

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOrderInFile(t *testing.T) {
	o := order{rows: 5, batch: 2}
	for step, want := range [][]int{{0, 1}, {2, 3}, {4}, {0, 1}} {
		require.Equal(t, want, o.rowsOf(step+1))
	}
	require.Equal(t, 5, o.steps(1.5))
}

func TestEachEpochHasEachRowOnce(t *testing.T) {
	for _, rows := range []int{1, 2, 3, 16, 17, 64, 1000} {
		o := order{rows: rows, batch: rows, shuffle: true, seed: 7}
		inFile := order{rows: rows, batch: rows}.rowsOf(1)
		for step := 1; step <= 3; step++ {
			require.Equal(t, inFile, slices.Sorted(slices.Values(o.rowsOf(step))))
		}
		if rows >= 16 {
			require.NotEqual(t, o.rowsOf(1), o.rowsOf(2), "epochs differ")
			require.NotEqual(t, o.rowsOf(1), order{rows: rows, batch: rows, shuffle: true, seed: 8}.rowsOf(1), "seeds differ")
		}
	}
}

func TestShuffleIsEven(t *testing.T) {
	const rows, epochs = 6, 6000
	o := order{rows: rows, batch: rows, shuffle: true}
	var counts [rows][rows]int
	for step := 1; step <= epochs; step++ {
		for place, row := range o.rowsOf(step) {
			counts[place][row]++
		}
	}
	for _, place := range counts {
		for _, n := range place {
			require.InDelta(t, epochs/rows, n, 4*29, "four standard deviations")
		}
	}
}

func TestPack(t *testing.T) {
	for _, c := range []struct {
		tokens []int
		limit  int
		want   [][]int
	}{
		{[]int{2048, 2048}, 4096, [][]int{{0, 1}}},
		{[]int{2048, 2048}, 3072, [][]int{{0}, {1}}},
		{[]int{30, 30, 70, 70}, 100, [][]int{{2, 0}, {3, 1}}}, // in file order it would take three
	} {
		var got [][]int
		for _, p := range packGroups(rowsOfLengths(c.tokens...), c.limit) {
			require.Equal(t, p.tokens-len(p.groups), p.targets)
			got = append(got, rowNumbers(p))
		}
		require.Equal(t, c.want, got)
	}
}
