package export_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/export"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// These are shaped as the values that Ollama gives a template.
type (
	ollamaMessage struct {
		Role, Content, ToolName string
		ToolCalls               []ollamaCall
	}
	ollamaCall struct {
		Function struct {
			Name      string
			Arguments ollamaArguments
		}
	}
	ollamaArguments map[string]any
	ollamaTool      struct {
		Function struct {
			Name, Description string
			Parameters        struct {
				Type       string
				Defs       any
				Required   []string
				Properties map[string]json.RawMessage
			}
		}
	}
)

func compactText(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}

func (a ollamaArguments) String() string { return compactText(map[string]any(a)) }

// renderAsOllama executes a Modelfile's template.
func renderAsOllama(t *testing.T, source string, chat tokenizer.Chat) string {
	t.Helper()
	require.NotContains(t, source, `"""`)
	parsed, err := template.New("").Funcs(template.FuncMap{"json": compactText}).Parse(source)
	require.NoError(t, err)
	var tools []ollamaTool
	if chat.Tools != nil {
		require.NoError(t, json.Unmarshal(chat.Tools, &tools))
	}
	system, messages := "", make([]ollamaMessage, len(chat.Messages))
	for i, m := range chat.Messages {
		messages[i] = ollamaMessage{Role: m.Role, Content: m.Content, ToolName: m.Name}
		if m.Role == "system" {
			system = m.Content
		} else if m.ToolCalls != nil {
			require.NoError(t, json.Unmarshal(m.ToolCalls, &messages[i].ToolCalls))
		}
	}
	var b strings.Builder
	require.NoError(t, parsed.Execute(&b, fixture.Object{"System": system, "Messages": messages, "Tools": tools}))
	return b.String()
}

const (
	testTools = `[{"type": "function", "function": {"name": "tide", "description": "High: \"<5 m> & é\", {or} [not]\\", "parameters":
		{"type": "object", "properties": {"days": {"type": "array", "items": {}}, "port": {"type": "string", "enum": ["a", "b"]}}, "required": ["port"]}}},
		{"type": "function", "function": {"name": "clock", "description": "Time.", "parameters": {"type": "object", "properties": {}}}},
		{"type": "function", "function": {"name": "wind", "description": "Wind.", "parameters": {"type": "object", "properties": {}}}}]`
	tideCall  = `{"type": "function", "function": {"name": "tide", "arguments": {"days": [1, 2.5, {"at": null}], "port": "Alby <north>,\n"}}}`
	clockCall = `{"type": "function", "function": {"name": "clock", "arguments": {}}}`

	// indentedTools has the traits of Llama 3.1's template.
	indentedTools = `{% for m in messages %}<|im_start|>{{ m.role }}:{% if loop.first %}{% for t in tools or [] %}{{ t | tojson(indent=4) }};{% endfor %}{% endif %}` +
		`{% if m.tool_calls %}{% for c in m.tool_calls %}{"parameters": {{ c.function.arguments | tojson }}, "name": "{{ c.function.name }}"}{% endfor %}` +
		`{% elif m.role == 'tool' %}{{ m.name }}={{ m.content | tojson }}{% else %}{{ m.content | trim }}{% endif %}<|im_end|>{% endfor %}<|im_start|>assistant:`
	// lateTools lists the tools before the user's last message, as Mistral's template does.
	lateTools = `{% set last = messages | selectattr('role', 'eq', 'user') | list | length %}{% set n = namespace(users=0) %}{% for m in messages %}` +
		`{% if m.role == 'user' %}{% set n.users = n.users + 1 %}{% if n.users == last %}{% for t in tools or [] %}OFFER {{ t.function.name }} {% endfor %}{% endif %}{% endif %}` +
		`[{{ m.role }}]{{ m.content }}{% for c in m.tool_calls or [] %}[CALL]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}{% endfor %}<|im_end|>{% endfor %}[assistant]`
	xmlCalls = `{% for m in messages %}{{ m.role }}:{{ m.content }}{% for c in m.tool_calls or [] %}<f={{ c.function.name }}>` +
		`{% for k, v in c.function.arguments.items() %}<{{ k }}>{{ v }}{% endfor %}{% endfor %}<|im_end|>{% endfor %}assistant:`
	numberedTurns = `{% for m in messages %}Turn {{ loop.index }}: {{ m.content }}<|im_end|>{% endfor %}`
)

