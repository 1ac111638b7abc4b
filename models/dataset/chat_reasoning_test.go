package dataset

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/internal/chat"
)

// chatML returns a template that writes each message m as turn does. Its generation prompt ends with prefill.
func chatML(turn, prefill string) string {
	return "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}" + turn + "<|im_end|>{% endfor %}" +
		"{{ '<|im_start|>assistant\n" + prefill + "' if add_generation_prompt }}"
}

// chatOf returns a row with the given messages.
func chatOf(messages ...string) string { return `{"messages": [` + strings.Join(messages, ",") + `]}` }

// These are turns for chatML, and the text that starts a row.
const (
	writesContent = "{{ m.content }}"
	writesCalls   = "{% for c in m.tool_calls or [] %}{{ c.function.name }}({{ c.function.arguments | tojson }}){% endfor %}"
	takesKey      = "{{ '<think>' + (m.reasoning_content or '') + '</think>' if m.role == 'assistant' }}{{ m.content }}"
	lastTurnOnly  = "{{ '<r>' + m.thinking + '</r>' if m.thinking and loop.last }}{{ m.content }}"
	stripsTags    = "{{ m.content.split('</think>') | last }}"

	asked = "[user\nQ][assistant\n"
)

const thoughtful = `{"role": "assistant", "content": "A", "reasoning": "R"}`

func TestSpellingsOfReasoning(t *testing.T) {
	f := setUp(t, "qwen3").template(chatML(takesKey, ""))
	for _, message := range []string{
		`{"role": "assistant", "content": "A", "reasoning_content": "R"}`,
		`{"role": "assistant", "content": "A", "Thinking": "R", "reasoning_content": null}`,
		`{"role": "assistant", "content": "A", "reasoning": "R", "reasoning_details": [{"type": "reasoning.text", "text": "R"}]}`,
		`{"from": "gpt", "value": "A", "thought": "<think>\nR\n</think>"}`,
		`{"role": "assistant", "content": "<think>\nR\n</think>\n\nA"}`,
		`{"role": "assistant", "content": "R\n</think>\n\nA"}`,
		`{"role": "assistant", "content": [{"type": "thinking", "thinking": "R", "signature": "s"}, {"type": "redacted_thinking", "data": "x"}, "A"]}`,
		`{"role": "assistant", "content": [{"type": "thinking", "thinking": [{"type": "text", "text": "R"}]}, {"type": "text", "text": "A"}]}`,
		`{"role": "assistant", "content": [{"type": "reasoning", "value": "R"}, {"type": "text", "value": "A"}]}`,
		`{"role": "model", "parts": [{"text": "R", "thought": true}, {"text": "A", "thought": null}]}`,
		`{"type": "reasoning", "summary": [{"type": "summary_text", "text": "R"}]},` + answer,
		`{"role": "assistant", "channel": "analysis", "content": "R"},` + answer,
	} {
		assert.Equal(t, []string{asked + "«<think>R</think>A]»"}, f.chats(chatOf(question, message)), message)
	}
}

func TestReasoningGoesWhereTheTemplateTakesIt(t *testing.T) {
	const tagged = `{"role": "assistant", "content": "<think>R</think>A"}`
	const inParts = "{% if m.content is string %}{{ m.content }}{% else %}" +
		"{% for p in m.content %}{{ '(' + p.thinking + ')' if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}"
	for name, c := range map[string]struct{ turn, prefill, message, want string }{
		"another key":          {lastTurnOnly, "", tagged, "«<r>R</r>A]»"},
		"a part":               {inParts, "", thoughtful, "«(R)A]»"},
		"no place":             {writesContent, "", thoughtful, "«<think>\nR\n</think>\n\nA]»"},
		"tags stay as written": {writesContent, "", tagged, "«<think>R</think>A]»"},
		"stripped":             {stripsTags, "", tagged, "«<think>R</think>A]»"},
		"the prompt opens it":  {stripsTags, "<think>\n", thoughtful, "<think>\n«R\n</think>\n\nA]»"},
		"an empty block":       {"{{ '<think></think>' if m.role == 'assistant' }}" + writesContent, "", tagged, "«<think>R</think>A]»"},
		"a tag that is only named": {
			stripsTags, "", `{"role": "assistant", "content": "End with </think> here"}`, "«End with </think> here]»",
		},
	} {
		f := setUp(t, "qwen3").template(chatML(c.turn, c.prefill))
		assert.Equal(t, []string{asked + c.want}, f.chats(chatOf(question, c.message)), name)
	}
}

