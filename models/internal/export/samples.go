package export

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/heddle-ml/heddle/models/tokenizer"
)

func marker(name string) string { return "heddle7" + name + "7marker" }

var markerPattern = regexp.MustCompile(marker("[a-z0-9]+"))

// A sample is a chat to render. Its script has a letter for each message: u for the
// user's, i for a user's with an input, a for an answer, c for a call, d for two calls,
// m for an answer with a call, and t for a tool's result.
type sample struct {
	script        string
	system, tools bool
}

// toolScripts returns the chats of up to six messages that begin with start, have a call,
// and end where the assistant is to answer.
func toolScripts(start string) (scripts []string) {
	if len(start) > 6 {
		return nil
	}
	if strings.Contains(start, "t") {
		scripts = append(scripts, start)
	}
	for _, more := range []string{"au", "ct", "dtt", "mt", "u"} {
		if more != "u" || strings.HasSuffix(start, "t") {
			scripts = append(scripts, toolScripts(start+more)...)
		}
	}
	return scripts
}

func (s sample) chat() tokenizer.Chat {
	chat := tokenizer.Chat{Prompt: true}
	if s.tools {
		chat.Tools = json.RawMessage("[" + sampleTool("1").whole + "," + sampleTool("2").whole + "]")
	}
	if s.system {
		chat.Messages = append(chat.Messages, tokenizer.Message{Role: "system", Content: marker("system")})
	}
	// Mistral's templates demand ids of nine characters.
	const id = "heddle7id"
	call := fmt.Sprintf(`{"id":%q,"type":"function","function":{"name":%q,"arguments":%s}}`, id, marker("callee"), sampleArguments)
	messages := map[rune]tokenizer.Message{
		'u': {Role: "user", Content: marker(string(userPart))},
		'i': {Role: "user", Content: marker(string(userPart)) + alpacaInput + marker("input")},
		'a': {Role: "assistant", Content: marker(string(answerPart))},
		'c': {Role: "assistant", ToolCalls: json.RawMessage("[" + call + "]")},
		'd': {Role: "assistant", ToolCalls: json.RawMessage("[" + call + "," + call + "]")},
		'm': {Role: "assistant", ToolCalls: json.RawMessage("[" + call + "]"), Content: marker(string(answerPart))},
		't': {Role: "tool", Content: marker(string(resultPart)), Name: marker("source"), ToolCallID: id},
	}
	for _, letter := range s.script {
		chat.Messages = append(chat.Messages, messages[letter])
	}
	return chat
}

// gaps returns the gaps of a sample in order.
func (s sample) gaps(dropsText bool) (gaps []gap) {
	parts := map[rune][]chatPart{
		'u': {userPart}, 'i': {userPart}, 'a': {answerPart}, 'c': {callPart}, 'd': {callPart, callPart}, 'm': {answerPart, callPart}, 't': {resultPart},
	}
	if dropsText {
		parts['m'] = parts['c']
	}
	previous := startPart
	for i, letter := range s.script {
		for _, next := range parts[letter] {
			holds := [5]bool{s.tools, s.system, i >= strings.LastIndexAny(s.script, "ui"), i == len(s.script)-1, letter == 'i'}
			gaps = append(gaps, gap{previous, next, holds})
			previous = next
		}
	}
	return append(gaps, gap{previous, endPart, [5]bool{s.tools, s.system}})
}

var sampleArguments = `{"key":"` + marker("argument") + `","more":1}`

// A toolText holds a tool's definition, and its parts, as compact JSON.
type toolText struct{ whole, function, parameters string }

func sampleTool(number string) (t toolText) {
	t.parameters = fmt.Sprintf(`{"type":"object","properties":{%[1]q:{"type":"string"}},"required":[%[1]q]}`, marker("key"+number))
	t.function = fmt.Sprintf(`{"name":%q,"description":%q,"parameters":%s}`, marker("name"+number), marker("about"+number), t.parameters)
	t.whole = `{"type":"function","function":` + t.function + "}"
	return t
}
