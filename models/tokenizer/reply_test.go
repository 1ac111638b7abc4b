package tokenizer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// turnBodies write an assistant's turn in each family's markup, from its reasoning r, its content and its calls.
var turnBodies = map[string]struct{ prompt, body string }{
	"Hermes": {"assistant\n", `{{ '<think>\n' + r + '\n</think>\n\n' + content }}
		{%- for c in calls %}{{ '\n<tool_call>\n' + c | tojson + '\n</tool_call>' }}{% endfor %}`},
	"Qwen3.5": {"assistant\n<think>\n", `{{ r + '\n</think>\n\n' + content }}
		{%- for c in calls %}{{ '\n<tool_call>\n<function=' + c.name + '>\n' }}
		{%- for k, v in c.arguments.items() %}{{ '<parameter=%s>\n%s\n</parameter>\n' % (k, v) }}{% endfor %}
		{{- '</function>\n</tool_call>' }}{% endfor %}`},
	"GLM": {"assistant<think>", `{{ r }}</think>{{ content }}{% for c in calls %}<tool_call>{{ c.name }}
		{%- for k, v in c.arguments.items() %}<arg_key>{{ k }}</arg_key><arg_value>{{ v if v is string else v | tojson }}</arg_value>
		{%- endfor %}</tool_call>{% endfor %}`},
	"Nemotron Nano 2": {"Assistant\n<think>\n", `{{ r }}</think>{{ content }}{% if calls %}<TOOLCALL>{{ calls | tojson }}</TOOLCALL>{% endif %}`},
	"Mistral 0.3":     {"[/INST]", `[THINK]{{ r }}[/THINK]{{ content }}{% if calls %}[TOOL_CALLS] {{ calls | tojson }}{% endif %}`},
	"Mistral":         {"[/INST]", `[THINK]{{ r }}[/THINK]{{ content }}{% for c in calls %}[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}{% endfor %}`},
	"LFM2": {"assistant\n", `<think>{{ r }}</think>{{ content }}{% if calls %}<|tool_call_start|>[{% for c in calls %}{{ c.name }}(
		{%- for k, v in c.arguments.items() %}{{ '%s=%s, ' % (k, ([v] | string)[1:-1]) }}{% endfor %}), {% endfor %}]<|tool_call_end|>{% endif %}`},
	"Gemma 4": {"model\n", `{% macro value(v) %}{% if v is string %}<|"|>{{ v }}<|"|>
		{%- elif v is mapping %}{{ '{' }}{% for k, x in v.items() %}{{ k }}:{{ value(x) }}{{ ',' if not loop.last }}{% endfor %}}
		{%- else %}{{ v | tojson }}{% endif %}{% endmacro %}
		{{- '<|channel>thought\n' + r + '\n<channel|>' }}
		{%- for c in calls %}<|tool_call>call:{{ c.name }}{{ value(c.arguments) }}<tool_call|>{% endfor %}{{ content }}`},
	"gpt-oss": {"<|start|>assistant", `<|channel|>analysis<|message|>{{ r }}<|end|><|start|>assistant<|channel|>
		{{- 'commentary' if calls else 'final' }}<|message|>{{ content }}
		{%- for c in calls %}{{ '<|end|>' if loop.first else '<|call|>' }}<|start|>assistant to=functions.{{ c.name }}<|channel|>commentary json<|message|>
		{{- c.arguments | tojson }}{% endfor %}`},
}

const (
	replyTools = `[{"type": "function", "function": {"name": "look_up", "description": "Looks up.", "parameters": {"type": "object", "properties": {
		"s": {"type": "string", "description": "Text."}, "zip": {"type": "string", "description": "A code."}}, "required": ["s"]}}}]`
	firstCall = `{"type": "function", "function": {"name": "look_up", "arguments": {"n": -1.5, "o": {"k": [true, null, 2]}, "s": "é \"b\"\n<c>", "zip": "10115"}}}`
	bothCalls = `[` + firstCall + `, {"type": "function", "function": {"name": "wait", "arguments": {}}}]`
)

