package pretrained_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func TestRandomModels(t *testing.T) {
	for name, want := range map[string]int64{
		"smollm2-135m": 134_515_008, "llama3-1b": 1_235_814_400, "llama3-8b": 8_030_261_248, "llama3-70b": 70_553_706_496,
		"mamba-130m": 129_135_360, "gemma4-e4b": 7_463_013_418, "gpt-oss-20b": 20_914_757_184, "gpt-oss-120b": 116_829_156_672,
		"qwen3-0.6b": 596_049_920, "qwen3-8b": 8_190_735_360, "qwen3-30b-a3b": 30_532_122_624,
		"qwen3.5-0.8b": 752_393_024, "qwen3.5-9b": 8_953_803_264, "qwen3.5-35b-a3b": 34_660_610_688,
	} {
		config, err := models.Inspect(t.Context(), pretrained.RandomPrefix+name, models.DefaultOptions())
		require.NoError(t, err)
		require.Equal(t, want, config.Parameters, name)
	}
	a, err := fixture.Load(t, "random:llama3-8b").NewAdapter(models.DefaultAdapterOptions())
	require.NoError(t, err)
	trained := 0
	for _, v := range a.Vars() {
		trained += v.Value().Size()
	}
	require.Equal(t, 41_943_040, trained)

	_, err = models.Load(t.Context(), "random:llama9", models.DefaultOptions())
	require.ErrorContains(t, err, "llama3-8b")
}

func TestUntrained(t *testing.T) {
	const start, end = 2046, 2047 // tiny's tokens around a turn
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"vocab_size": 2048}, func(w fixture.Tensors) {
		clear(w["lm_head.weight"].Values[end*64:])
		clear(w["model.embed_tokens.weight"].Values[:64]) // no special token
	}))
	untrained := func(toSave ...string) []int32 {
		o := models.DefaultAdapterOptions()
		o.ModulesToSave = toSave
		a, err := m.NewAdapter(o)
		require.NoError(t, err)
		ids, err := (*pretrained.Model)(m).Untrained((*lora.Adapter)(a), slices.Repeat([]int32{end, 0, start}, 2))
		require.NoError(t, err)
		return ids
	}
	require.Equal(t, []int32{end}, untrained())
	require.Equal(t, []int32{end}, untrained("embed_tokens"))
	require.Empty(t, untrained("lm_head"))
}

func TestOriginalMambaBorrowsItsTokenizer(t *testing.T) {
	const originalMambaTokenizer = "EleutherAI/gpt-neox-20b"
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("HF_HUB_OFFLINE", "1")
	dir := fixture.OriginalMamba(t, weights.TorchName)
	_, err := models.Load(t.Context(), dir, models.DefaultOptions())
	require.ErrorContains(t, err, "--tokenizer, since "+originalMambaTokenizer)

	text, err := fixture.Tiny().ReadFile("tokenizer.json")
	require.NoError(t, err)
	const commit = "0123456789012345678901234567890123456789"
	repo, file := filepath.Join(cache, "models--EleutherAI--gpt-neox-20b"), weights.TextFile("tokenizer.json", string(text))
	require.NoError(t, weights.WriteFiles(filepath.Join(repo, "refs"), weights.TextFile("main", commit)))
	require.NoError(t, weights.WriteFiles(filepath.Join(repo, "snapshots", commit), file))
	tokenizerOf := func(dir string) string {
		_, source := (*pretrained.Model)(fixture.Load(t, dir, ownTokenizer)).Sources(t.Context())
		return source.Name
	}
	require.Equal(t, originalMambaTokenizer, tokenizerOf(dir))

	require.NoError(t, weights.WriteFiles(dir, file))
	require.Equal(t, dir, tokenizerOf(dir), "a tokenizer beside the weights wins")
}
