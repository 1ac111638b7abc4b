package dataset

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/tokenizer"
)

func promptFixture(t *testing.T, mode PromptMode) *fixture {
	f := setUp(t, "qwen3").template("chatml")
	f.Prompts = mode
	return f
}

func (f *fixture) prompts(d *Dataset, err error) (prompts []Prompt) {
	f.Helper()
	for i := range f.must(d, err).Len() {
		if p, err := d.Prompt(i); !errors.Is(err, ErrNoPrompt) {
			require.NoError(f, err)
			prompts = append(prompts, p)
		}
	}
	return prompts
}

// asked returns the ids with which a chat of alternating roles and contents is asked.
func (f *fixture) asked(turns ...string) []int32 {
	c := tokenizer.Chat{Prompt: true}
	for i := 0; i < len(turns); i += 2 {
		c.Messages = append(c.Messages, tokenizer.Message{Role: turns[i], Content: turns[i+1]})
	}
	ids, err := f.tok.EncodeChat(c)
	require.NoError(f, err)
	return ids
}

func TestPromptsOfEveryKindOfRow(t *testing.T) {
	const q, a = `{"role": "user", "content": "Q"}`, `{"role": "assistant", "content": "<think>hm</think>A"}`
	question := []string{"user", "Q"}
	for _, c := range []struct {
		row          string
		turns        []string
		text, answer string
	}{
		{`{"messages": [` + q + `,` + a + `], "answer": "B"}`, question, "", "A"},
		{`{"messages": [` + q + `], "answer": 4}`, question, "", "4"},
		{`{"conversations": [{"from": "human", "value": "P"}, {"from": "gpt", "value": "B"}, ` + q + `,` + a + `], "system": "S"}`,
			[]string{"system", "S", "user", "P", "assistant", "B", "user", "Q"}, "", "A"},
		{`{"messages": [` + q + `, {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\":1}"}}]}]}`,
			question, "", `[{"name": "f", "arguments": {"x": 1}}]`},
		{`{"prompt": [` + q + `], "completion": [` + a + `]}`, question, "", "A"},
		{`{"prompt": "Q", "completion": "<think>hm</think>A", "answer": "B"}`, question, "Q", "A"},
		{`{"prompt": "Q", "chosen": "A", "rejected": "B"}`, question, "Q", "A"},
		{`{"chosen": [` + q + `,` + a + `], "rejected": [` + q + `,` + a + `]}`, question, "", "A"},
		{`{"Question": "Q", "answer": {"x": [1]}}`, question, "Q", `{"x": [1]}`},
		{`{"problem": "Q", "solution": "A"}`, question, "Q", "A"},
		{`{"instruction": "Q", "input": "I", "output": "A"}`, []string{"user", "Q\n\nI"}, "Q\n\nI", "A"},
		{`{"prompt": "Q"}`, question, "Q", ""},
		{`{"text": "Q"}`, question, "Q", ""},
	} {
		for _, mode := range []PromptMode{AllPrompts, OnlyPrompts} {
			f := promptFixture(t, mode)
			prompts := f.prompts(f.read("a.jsonl", c.row))
			require.Len(t, prompts, 1, c.row)
			p := prompts[0]
			assert.Equal(t, f.asked(c.turns...), p.IDs, c.row)
			assert.Len(t, p.Messages, len(c.turns)/2, c.row)
			assert.Equal(t, []any{c.text, c.answer, c.answer != ""}, []any{p.Text, p.Answer, p.HasAnswer}, c.row)
			assert.JSONEq(t, c.row, string(p.Row))
		}
	}
}

func TestPromptOptions(t *testing.T) {
	f := promptFixture(t, OnlyPrompts)
	f.PromptField, f.AnswerField, f.System = "review", "label", "S"
	p := f.prompts(f.read("a.csv", "review,label,answer\nQ,good,no\n"))[0]
	assert.Equal(t, f.asked("system", "S", "user", "Q"), p.IDs)
	assert.Equal(t, "good", p.Answer)

	f.PromptFormat = "plain"
	_, err := f.read("a.csv", "review,label\nQ,good\n")
	require.ErrorIs(t, err, errPlainSystem)
	f.System = ""
	p = f.prompts(f.read("a.jsonl", `{"review": "Q", "label": NaN}`))[0]
	raw, err := f.tok.Encode("Q")
	require.NoError(t, err)
	assert.Equal(t, raw, p.IDs)
	assert.False(t, p.HasAnswer)
	assert.JSONEq(t, `{"review": "Q", "label": null}`, string(p.Row))

	_, err = f.read("a.jsonl", `{"review": "Q"}`)
	assert.ErrorContains(t, err, `line 1: --answer-field "label" is not among`)
	_, err = f.read("a.jsonl", `{"label": "Q"}`)
	assert.ErrorContains(t, err, "--prompt-field")
	f.Options.Context = 4
	_, err = f.read("a.jsonl", `{"review": "a b c d e f g h", "label": 1}`)
	assert.ErrorContains(t, err, "the model's context holds 4")
}

