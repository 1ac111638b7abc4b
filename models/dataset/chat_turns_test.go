package dataset

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests have small templates with the habits of GLM's, gpt-oss's, Gemma 4's and Nemotron's.

const thoughtfulCall = `{"role": "assistant", "reasoning": "P", "tool_calls": [{"name": "f"}]}`

func TestTurnsWithoutAClosing(t *testing.T) {
	f := setUp(t, "llama3").template("{% set opens = {'user': '<|start_header_id|>', 'assistant': '<|end_header_id|>', 'tool': '<|eot_id|>'} %}" +
		"{% for m in messages %}{{ opens[m.role] }}" + writesContent + writesCalls + "{% endfor %}{{ opens.assistant if add_generation_prompt }}")
	rows := func(messages ...string) string {
		short := strings.NewReplacer("<|start_header_id|>", "U:", "<|end_header_id|>", "A:", "<|eot_id|>", "T:")
		return short.Replace(strings.Join(f.chats(chatOf(messages...)), "|"))
	}
	assert.Equal(t, "U:QA:«AU:»QA:«AU:»", rows(question, answer, question, answer))
	assert.Equal(t, `U:QA:«f({"x": 1})T:»7A:«AU:»`, rows(question, oneCall, toolResult, answer))
	assert.Equal(t, `U:QA:«f({"x": 1})T:»`, rows(question, oneCall))

	stop, err := f.tok.EndOfTurn()
	require.NoError(t, err)
	assert.Equal(t, "<|start_header_id|>", f.tok.Decode([]int32{stop}))
}

func TestAnswerFollowsTheReasoningOfItsCalls(t *testing.T) {
	const untilAnswered = "{% set answered = messages[loop.index:] | selectattr('role', 'eq', 'assistant') | rejectattr('tool_calls') | list %}" +
		"{{ '<r>' + m.thinking + '</r>' if m.thinking and not answered }}"
	f := setUp(t, "qwen3").template(chatML(untilAnswered+writesContent+writesCalls, ""))
	const first = asked + "«<r>P</r>f({})]»[tool\n7][assistant\n«<r>R</r>A]»"
	assert.Equal(t, []string{first}, f.chats(chatOf(question, thoughtfulCall, toolResult, thoughtful)))
	assert.Equal(t, []string{first, asked + "f({})][tool\n7][assistant\nA]" + asked + "«A]»"},
		f.chats(chatOf(question, thoughtfulCall, toolResult, thoughtful, question, answer)))
}

func TestReasoningTakesTheMarksOfACallingTurn(t *testing.T) {
	f := setUp(t, "qwen3").template(chatML("{{ '<r>' + m.reasoning + '</r>' if m.reasoning and m.tool_calls }}"+writesContent+writesCalls, ""))
	assert.Equal(t, []string{asked + "«<r>P</r>f({})]»[tool\n7][assistant\n«<r>R</r>A]»"}, f.chats(chatOf(question, thoughtfulCall, toolResult, thoughtful)))

	f.template(chatML(writesCalls+writesContent, ""))
	assert.Equal(t, []string{asked + "«<think>\nP\n</think>\n\nf({})]»"}, f.chats(chatOf(question, thoughtfulCall)), "reasoning comes before the call")
}

// resultsInTurn writes the results of a turn's calls inside it, each under the name of the call with its id, and then the content.
const resultsInTurn = "{% for m in messages if m.role != 'tool' %}<|im_start|>{{ m.role + '\n' }}" + writesCalls +
	"{% for r in messages if r.role == 'tool' and m.tool_calls %}<|im_end|>" +
	"{{ m.tool_calls | selectattr('id', 'eq', r.tool_call_id) | map(attribute='function.name') | list | last }}={{ r.content }}{% endfor %}" +
	"{{ m.content }}<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"

func TestResultsInsideTheCallingTurn(t *testing.T) {
	f := setUp(t, "qwen3").template(resultsInTurn)
	assert.Contains(t, f.chats(chatOf(question, twoCalls, toolResult, toolResult))[0], "f=7]g=7", "each result has its own call's name")

	spoken := strings.Replace(oneCall, "{", `{"content": "S", `, 1)
	assert.Equal(t, []string{asked + `«f({"x": 1})S]»`, asked + `f({"x": 1})]f=7S][assistant` + "\n«A]»"}, f.chats(chatOf(question, spoken, toolResult, answer)))
}

func TestThoughtThatTheTemplateLeavesOpen(t *testing.T) {
	f := setUp(t, "qwen3").template(chatML("{{ '<think>\n' if loop.last and m.role == 'assistant' }}"+stripsTags, "<think>\n"))
	assert.Equal(t, []string{asked + "«A]»" + asked + "<think>\n«</think>\n\nA]»"}, f.chats(chatOf(question, answer, question, answer)))
	assert.Equal(t, []string{asked + "<think>\n«R\n</think>\n\nA]»"}, f.chats(chatOf(question, thoughtful)))
}

func TestNoticeOfThinkingThatIsOff(t *testing.T) {
	f := setUp(t, "qwen3").template("{{ 'Think.' if enable_thinking }}" + chatML(takesKey, ""))
	for row, noticed := range map[string]bool{
		chatOf(question, thoughtful): true,
		chatOf(question, answer):     false,
		`{"chat_template_kwargs": {"enable_thinking": true}, "messages": [` + question + "," + thoughtful + "]}": false,
	} {
		f.chats(row)
		assert.Equal(t, noticed, strings.Contains(f.notices, "enable_thinking"), row)
	}
}
