package reply

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var testTools = json.RawMessage(`[{"type": "function", "function": {"name": "f", "parameters": {"properties": {
	"s": {"type": "string"}, "n": {"type": "integer"}, "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}}, {"name": "g"}]`)

func callsOf(namesAndArguments ...string) (calls []Call) {
	for i := 0; i < len(namesAndArguments); i += 2 {
		calls = append(calls, Call{namesAndArguments[i], json.RawMessage(namesAndArguments[i+1])})
	}
	return calls
}

var replies = []struct {
	prompt, text string
	want         Parts
}{
	{"", " a <b> [c] \n", Parts{Content: " a <b> [c] \n"}},
	{"", "\n<think>\nhm\n</think>\n\n  indented\n", Parts{Reasoning: "hm", Content: "  indented\n"}},
	{"assistant\n<think>\n", "hm</think> so", Parts{Reasoning: "hm", Content: "so"}},
	{"<think>\n\n</think>\n\n", "so", Parts{Content: "so"}},
	{"", "<think>cut short </thi", Parts{Reasoning: "cut short </thi"}},
	{"", "Write <think>x</think>.", Parts{Content: "Write <think>x</think>."}},
	{"", "\u00a0<think>x</think>", Parts{Content: "\u00a0<think>x</think>"}},
	{"", `<think><tool_call>{"name": "g"}</tool_call></think>`, Parts{Reasoning: `<tool_call>{"name": "g"}</tool_call>`}},

	{"", `See <tool_call>{"name": "f", "arguments": {"s": "</tool_call> \ud83d\ude00\/"}}</tool_call>` + "\n",
		Parts{Content: "See", Calls: callsOf("f", `{"s": "</tool_call> 😀/"}`)}},
	{"", `<tool_call>{"name": "f", "arguments": "{\"n\": 12345678901234567890}"}`, Parts{Calls: callsOf("f", `{"n": 12345678901234567890}`)}},
	{"", `See <tool_call>{"name": "f", "arguments": {"s": "cut`, Parts{Content: `See <tool_call>{"name": "f", "arguments": {"s": "cut`}},
	{"", `<tool_call>no such thing</tool_call> then`, Parts{Content: `<tool_call>no such thing</tool_call> then`}},
	{"", `<tool_call>{"name": "f", "arguments": {"n": NaN}}</tool_call>`, Parts{Content: `<tool_call>{"name": "f", "arguments": {"n": NaN}}</tool_call>`}},
	{"", "<tool_call><function=f><parameter=s>\n12\n</parameter><parameter=n>\n12\n</parameter><parameter=maybe>\nNone\n</parameter>" +
		"<parameter=other>\n{'a': [True]}\n</parameter></function></tool_call>",
		Parts{Calls: callsOf("f", `{"s": "12", "n": 12, "maybe": null, "other": {"a": [true]}}`)}},
	{"", `<|tool_call_start|>[f(s='it's \d', n=-1.5), g()]<|tool_call_end|>Wait.`,
		Parts{Content: "Wait.", Calls: callsOf("f", `{"s": "it's \\d", "n": -1.5}`, "g", "{}")}},
	{"", `[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"s": "[TOOL_CALLS]"}`, Parts{Calls: callsOf("f", `{"s": "[TOOL_CALLS]"}`)}},
	{"", `<|tool_call|>[{"name": "g", "arguments": {}}]`, Parts{Calls: callsOf("g", "{}")}},

	{llamaPrompt + "\n\n", `<|python_tag|>{"type": "function", "name": "f", "parameters": {}}; {"name": "g"}`, Parts{Calls: callsOf("f", "{}", "g", "{}")}},
	{llamaPrompt + "\n\n", `{"name": "Ada", "parameters": {}}`, Parts{Content: `{"name": "Ada", "parameters": {}}`}},
	{"", `{"name": "f", "parameters": {}}`, Parts{Content: `{"name": "f", "parameters": {}}`}},

	{harmonyPrompt, "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>" +
		`<|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n":1}`,
		Parts{Reasoning: "hm", Content: "Wait.", Calls: callsOf("f", `{"n": 1}`)}},
	{harmonyPrompt, "<|channel|>analysis<|message|>hm<|end|><|start|>assi", Parts{Reasoning: "hm"}},
	{harmonyPrompt, "<|channel|>final<|message|>So.<|end|><|start|>user<|message|>And?", Parts{Content: "So."}},
	{harmonyPrompt, "no header", Parts{Content: "no header"}},
}

// inPieces splits a text that comes n bytes at a time.
func inPieces(prompt, text string, n int) (all Parts) {
	s := New(prompt, testTools)
	for last := false; !last; {
		piece := text[:min(n, len(text))]
		text, last = text[len(piece):], piece == ""
		p := s.Add(piece, last)
		all = Parts{all.Reasoning + p.Reasoning, all.Content + p.Content, append(all.Calls, p.Calls...)}
	}
	return all
}

func TestReplies(t *testing.T) {
	for _, r := range replies {
		assert.Equal(t, r.want, New(r.prompt, testTools).Add(r.text, true), r.text)
	}
}

func TestCallsAreContentWithoutTools(t *testing.T) {
	const call = `<tool_call>{"name": "g"}</tool_call>`
	assert.Equal(t, Parts{Reasoning: "hm", Content: call}, New("", nil).Add("<think>hm</think>"+call, true))
}

func TestOnlyWhatMayBeAMarkIsHeldBack(t *testing.T) {
	s := New("", testTools)
	assert.Equal(t, Parts{Reasoning: "hm"}, s.Add("<think>hm </", false))
	assert.Equal(t, Parts{Content: "a < b"}, s.Add("think>a < b <tool", false))
	assert.Equal(t, Parts{Content: " <tools>"}, s.Add("s>", false))
	assert.Equal(t, Parts{Calls: callsOf("g", "{}")}, s.Add("<tool_call>g</tool_call>", false))
}

func TestNothingIsLeftAfterTheLastPiece(t *testing.T) {
	for _, r := range replies {
		s := New(r.prompt, testTools)
		s.Add(r.text, true)
		assert.Equal(t, Parts{}, s.Add("", true), r.text)
	}
}

func FuzzSplitter(f *testing.F) {
	for _, r := range replies {
		f.Add(r.prompt, r.text, uint8(0))
		f.Add(r.prompt, r.text, uint8(4))
	}
	f.Fuzz(func(t *testing.T, prompt, text string, n uint8) {
		whole := New(prompt, testTools).Add(text, true)
		require.Equal(t, whole, inPieces(prompt, text, int(n)+1))
		for _, call := range whole.Calls {
			var arguments map[string]json.RawMessage
			require.NoError(t, json.Unmarshal(call.Arguments, &arguments))
		}
	})
}
