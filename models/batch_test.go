package models

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

func TestBucketFor(t *testing.T) {
	require.Equal(t, Bucket{64, 16}, BucketFor(0, 0))
	require.Equal(t, Bucket{192, 96}, BucketFor(129, 49))
	require.Equal(t, Bucket{4096, 4096}, BucketFor(4096, 4094))
	require.Equal(t, Bucket{4608, 1152}, BucketFor(4097, 1))
	for n := 1024; n < 1<<20; n += n / 7 {
		require.LessOrEqual(t, BucketFor(n, n).Tokens, n+n/8, "a long row is padded by little")
	}

	sizes := map[int]bool{}
	for n := 1; n <= 4096; n++ {
		b := BucketFor(n, n/3)
		require.True(t, n <= b.Tokens && n/3 <= b.Targets && b.Targets <= b.Tokens, "%d tokens in %v", n, b)
		require.True(t, n <= 128 || 2*b.Tokens < 3*n, "%d tokens waste too much of %v", n, b)
		sizes[b.Tokens] = true
	}
	require.Len(t, sizes, 26)
}

// Padding has the id of a real token here, as where pad and EOS are one.
func TestPack(t *testing.T) {
	rows := []dataset.Row{
		{IDs: []int32{5, 6, 0}, Targets: []bool{false, true, true}},
		{IDs: []int32{5, 6, 7, 8, 0}, Targets: []bool{false, true, true, true, true}},
	}
	ints := func(x *tensor.Tensor) []int32 {
		v, err := tensor.ToSlice[int32](x)
		require.NoError(t, err)
		return v
	}
	b := Bucket{10, 7}.Pack(rows, []int{30, 20})
	require.Equal(t, []int32{5, 6, 0, 5, 6, 7, 8, 0, 0, 0}, ints(b.ids))
	require.Equal(t, []int32{0, 1, 2, 0, 1, 2, 3, 4, 0, 0}, ints(b.positions))
	require.Equal(t, []int32{3, 3, 3, 5, 5, 5, 5, 5, 1, 1}, ints(b.lengths))
	require.Equal(t, []int32{30, 30, 30, 20, 20, 20, 20, 20, 0, 0}, ints(b.numbers))
	require.Equal(t, []int32{0, 1, 3, 4, 5, 6, 0}, ints(b.predictors))
	require.Equal(t, []int32{6, 0, 6, 7, 8, 0, 0}, ints(b.labels))
	weights, err := tensor.ToSlice[float32](b.weights)
	require.NoError(t, err)
	require.Equal(t, []float32{1, 1, 1, 1, 1, 1, 0}, weights)
	require.Equal(t, []float64{2, 4}, b.RowLosses(weights))

	require.Panics(t, func() { Bucket{7, 6}.Pack(rows, nil) })
	require.Panics(t, func() { Bucket{10, 5}.Pack(rows, nil) })
	require.Panics(t, func() { Bucket{10, 7}.Pack(rows, []int{1, 2, 3}) })
	rows[0].Targets = append(rows[0].Targets, true)
	require.Panics(t, func() { Bucket{10, 7}.Pack(rows, nil) })
}