// replyTo renders an assistant's turn, and parses what follows the generation prompt, less the end of the turn.
func replyTo(t *testing.T, tok *Tokenizer, turn Message) (Message, error) {
	chat := Chat{Messages: []Message{{Role: "user", Content: "Hello"}}, Tools: json.RawMessage(replyTools), Prompt: true}
	prompt, err := tok.Render(chat)
	if err != nil {
		return Message{}, err
	}
	chat.Messages, chat.Prompt = append(chat.Messages, turn), false
	whole, err := tok.Render(chat)
	if err != nil {
		return Message{}, err
	}
	for !strings.HasPrefix(whole, prompt) { // the prompt has an empty block of reasoning
		prompt = prompt[:strings.LastIndex(prompt, "<")]
	}
	text := whole[len(prompt):]
	for _, end := range []string{"\n", "<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "</s>", "<turn|>", "<|tool_response>", "<|return|>", "<|end|>", "<end_of_turn>"} {
		text = strings.TrimSuffix(text, end)
	}
	ids, err := tok.Encode(prompt)
	require.NoError(t, err)
	got := tok.ParseReply(ids, chat.Tools, text)

	stream, streamed := tok.NewReplyStream(ids, chat.Tools), Message{Role: "assistant"}
	add := func(m Message) {
		streamed.Reasoning, streamed.Content = streamed.Reasoning+m.Reasoning, streamed.Content+m.Content
	}
	for _, c := range text {
		add(stream.Next(string(c)))
	}
	add(stream.Flush())
	streamed.ToolCalls = got.ToolCalls
	assert.Equal(t, got, streamed)
	return got, nil
}

func replyTokenizer(t *testing.T, template string) *Tokenizer {
	tok, err := Load(os.DirFS("testdata/qwen3"))
	require.NoError(t, err)
	tok, err = tok.WithTemplateKwargs(json.RawMessage(`{"bos_token": ""}`))
	require.NoError(t, err)
	return tok.withTemplates(map[string]string{"default": template})
}

func TestRenderedRepliesAreParsedBack(t *testing.T) {
	for family, turn := range turnBodies {
		t.Run(family, func(t *testing.T) {
			prompt, _ := json.Marshal(turn.prompt)
			tok := replyTokenizer(t, `{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}<|im_end|>{{ `+string(prompt)+` }}{% else %}
				{%- set r, content, calls = m.reasoning_content or '', m.content, (m.tool_calls or []) | map(attribute='function') | list %}`+
				turn.body+`<|im_end|>{% endif %}{% endfor %}`)
			want := Message{Role: "assistant", Reasoning: "Let me see.", Content: "Here it is."}
			got, err := replyTo(t, tok, want)
			require.NoError(t, err)
			assert.Equal(t, want, got)

			want.ToolCalls = json.RawMessage(bothCalls)
			got, err = replyTo(t, tok, want)
			require.NoError(t, err)
			assert.Equal(t, want, got, "with the arguments spaced as templates write them")
		})
	}
}

// HEDDLE_TEMPLATES is a pattern that matches the chat templates of published models.
func TestPublishedTemplatesAreParsedBack(t *testing.T) {
	files, _ := filepath.Glob(os.Getenv("HEDDLE_TEMPLATES"))
	if len(files) == 0 {
		t.Skip("HEDDLE_TEMPLATES matches no chat template")
	}
	for _, file := range files {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			template, err := os.ReadFile(file)
			require.NoError(t, err)
			tok := replyTokenizer(t, string(template))
			turn := Message{Role: "assistant", Reasoning: "Let me see.", Content: "Here it is."}
			got, err := replyTo(t, tok, turn)
			require.NoError(t, err)
			assert.Equal(t, turn.Content, strings.TrimSpace(got.Content))
			assert.Contains(t, []string{"", turn.Reasoning}, got.Reasoning)

			turn = Message{Role: "assistant", Reasoning: got.Reasoning, ToolCalls: json.RawMessage("[" + firstCall + "]")}
			if text, _ := tok.Render(Chat{Messages: []Message{{Role: "user", Content: "Hello"}, turn}, Tools: json.RawMessage(replyTools)}); !strings.Contains(text, "10115") {
				t.Skip("the template writes no calls")
			}
			got, err = replyTo(t, tok, turn)
			require.NoError(t, err)
			assert.JSONEq(t, string(turn.ToolCalls), string(got.ToolCalls), got.Content)
		})
	}
}
