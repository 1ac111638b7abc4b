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
	for _, table := range []*table{nf4(), signed(), unsigned()} {
		book, last, inf := table.book(), int32(len(table.values)-1), float32(math.Inf(1))
		x, want := []float32{float32(math.NaN()), -inf, inf, 1}, []int32{int32(book.Zero), 0, last, last}
		for code := range last {
			middle := (table.values[code] + table.values[code+1]) / 2
			x, want = append(x, table.values[code], middle, math.Nextafter32(middle, inf)), append(want, code, code, code+1)
		}
		codes := book.Nearest(tensor.FromSlice(x))
		require.NoError(t, dev.Run(t.Context(), codes))
		got, err := tensor.ToSlice[int32](codes)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestDynamicMaps(t *testing.T) {
	at := func(values []float32, codes ...int) (picked []float32) {
		require.Len(t, slices.Compact(slices.Clone(values)), 256)
		for _, code := range codes {
			picked = append(picked, values[code])
		}
		return picked
	}
	require.Equal(t, []float32{-0.99296875, 0, 5.5e-7, 0.99296875, 1}, at(signed().values, 0, 127, 128, 254, 255))
	require.Equal(t, []float32{0, 3.25e-7, 7.75e-7, 0.996484375, 1}, at(unsigned().values, 0, 1, 2, 254, 255))
}
