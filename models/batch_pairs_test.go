package models_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/tensor"
)

func TestPairsGiveTheResultsOfWholeRows(t *testing.T) {
	row := func(prompt int, ids ...int32) dataset.Row {
		return dataset.Row{IDs: ids, Targets: append(make([]bool, prompt), slices.Repeat([]bool{true}, len(ids)-prompt)...)}
	}
	rows := []dataset.Row{
		row(4, 1, 2, 3, 4, 5, 6, 7), row(4, 1, 2, 3, 4, 8, 9),
		row(1, 3, 4), row(2, 5, 6, 7, 8), // with nothing in common
		row(5, 9, 8, 7, 6, 5, 4), row(4, 9, 8, 1, 6, 5, 4, 3), // whose prompts differ
	}
	require.Equal(t, []int{3, 0, 2}, []int{models.SharedTokens(rows[0], rows[1]), models.SharedTokens(rows[2], rows[3]), models.SharedTokens(rows[4], rows[5])})
	weights := []float32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12} // one for each target

	dev, shared := fixture.OpenCPU(t), 0
	for name, c := range fixture.Cases(t) {
		if name != "lora" && name != "mamba" && name != "mistral" && os.Getenv("HEDDLE_SLOW") == "" {
			continue // the slow tests take every family
		}
		m, a := c.Open(t)
		if !m.SharesPrompts(7) {
			require.Panics(t, func() { m.Losses(models.Bucket{Tokens: 27, Targets: 27}.PackPairs(rows, nil), models.Pass{}) }, name)
			continue
		}
		shared++
		weighted := func(b *models.Batch) *tensor.Tensor {
			return m.Losses(b, models.Pass{Adapter: a, MaxLength: 7}).Mul(b.PerTarget(weights))
		}
		whole, pairs := models.Bucket{Tokens: 32, Targets: 12}.Pack(rows, nil), models.Bucket{Tokens: 27, Targets: 12}.PackPairs(rows, nil)
		want := whole.RowLosses(fixture.Values(t, dev, weighted(whole)))
		require.InEpsilonSlice(t, want, pairs.RowLosses(fixture.Values(t, dev, weighted(pairs))), 1e-5, name)
		if name == "lora" {
			dense := models.Bucket{Tokens: 29, Targets: 29}.PackPairs(rows, nil)
			require.InEpsilonSlice(t, want, dense.RowLosses(fixture.Values(t, dev, weighted(dense))), 1e-5)
			grad := fixture.Gradient(t, dev, weighted(whole), a.Vars())
			require.InDeltaSlice(t, grad, fixture.Gradient(t, dev, weighted(dense), a.Vars()), 1e-5*fixture.Norm(grad))
		}
	}
	require.Positive(t, shared)
}
