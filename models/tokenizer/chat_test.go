package tokenizer

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var greeting = Chat{Messages: []Message{{Role: "user", Content: "Hi"}}, Prompt: true}

func TestChatHasOneBOS(t *testing.T) {
	tok := load(t, "llama3")
	ids, err := tok.EncodeChat(greeting)
	require.NoError(t, err)
	assert.Equal(t, "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"+
		"<|start_header_id|>assistant<|end_header_id|>\n\n", tok.Decode(ids))
}

func TestEndOfTurn(t *testing.T) {
	for folder, want := range map[string]string{"llama3": "<|eot_id|>", "qwen3": "<|im_end|>", "legacy": "<end_of_turn>"} {
		tok := load(t, folder)
		id, err := tok.EndOfTurn()
		require.NoError(t, err)
		assert.Equal(t, want, tok.Decode([]int32{id}))
	}
	_, err := load(t, "smollm").EndOfTurn()
	assert.EqualError(t, err, "the tokenizer has no chat template; --chat-template mistral fits this tokenizer")
}

func TestWithTemplate(t *testing.T) {
	tok := load(t, "legacy")
	other, err := tok.WithTemplate("mistral")
	require.NoError(t, err)
	text, err := other.Render(greeting)
	require.NoError(t, err)
	assert.Equal(t, "<s>[INST] Hi[/INST]", text)
	assert.NotEqual(t, tok.Template(), other.Template())
	assert.Equal(t, load(t, "legacy").Template(), tok.Template(), "the original is unchanged")

	for template, want := range map[string]string{
		"chatml":          "--chat-template gemma fits",
		"phi3":            "no special token", // though EOS follows its last turn
		"alpaca":          "chatml, llama3",
		"{{ 1 + }}":       "template line 1",
		"{{ bos_token }}": "does not write",
	} {
		_, err := tok.WithTemplate(template)
		assert.ErrorContains(t, err, want)
	}
}

func TestRenderKeepsTheOrderOfArguments(t *testing.T) {
	tok, err := load(t, "qwen3").WithTemplate("chatml")
	require.NoError(t, err)
	text, err := tok.Render(Chat{
		Tools:    json.RawMessage(`[{"name":"f"}]`),
		Messages: []Message{{Role: "assistant", ToolCalls: json.RawMessage(`[{"name":"f","arguments":{"z":1,"a":null}}]`)}},
	})
	require.NoError(t, err)
	assert.Contains(t, text, "<tools>\n{\"name\": \"f\"}\n</tools>")
	assert.Contains(t, text, "assistant\n<tool_call>\n"+`{"name": "f", "arguments": {"z": 1, "a": null}}`)
}
