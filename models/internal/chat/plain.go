package chat

import (
	"github.com/heddle-ml/heddle/models/internal/jinja"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// Plain returns m with the keys of OpenAI's messages, and no others.
func (m Message) Plain() *pyjson.Object {
	content, _ := asText(m.fields.Get("content")) // it was read from JSON
	return pyjson.NewObject("role", m.Role(), "content", content, "reasoning_content", m.reasoning.text,
		"tool_calls", m.fields.Get("tool_calls"), "name", text(m.fields, "name"), "tool_call_id", text(m.fields, "tool_call_id")).WithoutNulls()
}

// AnswerText returns the text by which two answers are compared: the content, or if there are
// calls, a JSON list of their names and arguments. calls is as for [pyjson.Objects].
func AnswerText(content string, calls any) (string, error) {
	list, err := readCalls(calls, new(Log))
	if err != nil || len(list) == 0 {
		return content, err
	}
	for i, call := range list {
		function := call.(*pyjson.Object).Get("function").(*pyjson.Object)
		arguments, err := pyjson.Unpack(function.Get("arguments"))
		if err != nil {
			return "", err
		}
		list[i] = pyjson.NewObject("name", function.Get("name"), "arguments", arguments)
	}
	return jinja.ToJSON(list)
}
