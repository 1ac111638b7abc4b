package pretrained_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// streamAll has every block of m read from files until the test ends, and returns their folder.
func streamAll(t *testing.T, m *models.Model) string {
	t.Helper()
	p, err := pretrained.Place(t.Context(), (*pretrained.Model)(m))
	require.NoError(t, err)
	require.NoError(t, p.Try(pretrained.Placement{Streamed: p.Blocks()}))
	t.Cleanup(p.Done())
	return (*ir.Var)(fixture.Module(m, "q_proj").Weight.Var).Stream().Dir
}

func TestCachedWeightsAreThoseOfTheirOwnQuantisation(t *testing.T) {
	dev, dir, cache := fixture.OpenCPU(t), fixture.ModelFolder(t, fixture.Object{"num_hidden_layers": 1, "hidden_size": 64}), t.TempDir()
	losses := func(quant string, streamed bool) []float64 {
		m := fixture.Load(t, dir, func(o *models.Options) { o.Quant, o.MatMul, o.WeightCacheDir = quant, "int8", cache })
		if streamed {
			streamAll(t, m)
		}
		return fixture.RowLosses(t, dev, m, models.Pass{}, fixture.Pack(fixture.Rows))
	}
	losses("none", true)
	require.Equal(t, losses("int2", false), losses("int2", true))
}

func TestWeightCacheFollowsTheFilesAndIsPruned(t *testing.T) {
	_, gguf := exportGGUF(t, nil, "F32")
	folder, longAgo := fixture.ModelFolder(t, nil), time.Now().AddDate(0, 0, -31)
	for model, file := range map[string]string{gguf: gguf, folder: filepath.Join(folder, "model.safetensors")} {
		cache := t.TempDir()
		use := func(quant string) string {
			dir := streamAll(t, fixture.Load(t, model, func(o *models.Options) { o.Quant, o.WeightCacheDir = quant, cache }))
			require.NoError(t, os.MkdirAll(dir, 0o700))
			return dir
		}
		first, other, unused, foreign := use("nf4"), use("int8"), use("int4"), filepath.Join(cache, "notes")
		killed := filepath.Join(first, "heddle-1.tmp")
		require.NoError(t, os.WriteFile(killed, nil, 0o600))
		require.NoError(t, os.Mkdir(foreign, 0o700))
		for _, path := range []string{killed, unused, foreign} {
			require.NoError(t, os.Chtimes(path, longAgo, longAgo))
		}
		require.Equal(t, first, use("nf4"))
		require.NoFileExists(t, killed)
		require.NoDirExists(t, unused)

		require.NoError(t, os.Chtimes(file, longAgo, longAgo))
		require.NotEqual(t, first, use("nf4"), "an edit may miss what the fingerprint reads")
		require.NoDirExists(t, first)
		require.DirExists(t, other)
		require.DirExists(t, foreign)
	}
}

func TestAnotherReleaseReplacesTheCachedWeights(t *testing.T) {
	dir, cache, release := fixture.ModelFolder(t, nil), t.TempDir(), *pretrained.Release
	t.Cleanup(func() { *pretrained.Release = release })
	use := func(release string) string {
		*pretrained.Release = release
		return streamAll(t, fixture.Load(t, dir, func(o *models.Options) { o.Quant, o.WeightCacheDir = "nf4", cache }))
	}
	old := use("v0.2.0")
	require.NoError(t, os.MkdirAll(old, 0o700))
	require.NotEqual(t, old, use("v0.3.0"))
	require.NoDirExists(t, old)
}