func TestReasoningOfEarlierTurns(t *testing.T) {
	row := chatOf(question, thoughtful, question, answer, question, thoughtful)
	f := setUp(t, "qwen3").template(chatML(lastTurnOnly, ""))
	assert.Equal(t, []string{asked + "«<r>R</r>A]»", asked + "A]" + asked + "«A]»" + asked + "«<r>R</r>A]»"}, f.chats(row))
	assert.Contains(t, f.notices, "1 row split into a row for each answer")
	assert.Equal(t, []string{chat.ChangedReasoning}, f.must(f.read("d.jsonl", row)).Changes())

	assert.Equal(t, []string{asked + "«<r>R</r>A]»"}, f.chats(chatOf(question, thoughtful, question)), "no row is left without a target")
	masked := strings.Replace(thoughtful, "{", `{"weight": 0, `, 1)
	assert.Equal(t, []string{asked + "A]" + asked + "«<r>R</r>A]»"}, f.chats(chatOf(question, masked, question, thoughtful)))

	f.TrainOnAll = true
	assert.Equal(t, []string{asked + "«<r>R</r>A]»", "[«user\nQ][assistant\nA]" + asked + "<r>R</r>A]»"},
		f.chats(chatOf(question, thoughtful, question, thoughtful)))

	f = setUp(t, "qwen3").template(chatML(takesKey, ""))
	assert.Len(t, f.chats(row), 1, "the template keeps the reasoning in the history")
}

func TestReasoningBeforeACall(t *testing.T) {
	const result = `{"from": "observation", "value": "7"}`
	f := setUp(t, "qwen3").template(chatML(takesKey+writesCalls, ""))
	for _, messages := range []string{
		`{"from": "function_call", "value": "<think>\nR\n</think>\n\n{\"name\": \"f\", \"arguments\": {}}"}`,
		`{"from": "function_call", "value": "<think>R</think><tool_call>\n{\"name\": \"f\"}\n</tool_call>"}`,
		`{"from": "function_call", "value": "{\"name\": \"f\"}", "thinking": "R"}`,
		`{"from": "function_call", "value": "{\"thought\": \"R\", \"name\": \"f\"}"}`,
		`{"from": "gpt", "value": "<think>R</think>"}, {"from": "function_call", "value": "{\"name\": \"f\"}"}`,
	} {
		assert.Equal(t, []string{asked + "«<think>R</think>f({})]»[tool\n7]"}, f.chats(chatOf(question, messages, result)), messages)
	}

	const call = `{"role": "assistant", "reasoning": "R", "tool_calls": [{"name": "f"}]}`
	f.template(chatML("{% if m.tool_calls %}"+writesCalls+"{% else %}{{ m.content }}{% endif %}", "<think>\n"))
	assert.Equal(t, []string{asked + "<think>\n«R\n</think>\n\nf({})]»", asked + "f({})][tool\n7][assistant\n«A]»"},
		f.chats(chatOf(question, call, result, answer)), "the template writes no content beside a call")

	f.template(chatML("{{ raise_exception('not both') if m.thinking and m.content and m.tool_calls }}"+lastTurnOnly+writesCalls, ""))
	assert.Equal(t, []string{asked + "«<r>R\n\nA</r>f({})]»"}, f.chats(chatOf(question, strings.Replace(call, "{", `{"content": "A", `, 1))))
}

func TestDropReasoning(t *testing.T) {
	f := setUp(t, "qwen3").template(chatML(writesContent, ""))
	f.Reasoning = "drop"
	assert.Equal(t, []string{asked + "«A]»" + asked + "«A]»"},
		f.chats(chatOf(question, thoughtful, question, `{"role": "assistant", "content": "<think>R</think>\n\nA"}`)))
}

