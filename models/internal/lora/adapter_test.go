package lora_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func TestNewAdapterChangesNothingYet(t *testing.T) {
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, nil))
	o := models.DefaultAdapterOptions()
	o.Modules, o.ModulesToSave = []string{lora.AllLinear, "embed_tokens"}, []string{"lm_head"}
	a, err := m.NewAdapter(o)
	require.NoError(t, err)
	require.Len(t, a.Vars(), 2+2*7*2+1)
	require.Equal(t, []string{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "embed_tokens"}, a.Options().Modules)
	require.InEpsilonSlice(t, fixture.Cases(t)["llama"].Losses, fixture.RowLosses(t, dev, m, models.Pass{Adapter: a}, fixture.Pack(fixture.Rows)), 1e-5)

	down := fixture.Values(t, dev, (*lora.Adapter)(a).Pair(fixture.Module(m, "layers.0.self_attn.q_proj")).A.Value())
	require.InDelta(t, 1./8, slices.Max(down), 1e-3)
	require.InDelta(t, -1./8, slices.Min(down), 1e-3)
	require.InEpsilon(t, 32, fixture.Norm(fixture.Values(t, dev, (*lora.Adapter)(a).Pair(fixture.Arch(m).Embedding).B.Value())), 0.1)
}

func TestNewAdapterRefuses(t *testing.T) {
	m := fixture.Load(t, fixture.ModelFolder(t, nil))
	for want, edit := range map[string]func(*models.AdapterOptions){
		`no module "qproj"; it has down_proj`: func(o *models.AdapterOptions) { o.Modules = []string{"v_proj", "qproj"} },
		`no module "score" to save`:           func(o *models.AdapterOptions) { o.ModulesToSave = []string{"score"} },
		"names no module":                     func(o *models.AdapterOptions) { o.Modules = nil },
		"model.norm is neither":               func(o *models.AdapterOptions) { o.Modules = []string{"norm"} },
		"rank is 0":                           func(o *models.AdapterOptions) { o.Rank = 0 },
		"dropout is 1":                        func(o *models.AdapterOptions) { o.Dropout = 1 },
	} {
		o := models.DefaultAdapterOptions()
		edit(&o)
		_, err := m.NewAdapter(o)
		require.ErrorContains(t, err, want)
	}
}

func TestSavedAdaptersLoadAlike(t *testing.T) {
	for name, c := range fixture.Cases(t) {
		if c.Adapter == nil {
			continue
		}
		dev, dir := fixture.OpenCPU(t), filepath.Join(t.TempDir(), "new")
		m, a := c.Open(t)
		want := fixture.RowLosses(t, dev, m, models.Pass{Adapter: a}, fixture.Pack(fixture.Rows))
		require.NoError(t, a.Save(dir))
		again := fixture.LoadAdapter(t, m, dir)
		require.NoError(t, again.Save(dir), "over its own files")
		require.Equal(t, a.Options(), again.Options(), name)
		require.Equal(t, want, fixture.RowLosses(t, dev, m, models.Pass{Adapter: again}, fixture.Pack(fixture.Rows)), name)
	}
}