// testChats returns every prompt of a long chat, with and without its system message.
func testChats(tools bool) (chats []tokenizer.Chat) {
	messages := []tokenizer.Message{
		{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Hi é\n"}, {Role: "assistant", Content: "Hello"}, {Role: "user", Content: " Tide?"},
	}
	var offered json.RawMessage
	if tools {
		offered = json.RawMessage(testTools)
		messages = append(messages, []tokenizer.Message{
			{Role: "assistant", ToolCalls: json.RawMessage("[" + tideCall + "," + clockCall + "," + tideCall + "]")},
			{Role: "tool", Name: "tide", Content: `"high" <5`}, {Role: "tool", Name: "clock", Content: "noon"}, {Role: "tool", Name: "tide", Content: "low"},
			{Role: "assistant", Content: "Once more.", ToolCalls: json.RawMessage("[" + clockCall + "]")}, {Role: "tool", Name: "clock", Content: "one"},
		}...)
	}
	messages = append(messages, tokenizer.Message{Role: "assistant", Content: "High."}, tokenizer.Message{Role: "user", Content: "Bye"})
	for end, m := range messages {
		if m.Role == "user" || m.Role == "tool" {
			for start := range 2 {
				chats = append(chats, tokenizer.Chat{Messages: messages[start : end+1], Tools: offered, Prompt: true})
			}
		}
	}
	return chats
}

func TestOllamasTemplateRendersAsJinjaDoes(t *testing.T) {
	base, err := models.LoadTokenizer(t.Context(), tinyTokenizerWith(t, false, "<|eot_id|>", "</s>", "<end_of_turn>", "<|end|>"), models.DefaultOptions())
	require.NoError(t, err)
	hostile := `{% for m in messages %}{{ '"""\nFROM x {{ .Evil }}' + m.role + m.content + eos_token }}{% endfor %}`
	for source, tag := range map[string]string{
		"chatml": "<tool_call>", "llama3": "<tool_call>", "mistral": "<tool_call>", "gemma": "<tool_call>", "phi3": "<tool_call>",
		indentedTools: "", lateTools: "[CALL]", hostile: "none",
	} {
		tok, err := base.WithTemplate(source)
		require.NoError(t, err)
		goTemplate, untranslated, err := export.OllamaTemplate(tok)
		require.NoError(t, err)
		require.Empty(t, untranslated, source)
		chats := testChats(false)
		if tag == "none" {
			require.NotContains(t, goTemplate, ".Tool")
		} else {
			require.True(t, strings.HasPrefix(goTemplate, "{{- if and false .ToolCalls .Tools }}"+tag+"{{ end }}"), goTemplate)
			chats = append(chats, testChats(true)...)
		}
		for _, chat := range chats {
			want, err := tok.Render(chat)
			require.NoError(t, err)
			require.Equal(t, want, renderAsOllama(t, goTemplate, chat), source)
		}
	}
}

// exportWithTokenizer returns the keys and the Modelfile of a GGUF.
func exportWithTokenizer(t *testing.T, tokenizer, template string) (keys fixture.Object, modelfile string) {
	t.Helper()
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"vocab_size": 2048}), func(o *models.Options) { o.Tokenizer, o.ChatTemplate = tokenizer, template })
	dir, _ := fixture.Export(t, fixture.OpenCPU(t), m, models.ExportOptions{Format: "gguf", Type: "F32"})
	return readGGUF(t, filepath.Join(dir, "model.gguf")).keys, folderContents(t, dir)["Modelfile"]
}

func TestOllamaIsLeftToJinjaWhereGoCannotFollow(t *testing.T) {
	_, modelfile := exportWithTokenizer(t, "tiny", xmlCalls)
	require.Contains(t, modelfile, "REQUIRES 0.30.0\nTEMPLATE")
	require.NotContains(t, modelfile, ".Tools")

	for _, source := range []string{numberedTurns, "{{ ' ' if not messages[0].content.startswith('<|im_start|>') }}" + withoutBOS} {
		keys, modelfile := exportWithTokenizer(t, "tiny", source)
		require.Contains(t, modelfile, "REQUIRES 0.30.0\nPARAMETER")
		require.Equal(t, export.UnlikeOllamas+source, keys["tokenizer.chat_template"])
	}
}

