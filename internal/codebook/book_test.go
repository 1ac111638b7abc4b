package codebook

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func TestNearestOnBothSidesOfEveryLimit(t *testing.T) {
	dev, err := jit.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()
	for _, table := range []*Table{NF4(), Signed(), Unsigned()} {
		last, inf := int32(len(table.Values)-1), float32(math.Inf(1))
		x, want := []float32{float32(math.NaN()), -inf, inf, 1}, []int32{int32(slices.Index(table.Values, 0)), 0, last, last}
		for code := range last {
			middle := (table.Values[code] + table.Values[code+1]) / 2
			x, want = append(x, table.Values[code], middle, math.Nextafter32(middle, inf)), append(want, code, code, code+1)
		}
		codes := table.Book().nearest(tensor.FromSlice(x))
		require.NoError(t, dev.Run(t.Context(), codes))
		got, err := tensor.ToSlice[int32](codes)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
