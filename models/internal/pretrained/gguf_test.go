package pretrained_test

import (
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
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

// wideHybrid has rows that the blocks of every type divide, experts in two pieces, and
// heads that llama.cpp reorders along both axes, in runs shorter than a superblock.
var wideHybrid = fixture.Object{
	"model_type": "qwen3_5_moe_text", "vocab_size": 2048, "hidden_size": 256, "head_dim": 64, "full_attention_interval": 2,
	"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
	"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 256, "shared_expert_intermediate_size": 32,
}

// exportGGUF returns a model with the given changes to a small Llama's config, and the path of its GGUF.
func exportGGUF(t testing.TB, changes fixture.Object, kind string, edits ...func(*models.Options)) (*models.Model, string) {
	t.Helper()
	m := fixture.Load(t, fixture.ModelFolder(t, changes), edits...)
	dir, _ := fixture.Export(t, fixture.OpenCPU(t), m, models.ExportOptions{Format: "gguf", Type: kind})
	return m, filepath.Join(dir, "model.gguf")
}

func TestAQuantisedGGUFStaysPackedInTheOriginalOrder(t *testing.T) {
	dev := fixture.OpenCPU(t)
	original, file := exportGGUF(t, wideHybrid, "Q4_K_M")
	m := fixture.Load(t, file, fixture.Quant("int2"))
	require.Equal(t, "none", m.Origin().Quant)
	for _, leaf := range []string{"embed_tokens", "in_proj_qkv", "linear_attn.out_proj", "experts.gate_up_proj"} {
		w, want := fixture.Module(m, leaf).Weight, fixture.Values(t, dev, fixture.Module(original, leaf).Weight.Floats())
		require.True(t, w.Packed(), leaf)
		got := fixture.Values(t, dev, w.Floats())
		require.Less(t, fixture.Distance(want, got)/fixture.Norm(want), 0.08, leaf) // 4 bits leave 1/15, and a wrong order √2
		require.Equal(t, got[len(got)/w.Shape[0]:], fixture.Values(t, dev, w.Rows(1, w.Shape[0])), leaf)
	}
	o := fixture.Options()
	o.Trainable = true
	_, err := models.Load(t.Context(), file, o)
	require.ErrorContains(t, err, "is quantised")
}

func TestAGGUFBringsItsTokenizerAndTemplate(t *testing.T) {
	const text = " func (é *Buffer) Len() int {\r\n\n\treturn 12345 // isn't 世界\n}  "
	chat := tokenizer.Chat{Messages: []tokenizer.Message{{Role: "user", Content: text}, {Role: "assistant", Content: "Yes."}}}
	for _, name := range []string{"legacy", "llama3", "qwen3", "smollm"} {
		original, file := exportGGUF(t, fixture.Object{"vocab_size": 4096, "num_hidden_layers": 1}, "F16", func(o *models.Options) {
			o.Tokenizer = filepath.Join(fixture.Testdata, "..", "tokenizer", "testdata", name)
			o.ChatTemplate = `{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}`
		})
		g := readGGUF(t, file)
		g.keys["tokenizer.ggml.padding_token_id"] = slices.Index(gguf.Get[[]string](g.keys, "tokenizer.ggml.tokens", nil), "e")
		m := fixture.Load(t, fixture.Folder(t, g.file("model.gguf")), ownTokenizer)
		want, err := original.Tokenizer().EncodeChat(chat)
		require.NoError(t, err)
		got, err := m.Tokenizer().EncodeChat(chat)
		require.NoError(t, err)
		require.Equal(t, want, got, name)
		require.Equal(t, original.Tokenizer().Decode(want), m.Tokenizer().Decode(got), name)
	}
}

func TestAMergedExportOfAGGUFIsAModelFolder(t *testing.T) {
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	_, file := exportGGUF(t, fixture.Object{"model_type": "gemma2", "head_dim": 16, "vocab_size": 2048}, "Q8_0")
	m := fixture.Load(t, file, ownTokenizer)
	dir, _ := fixture.Export(t, dev, m, models.ExportOptions{Format: "merged", DType: tensor.F32})
	require.InEpsilonSlice(t, fixture.RowLosses(t, dev, m, models.Pass{}, batch), fixture.RowLosses(t, dev, fixture.Load(t, dir, ownTokenizer), models.Pass{}, batch), 1e-6)
	config, err := os.ReadFile(filepath.Join(dir, weights.ConfigName))
	require.NoError(t, err)
	require.Contains(t, string(config), `"final_logit_softcapping": 30.0`) // transformers refuses an integer
}

func TestAnExportNeverReplacesTheGGUFThatItReads(t *testing.T) {
	_, file := exportGGUF(t, nil, "F16")
	err := fixture.Load(t, file).Export(t.Context(), fixture.OpenCPU(t), filepath.Dir(file), models.ExportOptions{Format: "gguf", Type: "Q8_0", Overwrite: true})
	require.ErrorContains(t, err, "is the base model")
}

// A ggufFile is the content of one, for tests to change.
type ggufFile struct {
	keys    gguf.Keys
	tensors []gguf.Tensor
}

func readGGUF(t testing.TB, path string) *ggufFile {
	t.Helper()
	raw, err := os.ReadFile(path)
	require.NoError(t, err)
	keys, tensors, err := gguf.Read(bytes.NewReader(raw), int64(len(raw)))
	require.NoError(t, err)
	return &ggufFile{keys, tensors}
}

func (g *ggufFile) file(name string) weights.File {
	f := &gguf.File{}
	for key, value := range g.keys {
		if list, ok := value.([]int); ok {
			var words []int32
			for _, n := range list {
				words = append(words, int32(n))
			}
			value = words
		}
		f.Set(key, value)
	}
	for _, t := range g.tensors {
		f.Add(t.Name, t.Type, t.Shape, func(w io.Writer) error {
			_, err := io.Copy(w, io.NewSectionReader(t.Data, 0, t.Data.Size()))
			return err
		})
	}
	return weights.File{Name: name, Write: f.Write}
}

// split returns the model in two parts.
func (g *ggufFile) split(name string) []weights.File {
	first := ggufFile{maps.Clone(g.keys), g.tensors[:3]}
	first.keys["split.count"] = 2
	second := ggufFile{gguf.Keys{"split.count": 2, "split.no": 1}, g.tensors[3:]}
	return []weights.File{first.file(name + "-00001-of-00002.gguf"), second.file(name + "-00002-of-00002.gguf")}
}

// stack replaces some tensors of the first block by one that has all their rows.
func (g *ggufFile) stack(t *testing.T, name string, parts ...string) {
	t.Helper()
	stacked, raw := gguf.Tensor{Name: "blk.0." + name + ".weight", Shape: []int{0, 0}}, []byte(nil)
	for _, part := range parts {
		i := slices.IndexFunc(g.tensors, func(x gguf.Tensor) bool { return x.Name == "blk.0."+part+".weight" })
		data, err := io.ReadAll(g.tensors[i].Data)
		require.NoError(t, err)
		stacked.Type, stacked.Shape, raw = g.tensors[i].Type, []int{stacked.Shape[0] + g.tensors[i].Shape[0], g.tensors[i].Shape[1]}, append(raw, data...)
		g.tensors = slices.Delete(g.tensors, i, i+1)
	}
	stacked.Data = io.NewSectionReader(bytes.NewReader(raw), 0, int64(len(raw)))
	g.tensors = append(g.tensors, stacked)
}

// change returns what llama.cpp adds to a matrix for the pair that an adapter has for it.
func (g *ggufFile) change(t *testing.T, name string) *tensor.Tensor {
	t.Helper()
	half := func(suffix string) *tensor.Tensor {
		i := slices.IndexFunc(g.tensors, func(x gguf.Tensor) bool { return x.Name == "blk.0."+name+".weight.lora_"+suffix })
		require.GreaterOrEqual(t, i, 0, name)
		return tensor.FromReader(tensor.F32, g.tensors[i].Data, g.tensors[i].Shape...)
	}
	return half("b").MatMul(half("a")).MulConst(gguf.Get(g.keys, "adapter.lora.alpha", 0.0) / float64(half("a").Dim(0)))
}

func TestAGGUFWithStackedProjectionsGetsAStackedPair(t *testing.T) {
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	_, file := exportGGUF(t, nil, "Q8_0")
	g := readGGUF(t, file)
	g.stack(t, "attn_qkv", "attn_q", "attn_k", "attn_v")
	separate, stacked := fixture.Load(t, file), fixture.Load(t, fixture.Folder(t, g.file("stacked.gguf")))
	require.Equal(t, fixture.RowLosses(t, dev, separate, models.Pass{}, batch), fixture.RowLosses(t, dev, stacked, models.Pass{}, batch))

	adapter := fixture.AdapterFolder(t, separate, `{"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "v_proj"]}`)
	exported := func(m *models.Model) *ggufFile {
		dir, notices := fixture.Export(t, dev, m, models.ExportOptions{Format: "gguf-lora", Type: "F32", Adapter: fixture.LoadAdapter(t, m, adapter)})
		require.NotContains(t, strings.Join(notices, ""), "the base is quantised")
		return readGGUF(t, filepath.Join(dir, "adapter.gguf"))
	}
	pairs := exported(separate)
	want := tensor.Concat(0, pairs.change(t, "attn_q"), tensor.Zeros(tensor.F32, 32, 64), pairs.change(t, "attn_v"))
	require.InDeltaSlice(t, fixture.Values(t, dev, want), fixture.Values(t, dev, exported(stacked).change(t, "attn_qkv")), 1e-7)
}

func fingerprint(t *testing.T, m *models.Model) string {
	t.Helper()
	sum, err := (*pretrained.Model)(m).Fingerprint()
	require.NoError(t, err)
	return sum
}

func TestGGUFsInPartsAndOnTheHub(t *testing.T) {
	_, file := exportGGUF(t, nil, "Q8_0")
	want, g := fingerprint(t, fixture.Load(t, file)), readGGUF(t, file)
	dir := fixture.Folder(t, append(g.split("small-Q8_0"), weights.TextFile("small-UD-Q8_0.gguf", "another"), weights.TextFile("mmproj-Q8_0.gguf", "a tower"))...)
	require.Equal(t, want, fingerprint(t, fixture.Load(t, filepath.Join(dir, "small-Q8_0-00002-of-00002.gguf"))))

	serveHub(t, map[string]string{"small": dir})
	o := fixture.Options()
	o.HubToken = testToken
	withToken := func(given *models.Options) { *given = o }
	m := fixture.Load(t, "org/small:q8_0", withToken)
	require.Equal(t, want, fingerprint(t, m))
	require.Equal(t, want, fingerprint(t, fixture.Load(t, m.Origin().Model+"@"+m.Origin().Revision, withToken)))
	for name, message := range map[string]string{"org/small": "org/small:Q4_K_M", "org/small:Q2_K": "small-UD-Q8_0.gguf", dir: "several GGUFs"} {
		_, err := models.Load(t.Context(), name, o)
		require.ErrorContains(t, err, message)
	}
	_, err := models.Load(t.Context(), fixture.Folder(t, g.split("small")[0]), o)
	require.ErrorContains(t, err, "the part small-00002-of-00002.gguf")
}

func TestAModelThatOllamaHasPulled(t *testing.T) {
	original, file := exportGGUF(t, fixture.Object{"vocab_size": 2048}, "F16")
	g, model, template := readGGUF(t, file), "sha256-"+strings.Repeat("a", 64), "sha256-"+strings.Repeat("b", 64)
	delete(g.keys, "tokenizer.chat_template")
	g.tensors = append(g.tensors, gguf.Tensor{Name: "v.patch_embd.weight", Type: g.tensors[0].Type, Shape: g.tensors[0].Shape, Data: g.tensors[0].Data})
	layer := func(kind, blob string) fixture.Object {
		return fixture.Object{"mediaType": "application/vnd.ollama.image." + kind, "digest": strings.Replace(blob, "-", ":", 1)}
	}
	t.Setenv("OLLAMA_MODELS", fixture.Folder(t, g.file("blobs/"+model),
		weights.TextFile("blobs/"+template, "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"),
		weights.JSONFile("manifests/registry.ollama.ai/library/small/latest", fixture.Object{"layers": []any{layer("model", model), layer("template", template)}})))

	m := fixture.Load(t, "ollama:small", ownTokenizer)
	require.Equal(t, "ollama:small", m.Origin().Model)
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	require.Equal(t, fixture.RowLosses(t, dev, original, models.Pass{}, batch), fixture.RowLosses(t, dev, m, models.Pass{}, batch))
	text, err := m.Tokenizer().Render(tokenizer.Chat{Prompt: true, Messages: []tokenizer.Message{
		{Role: "system", Content: "S"}, {Role: "user", Content: "U"}, {Role: "assistant", Content: "A"}, {Role: "user", Content: "V"},
	}})
	require.NoError(t, err)
	require.Equal(t, "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n", text)

	for name, message := range map[string]string{"ollama:small:7b": "has pulled: small:latest", "small:latest": "is ollama:small:latest"} {
		_, err := models.Load(t.Context(), name, fixture.Options())
		require.ErrorContains(t, err, message)
	}
}

func TestBadGGUFsAreRefusedByName(t *testing.T) {
	_, file := exportGGUF(t, fixture.Object{"vocab_size": 2048}, "F16")
	set := func(key string, value any) func(*ggufFile) { return func(g *ggufFile) { g.keys[key] = value } }
	for want, edit := range map[string]func(*ggufFile){
		`the architecture "rwkv7"`:      set("general.architecture", "rwkv7"),
		`the type "adapter"`:            set("general.type", "adapter"),
		"Mixtral":                       set("llama.expert_count", 8),
		`the RoPE scaling "odd"`:        func(g *ggufFile) { g.keys["llama.rope.scaling.type"], g.keys["llama.rope.scaling.factor"] = "odd", 2.0 },
		`"blk.1.attn_k.weight" has no`:  set("llama.block_count", 1),
		"but this model needs [128 64]": set("llama.feed_forward_length", 128),
		`pre-tokenizer "odd" is not supported; name the original model with --tokenizer`: set("tokenizer.ggml.pre", "odd"),
		`"blk.0.attn_norm.weight" is missing`:                                            func(g *ggufFile) { g.tensors = slices.Delete(g.tensors, 1, 2) },
		"is there twice":                                                                 func(g *ggufFile) { g.tensors = append(g.tensors, g.tensors[0]) },
	} {
		g := readGGUF(t, file)
		edit(g)
		_, err := models.Load(t.Context(), fixture.Folder(t, g.file("bad.gguf")), models.DefaultOptions())
		require.ErrorContains(t, err, want)
	}
}

func FuzzGGUF(f *testing.F) {
	small := fixture.Object{"vocab_size": 8, "hidden_size": 32, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 2}
	_, file := exportGGUF(f, small, "Q8_0")
	raw, err := os.ReadFile(file)
	require.NoError(f, err)
	for _, architecture := range []string{"llama", "gemma", "qwen3"} { // which have one length
		f.Add(bytes.ReplaceAll(raw, []byte("llama"), []byte(architecture)))
	}
	for _, architecture := range []string{"gemma4", "qwen35moe", "gptoss", "deepseek2", "granitehybrid", "nemotron_h", "phi3", "lfm2", "mistral3"} {
		g := readGGUF(f, file)
		for key, value := range maps.Clone(g.keys) {
			g.keys[strings.Replace(key, "llama", architecture, 1)] = value
		}
		g.keys["general.architecture"] = architecture
		var changed bytes.Buffer
		require.NoError(f, g.file("").Write(&changed))
		f.Add(changed.Bytes())
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		file := filepath.Join(t.TempDir(), "model.gguf")
		require.NoError(t, os.WriteFile(file, raw, 0o600))
		for _, o := range []models.Options{models.DefaultOptions(), fixture.Options()} {
			m, err := models.Load(t.Context(), file, o)
			if err != nil {
				continue
			}
			for _, w := range fixture.Arch(m).Tensors() {
				require.Equal(t, w.Shape, (*w.Weight).Floats().Shape())
			}
			require.NoError(t, m.Close())
		}
	})
}