func TestSystemIsTrainedAsItIsAsked(t *testing.T) {
	const q, a = `{"role": "user", "content": "Q"}`, `{"role": "assistant", "content": "A"}`
	for row, system := range map[string]string{
		`{"prompt": "Q", "completion": "A"}`:                   "S",
		`{"instruction": "Q", "output": "A"}`:                  "S",
		`{"messages": [` + q + `,` + a + `]}`:                  "S",
		`{"prompt": "Q", "chosen": "A", "rejected": "B"}`:      "S",
		`{"prompt": "Q", "completion": "A", "system": "Own"}`:  "Own",
		`{"messages": [` + q + `,` + a + `], "system": "Own"}`: "Own",
	} {
		f := promptFixture(t, KeepPrompts)
		f.System, f.Preferences = "S", DetectPreferences
		d, err := f.read("a.jsonl", row)
		want := f.asked("system", system, "user", "Q")
		assert.Equal(t, want, f.prompts(d, err)[0].IDs, row)
		assert.Equal(t, want, f.rows(d, err)[0].IDs[:len(want)], row)
	}
}

func TestTablesOfPrompts(t *testing.T) {
	f := promptFixture(t, OnlyPrompts)
	for _, table := range []string{"prompt\nYes, or no?\n", "Quiz of May\n\nquestion;answer\nYes, or no?;yes\n"} {
		prompts := f.prompts(f.read("a.csv", table))
		require.Len(t, prompts, 1)
		assert.Equal(t, "Yes, or no?", prompts[0].Text)
	}
}

func TestPromptOfTokenIDs(t *testing.T) {
	f := promptFixture(t, OnlyPrompts)
	p := f.prompts(f.read("a.jsonl", `{"input_ids": [70, 71, 72, 73, 74, 75], "completion_mask": [0, 0, 1, 0, 1, 1]}`))[0]
	assert.Equal(t, []int32{70, 71, 72, 73}, p.IDs)
	assert.Equal(t, f.tok.Decode([]int32{74, 75}), p.Answer)
}

func TestHeldOutPromptsAreWordedAsTheTraining(t *testing.T) {
	for _, row := range []string{`{"prompt": "Say %d:", "completion": " %[1]d"}`, `{"instruction": "Say", "input": "%d", "output": " %[1]d"}`} {
		var rows strings.Builder
		for i := range 20 {
			fmt.Fprintf(&rows, row+"\n", i)
		}
		f := promptFixture(t, NoPrompts)
		f.CacheDir = t.TempDir()
		usual := f.must(f.read("a.jsonl", rows.String()))
		f.Prompts = KeepPrompts
		f.must(f.read("a.jsonl", rows.String())) // so that the next comes from the cache
		d := f.must(f.read("a.jsonl", rows.String()))
		assert.Equal(t, usual.Fingerprint(), d.Fingerprint())

		_, held, err := d.Split(0.25, 1)
		prompts := f.prompts(held, err)
		require.Len(t, prompts, 5)
		for i, p := range prompts {
			trained, err := held.Row(i)
			require.NoError(t, err)
			assert.Equal(t, trained.IDs[:len(p.IDs)], p.IDs)
			assert.Equal(t, p.Answer, f.tok.Decode(trained.IDs[len(p.IDs):len(trained.IDs)-1]))
		}
	}
}

func TestAnswersCountInTheFingerprintOfPrompts(t *testing.T) {
	f := promptFixture(t, OnlyPrompts)
	one, two := f.must(f.read("a.jsonl", `{"prompt": "Q", "answer": 1}`)), f.must(f.read("a.jsonl", `{"prompt": "Q", "answer": 2}`))
	assert.NotEqual(t, one.Fingerprint(), two.Fingerprint())
}