func TestReasoningFollowsTheRowsVariables(t *testing.T) {
	f := setUp(t, "qwen3").template(chatML("{{ '<r>' + m.thinking + '</r>' if m.thinking and deep }}{{ m.content }}", ""))
	rows := f.chats(chatOf(question, thoughtful) + `{"chat_template_kwargs": {"deep": true}, "messages": [` + question + "," + thoughtful + "]}")
	require.Len(t, rows, 2)
	assert.Equal(t, asked+"«<think>\nR\n</think>\n\nA]»", rows[0])
	assert.Equal(t, asked+"«<r>R</r>A]»", rows[1])
}

func TestRowsOfAChatAreHeldOutTogether(t *testing.T) {
	f := setUp(t, "qwen3").template(chatML(lastTurnOnly, ""))
	var data strings.Builder
	turns := []int{3, 1, 2, 1, 1, 3}
	for i, n := range turns {
		exchange := fmt.Sprintf(`{"role": "user", "content": "%d"},%s`, i, thoughtful)
		data.WriteString(chatOf(slices.Repeat([]string{exchange}, n)...))
	}
	d := f.must(f.read("d.jsonl", data.String()))
	for seed := range uint64(8) {
		train, held, err := d.Split(0.34, seed)
		require.NoError(t, err)
		assert.Equal(t, d.Len(), train.Len()+held.Len())
		for part, chats := range map[*Dataset]int{train: 4, held: 2} {
			rows := map[int]int{}
			for _, row := range f.show(part, nil) {
				rows[int(row[len("<|im_start|>user\n")]-'0')]++
			}
			assert.Len(t, rows, chats)
			for i, n := range rows {
				assert.Equal(t, turns[i], n, "chat %d", i)
			}
		}
	}
	_, _, err := f.must(f.read("d.jsonl", chatOf(question, thoughtful, question, thoughtful))).Split(0.5, 0)
	assert.ErrorIs(t, err, errOneRow)
}

func TestReasoningInAColumnOfItsOwn(t *testing.T) {
	f := setUp(t, "qwen3").template(chatML(takesKey, ""))
	f.PromptFormat = "chat"
	for _, row := range []string{
		`{"reasoning": "so A", "messages": [` + question + "," + answer + "]}",
		`{"prompt": "Q", "Thinking": "<think>so A</think>", "completion": "A"}`,
		`{"instruction": "Q", "reasoning": "on", "cot": "so A", "output": "A"}`,
		`{"prompt": "Q", "reasoning": "a summary", "completion": "<think>so A</think>A"}`,
	} {
		assert.Equal(t, []string{asked + "«<think>so A</think>A]»"}, f.chats(row), row)
	}
	assert.Contains(t, f.notices, `columns not used: "reasoning"`, "the answer's own reasoning wins")

	f = setUp(t, "llama3")
	const pair = `{"prompt": "1", "reasoning": "so 2", "completion": "2"}`
	assert.Equal(t, []string{"<|begin_of_text|>1«<think>\nso 2\n</think>\n\n2<|eot_id|>»"}, f.show(f.read("d.jsonl", pair)))
	assert.Contains(t, f.notices, `with the reasoning in "reasoning"`)
	assert.Equal(t, []string{chat.ChangedReasoning}, f.must(f.read("d.jsonl", pair)).Changes())
	assert.Equal(t, []string{"<|begin_of_text|>1«!<|eot_id|>»"}, f.show(f.read("d.jsonl", `{"prompt": "1", "reasoning": "off", "completion": "!"}`)))
	f.CompletionField = "reasoning"
	assert.Equal(t, []string{"<|begin_of_text|>1«so 2<|eot_id|>»"}, f.show(f.read("d.jsonl", pair)))
	f.CompletionField, f.Reasoning = "", "drop"
	assert.Equal(t, f.show(f.read("d.jsonl", `{"prompt": "1", "completion": "2"}`)), f.show(f.read("d.jsonl", pair)))
}