func TestAdapterRecordsItsOrigin(t *testing.T) {
	base, dir := fixture.ModelFolder(t, nil), t.TempDir()
	t.Chdir(filepath.Dir(base))
	m := fixture.Load(t, filepath.Base(base), func(o *models.Options) { o.ChatTemplate = "chatml" })
	a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{}`))
	fixture.RowLosses(t, fixture.OpenCPU(t), m, models.Pass{Adapter: a}, fixture.Pack(fixture.Rows))
	require.NoError(t, a.Save(dir))
	origin, err := models.AdapterOrigin(t.Context(), dir, models.DefaultOptions())
	require.NoError(t, err)
	require.Equal(t, models.Origin{Model: base, Quant: "none", Tokenizer: "tiny", ChatTemplate: "chatml"}, origin)
}

// The first release wrote testdata/adapter, which every later one must read. Do not write it again.
func TestAdapterOfTheFirstRelease(t *testing.T) {
	dir := filepath.Join(fixture.Testdata, "adapter")
	origin, err := models.AdapterOrigin(t.Context(), dir, models.DefaultOptions())
	require.NoError(t, err)
	require.Equal(t, models.Origin{Model: "tiny", Quant: weights.NoQuant, ChatTemplate: "chatml"}, origin)
	a := fixture.LoadAdapter(t, fixture.Load(t, origin.Model), dir)
	require.Equal(t, models.AdapterOptions{Rank: 1, Alpha: 2, Init: "default", Modules: []string{"layers.0.self_attn.v_proj"}}, a.Options())
}

func TestPEFTOptionsAreRefusedByName(t *testing.T) {
	for _, option := range []string{
		`"lora_bias": true`, `"use_qalora": true`, `"layer_replication": [[0, 1]]`,
		`"kasa_config": {"beta": 1}`, `"alora_invocation_tokens": [1]`,
		`"ensure_weight_tying": true`, `"bias": "all"`, `"init_lora_weights": "pissa"`, `"init_lora_weights": [1]`,
		`"peft_type": "IA3"`, `"task_type": "SEQ_CLS"`, `"use_mora": true`, `"sinelora_config": {"a": 1}`, `"lora_scale": 2`,
		`"init_lora_weights": "pissa_niter_4"`, `"init_lora_weights": "astra"`, `"init_lora_weights": "lora_ga"`,
	} {
		_, err := lora.ParseConfig([]byte("{" + option + "}"))
		key, _, _ := strings.Cut(option, ":")
		require.ErrorContains(t, err, key)
	}
	_, err := lora.ParseConfig([]byte(`{"use_dora": false, "next_years_option": null, "init_lora_weights": "gaussian", "peft_version": "9"}`))
	require.NoError(t, err)
	c, err := lora.ParseConfig([]byte(`{"use_lora": true, "use_loraplus": true, "use_qlora": true, "use_storage": true}`))
	require.NoError(t, err)
	require.Equal(t, []string{"use_lora", "use_loraplus", "use_qlora", "use_storage"}, c.Foreign)
}

func TestHarmlessKeysChangeNothing(t *testing.T) {
	var notices []string
	dev := fixture.OpenCPU(t)
	m := fixture.Load(t, fixture.ModelFolder(t, nil), func(o *models.Options) { o.Notice = func(message string) { notices = append(notices, message) } })
	losses := func(config string) []float64 {
		return fixture.RowLosses(t, dev, m, models.Pass{Adapter: fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, config))}, fixture.Pack(fixture.Rows))
	}
	want := losses(`{}`)
	for _, config := range []string{
		`{"init_lora_weights": "mica"}`, `{"init_lora_weights": "nora"}`,
		`{"trainer_name": "x", "lorap_lr_ratio": 16, "use_gradient_checkpointing": true}`,
	} {
		require.Equal(t, want, losses(config), config)
	}
	require.Len(t, notices, 1)
	require.Contains(t, notices[0], "lorap_lr_ratio, trainer_name, use_gradient_checkpointing")
}

func TestAnAdapterOfMLXIsRefusedByName(t *testing.T) {
	dir := fixture.Folder(t, weights.TextFile(lora.ConfigName, `{"model": "org/base", "num_layers": 2, "lora_parameters": {"rank": 2, "scale": 20}}`))
	_, err := models.AdapterOrigin(t.Context(), dir, models.DefaultOptions())
	require.ErrorContains(t, err, "MLX")
}

func TestInfinityInAnAdapterConfig(t *testing.T) {
	_, err := lora.ParseConfig([]byte(`{"eva_config": {"rho": Infinity}, "rank_pattern": { }}`))
	require.NoError(t, err)
	_, err = lora.ParseConfig([]byte(`{"lora_alpha": Infinity}`))
	require.ErrorContains(t, err, "lora_alpha")
}

func TestAdapterThatTorchSaved(t *testing.T) {
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, nil))
	const config = `{"r": 1, "target_modules": ["layers.0.self_attn.v_proj"]}`
	raw, err := os.ReadFile(filepath.Join(fixture.Testdata, "adapter_model.bin"))
	require.NoError(t, err)
	losses := func(dir string) []float64 {
		return fixture.RowLosses(t, dev, m, models.Pass{Adapter: fixture.LoadAdapter(t, m, dir)}, fixture.Pack(fixture.Rows))
	}
	require.Equal(t, losses(fixture.AdapterFolder(t, m, config)), losses(fixture.Folder(t, weights.TextFile(lora.ConfigName, config), weights.TextFile("adapter_model.bin", string(raw)))))
}

func TestAdapterMustFit(t *testing.T) {
	const name = peftPrefix + "model.layers.1.self_attn.v_proj.lora_B.weight"
	m, narrow := fixture.Load(t, fixture.ModelFolder(t, nil)), fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"hidden_size": 32}))
	for want, dir := range map[string]string{
		`q_proj.lora_A.weight" has the shape [8 32]`: fixture.AdapterFolder(t, narrow, `{}`),
		name + `" is missing`:                        fixture.AdapterFolder(t, m, `{}`, func(w fixture.Tensors) { delete(w, name) }),
		`"` + peftPrefix + `score" has no place`:     fixture.AdapterFolder(t, m, `{}`, func(w fixture.Tensors) { w["score"] = w[name] }),
	} {
		_, err := m.LoadAdapter(t.Context(), dir)
		require.ErrorContains(t, err, want)
	}
}

