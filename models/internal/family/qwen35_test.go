package family_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

func TestQwen35ConfigIsRefusedByName(t *testing.T) {
	for want, changes := range map[string]fixture.Object{
		"linear_num_key_heads (3) does not divide": {"linear_num_key_heads": 3},
		"linear_conv_kernel_dim is 0":              {"linear_conv_kernel_dim": 0},
		"full_attention_interval is 0":             {"full_attention_interval": 0},
		`"sliding_attention" is not supported`:     {"layer_types": []string{"sliding_attention", "full_attention"}},
	} {
		changes["model_type"] = "qwen3_5_text"
		_, err := models.Load(t.Context(), fixture.Folder(t, weights.JSONFile(weights.ConfigName, fixture.Config(changes))), fixture.Options())
		require.ErrorContains(t, err, want)
	}
}

func TestQwen35RowsAreAlone(t *testing.T) {
	dev, row := fixture.OpenCPU(t), fixture.Row(7)
	m, _ := fixture.Cases(t)["qwen3.5"].Open(t)
	alone := fixture.RowLosses(t, dev, m, models.Pass{}, fixture.Pack([]dataset.Row{row}))[0]
	for _, n := range []int{2, 62, 64, 65} {
		got := fixture.RowLosses(t, dev, m, models.Pass{}, fixture.Pack([]dataset.Row{fixture.Row(n), row}))
		require.InEpsilon(t, alone, got[1], 1e-5, "after %d tokens", n)
	}
}

func TestQwen35TrainsAlikeWithSavingsAndIn16Bits(t *testing.T) {
	c, batch := fixture.Cases(t)["lora-qwen3.5"], fixture.Pack(fixture.Rows)
	for dtype, tolerance := range map[tensor.DType]float64{tensor.F32: 1e-4, tensor.BF16: 2e-2, tensor.F16: 2e-2} {
		dev := fixture.OpenCPU(t)
		m, a := c.Open(t, func(o *models.Options) { o.DType = dtype })
		losses := m.Losses(batch, models.Pass{Adapter: a, Recompute: 2, Offload: 1, MLPTokens: 16})
		if dtype != tensor.BF16 { // in which transformers' own gradient of this model is off by a tenth
			require.InEpsilon(t, c.GradNorm, fixture.Norm(fixture.Gradient(t, dev, losses, a.Vars())), tolerance, dtype)
		}
		require.InEpsilonSlice(t, c.Losses, batch.RowLosses(fixture.Values(t, dev, losses)), tolerance, dtype)
	}
}

// A prompt of 513 tokens takes two runs, of which the second is padded. It must leave
// the state that decoding its last tokens one by one does.
func TestQwen35CarriesItsStateThroughALongPrompt(t *testing.T) {
	config := fixture.Cases(t)["qwen3.5"].Config
	config["max_position_embeddings"] = 1024
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, config))
	o := m.DefaultGenerateOptions()
	o.MaxTokens = 4
	prompt := fixture.Row(511).IDs
	ids, _ := fixture.Generated(t, dev, m, prompt, o)
	o.MaxTokens = 2
	rest, _ := fixture.Generated(t, dev, m, slices.Concat(prompt, ids[:2]), o)
	require.Equal(t, ids[2:], rest)
}

const qwen35Class = "Qwen3_5ForConditionalGeneration"

var qwen35Others = fixture.Tensors{
	"model.visual.patch_embed.proj.weight": fixture.NamedTensor("patches", []int{4, 3, 2, 2, 2}, 1),
	"mtp.layers.0.mlp.up_proj.weight":      fixture.NamedTensor("mtp", []int{96, 64}, 1),
}

// multimodalQwen35 writes the model of a text config as it is published.
func multimodalQwen35(t *testing.T, class string, text fixture.Object) string {
	text = fixture.Config(text)
	tensors := fixture.Tensors{}
	for name, w := range fixture.WeightsFor(t, text) {
		tensors[strings.Replace(name, "model.", "model.language_model.", 1)] = w
	}
	maps.Copy(tensors, qwen35Others)
	config := fixture.Object{"model_type": "qwen3_5", "architectures": []string{class}, "text_config": text, "vision_config": fixture.Object{"depth": 1}}
	return fixture.Folder(t, weights.JSONFile(weights.ConfigName, config), tensors.File(weights.SafetensorsName), weights.TextFile("preprocessor_config.json", "{}"))
}

