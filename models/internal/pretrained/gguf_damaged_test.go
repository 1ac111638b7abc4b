package pretrained_test

import (
	"bytes"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/gguf"
)

// Each size in the keys of each architecture is changed in turn. The file must then be refused, or
// give a model whose graph can be built. A fuzzer seldom gets that far with any but the simplest family.
func TestWrongSizesInAGGUFNeverPanic(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") != "1" {
		t.Skip("it loads hundreds of files; set HEDDLE_SLOW=1")
	}
	dev, batch, cases, seen := fixture.OpenCPU(t), fixture.Pack(fixture.Rows), fixture.Cases(t), map[string]bool{}
	path := filepath.Join(t.TempDir(), "model.gguf")
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		cases[name].Config["vocab_size_per_layer_input"] = 97
		m := fixture.Load(t, fixture.ModelFolder(t, cases[name].Config))
		described := fixture.Arch(m).GGUF
		if described == nil || len(described.Differences) > 0 || seen[described.Architecture] {
			continue
		}
		seen[described.Architecture] = true
		dir, _ := fixture.Export(t, dev, m, models.ExportOptions{Format: "gguf", Type: "Q8_0"})
		g := readGGUF(t, filepath.Join(dir, "model.gguf"))
		maps.DeleteFunc(g.keys, func(key string, _ any) bool { return strings.HasPrefix(key, "tokenizer.") })
		for key, original := range maps.Clone(g.keys) {
			if !strings.HasPrefix(key, gguf.Get(g.keys, "general.architecture", "")+".") {
				continue
			}
			for _, wrong := range []any{0, math.MaxInt32, math.Inf(1)} {
				g.keys[key] = wrong
				var raw bytes.Buffer
				require.NoError(t, g.file("").Write(&raw))
				require.NoError(t, os.WriteFile(path, raw.Bytes(), 0o600))
				assert.NotPanics(t, func() {
					loaded, err := models.Load(t.Context(), path, fixture.Options())
					if err != nil {
						assert.NotContains(t, err.Error(), "json:", "%s is %v", key, wrong)
						return
					}
					loaded.Losses(batch, models.Pass{})
					assert.NoError(t, loaded.Close())
				}, "%s is %v", key, wrong)
			}
			g.keys[key] = original
		}
	}
	require.NotEmpty(t, seen)
}