// PEFT stores the base's head beside a pair on it, and loads it over the base's.
func TestAdapterBringsItsBaseLayer(t *testing.T) {
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, nil, func(w fixture.Tensors) { clear(w["lm_head.weight"].Values) }))
	c := fixture.Cases(t)["lora-ends"]
	a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, string(c.Adapter), func(w fixture.Tensors) {
		w[peftPrefix+"lm_head.base_layer.weight"] = fixture.NamedTensor("lm_head.weight", fixture.Arch(m).Head.Shape, 1)
	}))
	require.InEpsilonSlice(t, c.Losses, fixture.RowLosses(t, dev, m, models.Pass{Adapter: a}, fixture.Pack(fixture.Rows)), 1e-5)
	dir := t.TempDir()
	require.NoError(t, a.Save(dir))
	require.InEpsilonSlice(t, c.Losses, fixture.RowLosses(t, dev, m, models.Pass{Adapter: fixture.LoadAdapter(t, m, dir)}, fixture.Pack(fixture.Rows)), 1e-5)
}

func TestPatternsCannotRunForLong(t *testing.T) {
	config, err := lora.ParseConfig([]byte(`{"target_modules": "((.*)*\\2.*)*[xy]"}`))
	require.NoError(t, err)
	_, err = (*pretrained.Model)(fixture.Load(t, fixture.ModelFolder(t, nil))).Base().New(config)
	require.ErrorContains(t, err, "the pattern")
}

func FuzzAdapterConfig(f *testing.F) {
	for _, c := range fixture.Cases(f) {
		f.Add([]byte(c.Adapter))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		config, err := lora.ParseConfig(text)
		if err != nil {
			return
		}
		var saved strings.Builder
		require.NoError(t, weights.JSONFile("", config).Write(&saved))
		var again lora.Config
		require.NoError(t, pyjson.Unmarshal([]byte(saved.String()), &again))
		require.Equal(t, config.Targets, again.Targets)
		require.Len(t, again.Ranks, len(config.Ranks))
	})
}

func TestMambaAdapters(t *testing.T) {
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.MambaConfig), func(o *models.Options) { o.Quant = "nf4" })
	require.True(t, fixture.Module(m, "in_proj").Weight.Packed())
	require.False(t, fixture.Module(m, "A_log").Weight.Packed())

	o := models.DefaultAdapterOptions()
	a, err := m.NewAdapter(o)
	require.NoError(t, err)
	require.Equal(t, []string{"in_proj", "x_proj"}, a.Options().Modules)
	for _, name := range []string{"conv1d", "A_log"} {
		o.Modules = []string{name}
		_, err = m.NewAdapter(o)
		require.ErrorContains(t, err, name+" is neither a linear layer nor an embedding")
	}
	o.Modules, o.ModulesToSave = nil, []string{"A_log"}
	_, err = m.NewAdapter(o)
	require.ErrorContains(t, err, `no module "A_log" to save`)
}

const peftPrefix = "base_model.model."