func TestUnusualGemma3NeedsTheOllamaThatReadsItsKeys(t *testing.T) {
	for _, c := range []struct {
		period, base int
		needsNew     bool
	}{{6, 10000, false}, {6, 100, false}, {2, 10000, true}} {
		m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{
			"model_type": "gemma3_text", "head_dim": 32, "num_hidden_layers": 6, "sliding_window_pattern": c.period, "rope_local_base_freq": c.base,
		}))
		dir, notices := fixture.Export(t, fixture.OpenCPU(t), m, models.ExportOptions{Format: "gguf", Type: "F32"})
		keys := readGGUF(t, filepath.Join(dir, "model.gguf")).keys
		require.Equal(t, c.period, keys["gemma3.attention.sliding_window_pattern"])
		require.EqualValues(t, c.base, keys["gemma3.rope.freq_base_swa"])
		if c.base != 10000 {
			require.EqualValues(t, c.base, keys["gemma3.rope.local.freq_base"])
			require.EqualValues(t, 1, keys["gemma3.rope.scaling.factor"])
		}
		require.Equal(t, c.needsNew, strings.Contains(folderContents(t, dir)["Modelfile"], "REQUIRES"))
		require.Equal(t, c.needsNew, len(notices) > 0)
	}
}

// servedTokenizers are the ways in which a SentencePiece tokenizer and a template meet.
var servedTokenizers = []struct {
	tokenizer, template string
	bos, space          bool
	lead                string
}{
	{"legacy", withBOS, true, true, ""},
	{"legacy", withoutBOS, false, true, ""},
	{"metaspace", withBOS, true, false, ""},
	{"metaspace", withoutBOS, false, false, "{{ ' ' }}"},
}

const (
	withoutBOS = `{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}assistant:`
	withBOS    = "{{ bos_token }}" + withoutBOS
)

func TestGGUFAddsNothingThatTrainingDoesNot(t *testing.T) {
	for _, c := range servedTokenizers {
		keys, _ := exportWithTokenizer(t, filepath.Join("..", "..", "tokenizer", "testdata", c.tokenizer), c.template)
		require.Equal(t, c.bos, keys["tokenizer.ggml.add_bos_token"], c)
		require.Equal(t, c.space, keys["tokenizer.ggml.add_space_prefix"], c)
		require.Equal(t, c.lead+c.template, keys["tokenizer.chat_template"], c)
	}
}