func TestQwen35ReadsAdaptersOfBothClassesAndWritesItsOwn(t *testing.T) {
	dev, config := fixture.OpenCPU(t), fixture.Cases(t)["qwen3.5"].Config
	text, multimodal := fixture.Load(t, fixture.ModelFolder(t, config)), fixture.Load(t, multimodalQwen35(t, qwen35Class, config))
	losses := func(m *models.Model, a *models.Adapter) []float64 {
		return fixture.RowLosses(t, dev, m, models.Pass{Adapter: a}, fixture.Pack(fixture.Rows))
	}
	for _, c := range []struct {
		from, to         *models.Model
		config, wantRoot string
	}{
		{text, multimodal, `{"target_modules": ["in_proj_qkv", "q_proj"]}`, "model.language_model"},
		{text, multimodal, `{"target_modules": ["model.layers.0.mlp.up_proj"], "modules_to_save": ["model.norm"]}`, "model.language_model"},
		{multimodal, text, `{"target_modules": ".*language_model.*(out|up)_proj", "rank_pattern": {"language_model.layers.0.mlp.up_proj": 2},
			"alpha_pattern": {"language_model.layers.1.mlp.up_proj": 3}}`, "model"},
		{multimodal, fixture.Load(t, multimodalQwen35(t, "Qwen3_5ForCausalLM", config)), `{"target_modules": ["v_proj"]}`, "model"},
	} {
		dir := fixture.AdapterFolder(t, c.from, c.config)
		want, a := losses(c.from, fixture.LoadAdapter(t, c.from, dir)), fixture.LoadAdapter(t, c.to, dir)
		require.InEpsilonSlice(t, want, losses(c.to, a), 1e-6, c.config)

		saved := t.TempDir()
		require.NoError(t, a.Save(saved))
		file, err := os.ReadFile(filepath.Join(saved, lora.WeightsName))
		require.NoError(t, err)
		require.Contains(t, string(file), `"base_model.model.`+c.wantRoot+".layers.")
		require.InEpsilonSlice(t, want, losses(c.to, fixture.LoadAdapter(t, c.to, saved)), 1e-6, c.config)
	}
}

func TestMergedQwen35StaysMultimodal(t *testing.T) {
	dev, c := fixture.OpenCPU(t), fixture.Cases(t)["lora-qwen3.5"]
	text, _ := c.Open(t)
	m := fixture.Load(t, multimodalQwen35(t, qwen35Class, c.Config))
	a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, text, string(c.Adapter)))
	dir, notices := fixture.Export(t, dev, m, models.ExportOptions{Format: "merged", Adapter: a, DType: tensor.F32})
	require.Empty(t, notices)
	require.InEpsilonSlice(t, c.Losses, fixture.RowLosses(t, dev, fixture.Load(t, dir), models.Pass{}, fixture.Pack(fixture.Rows)), 1e-5)

	source := weights.Source{FS: os.DirFS(dir)}
	var config fixture.Object
	require.NoError(t, source.ReadJSON(weights.ConfigName, &config))
	require.Equal(t, []any{qwen35Class}, config["architectures"])
	require.Contains(t, config, "vision_config")
	require.True(t, source.Has("preprocessor_config.json"))
	checkpoint, err := weights.FindCheckpoint(source)
	require.NoError(t, err)
	require.True(t, checkpoint.Has("model.language_model.embed_tokens.weight"))
	for name, want := range qwen35Others {
		got, err := checkpoint.TakeIntoMemory(name, want.Shape...)
		require.NoError(t, err)
		require.Equal(t, want.Values, fixture.Values(t, dev, got.Whole().Cast(tensor.F32)))
	}
	require.NoError(t, checkpoint.Close())
}
