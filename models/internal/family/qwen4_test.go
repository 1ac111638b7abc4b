package family_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// sparseOnly is the recorded Qwen4 with one block, which has attention.
func sparseOnly(t *testing.T, budget int) *models.Model {
	config := fixture.Cases(t)["qwen4"].Config
	config["num_hidden_layers"], config["full_attention_interval"], config["indexer_budget"] = 1, 1, budget
	return fixture.Load(t, fixture.ModelFolder(t, config))
}

// The rows start at every offset within a group, and the last two lie across and after the first chunk of queries.
func TestSparseAttentionOfPackedRows(t *testing.T) {
	dev, m := fixture.OpenCPU(t), sparseOnly(t, 6)
	rows := slices.Repeat([]dataset.Row{fixture.Row(61)}, 10)
	alone := fixture.RowLosses(t, dev, m, models.Pass{}, fixture.Pack(rows[:1]))
	packed := fixture.RowLosses(t, dev, m, models.Pass{MaxLength: 61}, fixture.Pack(rows))
	require.InEpsilonSlice(t, slices.Repeat(alone, len(rows)), packed, 1e-5)
}

func TestSparseAttentionIsPlainWithinItsBudget(t *testing.T) {
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	losses := func(budget, maxLength int) []float64 {
		return fixture.RowLosses(t, dev, sparseOnly(t, budget), models.Pass{MaxLength: maxLength}, batch)
	}
	plain := losses(21, 23) // a row of 23 tokens has 7 complete groups of 3
	require.InEpsilonSlice(t, plain, losses(21, 0), 1e-6)
	require.NotEqual(t, plain[1], losses(18, 23)[1])
	require.Panics(t, func() { losses(21, 22) })
}

func TestNGramTableInShards(t *testing.T) {
	const table = "model.layers.0.ple.ple_embedding.ngram_embedding"
	dev, c := fixture.OpenCPU(t), fixture.Cases(t)["lora-qwen4-moe"]
	inShards := func(rows ...int) string {
		return fixture.ModelFolder(t, c.Config, func(ts fixture.Tensors) {
			whole := ts[table+".weight"]
			delete(ts, table+".weight")
			for i, n := range rows {
				size := n * whole.Shape[1]
				ts[fmt.Sprintf("%s.shard_%d.weight", table, i)] = fixture.Tensor{Shape: []int{n, whole.Shape[1]}, Values: whole.Values[:size]}
				whole.Values = whole.Values[size:]
			}
		})
	}
	_, err := models.Load(t.Context(), inShards(200, 100, 84), fixture.Options())
	require.ErrorContains(t, err, "does not continue the shards")

	m := fixture.Load(t, inShards(150, 150, 84))
	a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, string(c.Adapter)))
	dir, _ := fixture.Export(t, dev, m, models.ExportOptions{Format: "merged", Adapter: a, DType: tensor.F32})
	require.InEpsilonSlice(t, c.Losses, fixture.RowLosses(t, dev, fixture.Load(t, dir), models.Pass{}, fixture.Pack(fixture.Rows)), 1e-5)

	config, err := os.ReadFile(filepath.Join(dir, weights.ConfigName))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, weights.ConfigName), bytes.Replace(config, []byte("{"), []byte(`{"seed": 5,`), 1), 0o600))
	_, err = models.Load(t.Context(), dir, fixture.Options())
	require.ErrorContains(t, err, "layer_multipliers", "the export has the hash's constants, which no longer fit")
}
