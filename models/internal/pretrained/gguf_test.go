package pretrained_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

// TestEveryGGUFLoadsAsTheModelItWasMadeOf holds the loader to the families' descriptions,
// which the tests of package export hold to llama.cpp.
func TestEveryGGUFLoadsAsTheModelItWasMadeOf(t *testing.T) {
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	quick := []string{"llama3-new-spelling", "qwen3.5-moe", "granite4-mamba", "gemma3-new-spelling"}
	for name, c := range fixture.Cases(t) {
		t.Run(name, func(t *testing.T) {
			if !slices.Contains(quick, name) && os.Getenv("HEDDLE_SLOW") != "1" {
				t.Skip("needs HEDDLE_SLOW=1")
			}
			c.Config["vocab_size_per_layer_input"] = 97
			m := fixture.Load(t, fixture.ModelFolder(t, c.Config))
			g := fixture.Arch(m).GGUF
			if g == nil || len(g.Differences) > 0 || g.ExactContext < len(fixture.Rows[1].IDs) {
				t.Skip("no GGUF gives this model's results")
			}
			dir, _ := fixture.Export(t, dev, m, models.ExportOptions{Format: "gguf", Type: "F32"})
			loaded := fixture.Load(t, filepath.Join(dir, "model.gguf"))
			require.InEpsilonSlice(t, fixture.RowLosses(t, dev, m, models.Pass{}, batch), fixture.RowLosses(t, dev, loaded, models.Pass{}, batch), 1e-5)

			want, got := fixture.Arch(m).Tensors(), fixture.Arch(loaded).Tensors()
			require.Len(t, got, len(want))
			for i, w := range want {
				require.Equal(t, strings.Replace(w.Name, fixture.Arch(m).Root(), "model", 1), got[i].Name)
				if w.Module.Block <= 0 && g.Conversion(w.Module).Factor == 0 { // which stays in the weights
					require.InDeltaSlice(t, fixture.Values(t, dev, (*w.Weight).Floats()), fixture.Values(t, dev, (*got[i].Weight).Floats()), 1e-6, w.Name)
				}
			}
		})
	}
}
