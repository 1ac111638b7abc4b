package score

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

func open(t *testing.T, name string, o Options) *Named {
	t.Helper()
	s, err := Open(name, o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func TestBuiltinScorers(t *testing.T) {
	for _, c := range []struct {
		name, content, answer string
		want                  float64
	}{
		{"exact", " positive\n", "positive ", 1},
		{"exact", "Positive", "positive", 0},
		{"exact", "", "42", 0}, // which is only in the reasoning
		{"contains", "It is Paris.", "Paris", 1},
		{"contains", "It is Lyon.", "42", 0},
		{"contains", "anything", "", 0},
		{"number", "3 + 4 makes 7.", "She has 3+4=7\n#### 7", 1},
		{"number", "7, or rather 8", "7", 0},
		{"number", "$1,234.50", "1234.5", 1},
		{"number", "1,2,3", "3", 1},
		{"number", "12,3456", "3456", 1},
		{"number", "pages 3-5", "5", 1},
		{"number", "it is -5", "5", 0},
		{"number", "x=−5", "-5.0", 1},
		{"number", "a loss of -$5", "-5", 1},
		{"number", "about .5", "0.50", 1},
		{"number", "That is all.5", "5", 1},
		{"number", "007", "7", 1},
		{"number", "010", "8", 0},
		{"number", `\boxed{1e3}`, "1000", 1},
		{"number", "9007199254740993", "9007199254740992", 0},
		{"number", "none", "none", 0},
		{"number", "It is 1250.5.", "1250,5", 1},
		{"number", "Es sind 1.250,5 Euro.", "1250,5", 1},
		{"number", "1,250.5", "1\u00a0250,5", 1},
		{"number", "-1250.5", "-1.250,5", 1},
		{"number", "5", "1250,5", 0},
		{"number", "6000", "6\u202f000", 1},
		{"number", "1250", "1,250", 1},
		{"number", "12.5", "１２．５", 1},
		{"json", `{"b": [1.0, null], "a": "\u00e9"}`, `{"a":"é","b":[1,null]}`, 1},
		{"json", `{"a": [1, 2]}`, `{"a": [2, 1]}`, 0},
		{"json", `{"a": 1, "b": 2}`, `{"a": 1}`, 0},
		{"json", `{"a": "1"}`, `{"a": 1}`, 0},
		{"json", `1`, `[1]`, 0},
		{"json", `{"a": 1} and more`, `{"a": 1}`, 0},
		{"regex:^(yes|no)$", "yes", "", 1},
		{"regex:^(yes|no)$", "yes, sir", "", 0},
		{"regex:^<think>.+</think>", "a:b", "", 1},
	} {
		got, err := open(t, c.name, Options{}).Score(t.Context(), Sample{
			Prompt:     dataset.Prompt{Answer: c.answer, HasAnswer: true},
			Completion: "<think>42</think>" + c.content, Reply: tokenizer.Message{Reasoning: "42", Content: c.content},
		})
		assert.NoError(t, err)
		assert.Equal(t, c.want, got, "%s of %q against %q", c.name, c.content, c.answer)
	}
}

func TestCallsAreComparedAndNotTheEmptyContent(t *testing.T) {
	s := Sample{Prompt: dataset.Prompt{Answer: `[{"name": "add", "arguments": {"x": 1}}]`, HasAnswer: true}}
	for calls, want := range map[string]float64{
		`[{"type":"function","function":{"name":"add","arguments":{"x":1}}}]`: 1,
		`[{"type":"function","function":{"name":"add","arguments":{"x":2}}}]`: 0,
		``: 0,
	} {
		s.Reply.ToolCalls = json.RawMessage(calls)
		got, err := open(t, "exact", Options{}).Score(t.Context(), s)
		assert.NoError(t, err)
		assert.Equal(t, want, got, calls)
	}
}

func TestBadScorersAreRefused(t *testing.T) {
	for name, want := range map[string]string{
		"exakt": "use exact, contains", "regex:": "regex:PATTERN", "regex:(": "missing closing )",
		"cmd: ": "names no program", "cmd:a 'b": "closing quote", "cmd:./no-such-program --key secret": "no-such-program",
	} {
		_, err := Open(name, Options{})
		assert.ErrorContains(t, err, want, name)
		assert.NotContains(t, err.Error(), "secret")
	}
	_, err := open(t, "exact", Options{}).Score(t.Context(), Sample{})
	assert.ErrorContains(t, err, "--answer-field")
}