func TestGGUFAdapterTurnsOffWhatItsBaseWouldAdd(t *testing.T) {
	for _, c := range servedTokenizers {
		m := fixture.Load(t, fixture.ModelFolder(t, nil), func(o *models.Options) {
			o.Tokenizer, o.ChatTemplate = filepath.Join("..", "..", "tokenizer", "testdata", c.tokenizer), c.template
		})
		a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"r": 1, "target_modules": ["q_proj"]}`))
		dir, notices := fixture.Export(t, fixture.OpenCPU(t), m, models.ExportOptions{Format: "gguf-lora", Adapter: a, Type: "F32"})
		require.Equal(t, c.lead+c.template, folderContents(t, dir)["adapter.jinja"], c)
		require.Len(t, notices, 1)
		require.Equal(t, !c.bos, strings.Contains(notices[0], "tokenizer.ggml.add_bos_token=bool:false"), c)
		require.Equal(t, !c.space, strings.Contains(notices[0], "tokenizer.ggml.add_space_prefix=bool:false"), c)
	}
}

func TestGGUFAdaptersOptionsDoNotHoldTheFoldersName(t *testing.T) {
	m, a := fixture.Cases(t)["lora"].Open(t)
	var notices []string
	o := models.ExportOptions{Format: "gguf-lora", Adapter: a, Type: "F32", Notice: func(message string) { notices = append(notices, message) }}
	require.NoError(t, m.Export(t.Context(), fixture.OpenCPU(t), filepath.Join(t.TempDir(), "my $(runs)"), o))
	require.Len(t, notices, 1)
	require.Contains(t, notices[0], "with --lora adapter.gguf --chat-template-file adapter.jinja")
}

func TestEveryExportHasTheTemplateForTools(t *testing.T) {
	files := folderContents(t, tinyTokenizerWith(t, false, "</s>"))
	dir := fixture.Folder(t, weights.TextFile("tokenizer.json", files["tokenizer.json"]), weights.TextFile("tokenizer_config.json", files["tokenizer_config.json"]),
		weights.TextFile("chat_template.jinja", "\n"+withoutBOS+"\n"), weights.TextFile("additional_chat_templates/tool_use.jinja", lateTools))
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"vocab_size": 2049}), func(o *models.Options) { o.Tokenizer = dir })
	dev, out := fixture.OpenCPU(t), t.TempDir()
	a := fixture.LoadAdapter(t, m, fixture.AdapterFolder(t, m, `{"r": 1, "target_modules": ["q_proj"]}`))
	for format := range export.Formats {
		require.NoError(t, m.Export(t.Context(), dev, out, models.ExportOptions{Format: format, Adapter: a, Type: "F32"}))
	}
	require.Equal(t, m.Tokenizer().Templates(), fixture.Load(t, out, func(o *models.Options) { o.Tokenizer = "" }).Tokenizer().Templates())
	keys := readGGUF(t, filepath.Join(out, "model.gguf")).keys
	require.Equal(t, lateTools, keys["tokenizer.chat_template.tool_use"])
	require.Equal(t, []any{"tool_use"}, keys["tokenizer.chat_templates"])

	single, err := os.ReadFile(filepath.Join(out, "adapter.jinja"))
	require.NoError(t, err)
	beside, err := m.Tokenizer().WithTemplate(string(single))
	require.NoError(t, err)
	modelfile := folderContents(t, out)["Modelfile"]
	require.NotContains(t, modelfile, "ADAPTER")
	for _, chat := range append(testChats(false), testChats(true)...) {
		want, err := m.Tokenizer().Render(chat)
		require.NoError(t, err)
		got, err := beside.Render(chat)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, want, renderAsOllama(t, strings.Split(modelfile, `"""`)[1], chat))
	}
}

func TestGGUFKeepsTheTrainedTemplateVariables(t *testing.T) {
	const source = "{{ 'THINK' if enable_thinking is not false }}{{ house }}" + withoutBOS
	m := fixture.Load(t, fixture.ModelFolder(t, nil), func(o *models.Options) {
		o.ChatTemplate, o.TemplateKwargs = source, `{"enable_thinking": false, "house": "MILL "}`
	})
	dir, _ := fixture.Export(t, fixture.OpenCPU(t), m, models.ExportOptions{Format: "gguf", Type: "F32"})
	served, err := m.Tokenizer().WithTemplateKwargs([]byte(`{"enable_thinking": true}`)) // as llama.cpp has it
	require.NoError(t, err)
	served, err = served.WithTemplate(readGGUF(t, filepath.Join(dir, "model.gguf")).keys["tokenizer.chat_template"].(string))
	require.NoError(t, err)
	chat := tokenizer.Chat{Messages: []tokenizer.Message{{Role: "user", Content: "Hi"}}, Prompt: true}
	text, err := served.Render(chat)
	require.NoError(t, err)
	require.Equal(t, "MILL user: Hi<|endoftext|>assistant:", text)
	require.Equal(t, text, renderAsOllama(t, strings.Split(folderContents(t, dir)["Modelfile"], `"""`)[1], chat))
}

func TestOllamaAsksInTheWordingOfPairsAndAlpacaRows(t *testing.T) {
	base, err := models.LoadTokenizer(t.Context(), "tiny", models.DefaultOptions())
	require.NoError(t, err)
	for _, rows := range []string{
		`{"prompt": "The word is ", "completion": "return"}`,
		`{"instruction": "Name it.", "input": "A cat.", "output": "Biscuit."}`,
		`{"instruction": "Name it.\n\nBe kind.", "input": "A cat.", "output": "Biscuit."}`,
	} {
		data, err := dataset.Open(t.Context(), filepath.Join(fixture.Folder(t, weights.TextFile("rows.jsonl", rows)), "rows.jsonl"), base, dataset.Options{})
		require.NoError(t, err)
		tok, err := base.WithTemplate(data.Template())
		require.NoError(t, errors.Join(err, data.Close()))
		goTemplate, untranslated, err := export.OllamaTemplate(tok)
		require.NoError(t, err)
		require.Empty(t, untranslated)
		for _, question := range []string{"Name é.", "Name it: ", "Name it.\n\nA dog.\n\nOld.", "Name\n\nit.\n\n### Input:\nA dog."} {
			for _, chat := range testChats(false) {
				chat.Messages = slices.Clone(chat.Messages)
				for i, m := range chat.Messages {
					if m.Role == "user" {
						chat.Messages[i].Content = question
					}
				}
				want, err := tok.Render(chat)
				require.NoError(t, err)
				require.Equal(t, want, renderAsOllama(t, goTemplate, chat))
			}
		}
	}
}
