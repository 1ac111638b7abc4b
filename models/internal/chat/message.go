package chat

import (
	"errors"
	"fmt"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// Rows and prompts both pass through this file, so that a model is asked in the
// words that it was trained on.

// roles maps the names in use to those that templates know.
var roles = map[string]string{
	"system": "system", "developer": "system",
	"user": "user", "human": "user",
	"assistant": "assistant", "gpt": "assistant", "model": "assistant", "function_call": "assistant",
	"tool": "tool", "function": "tool", "function_response": "tool", "observation": "tool", "ipython": "tool",
}

// Fold returns the name of a role or of a message's key as it is compared.
func Fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// Role returns what templates call a role, or "" if the name is not known.
func Role(name string) string { return roles[Fold(name)] }

// IsCall reports whether a role is ShareGPT's, whose content is a tool call.
func IsCall(role string) bool { return Fold(role) == "function_call" }

// Calls returns the tool calls in v, which is as for [pyjson.Objects], each as
// {"type": "function", "function": {"name", "arguments"}}. It reports whether it
// has parsed arguments that were JSON text.
func (t *Template) Calls(v any) (calls []any, parsed bool, err error) {
	given, err := pyjson.Objects(v)
	if err != nil {
		return nil, false, err
	}
	for _, v := range given {
		call := v.(*pyjson.Object).WithoutNulls()
		function, nested := call.Get("function").(*pyjson.Object)
		if !nested {
			function = pyjson.NewObject("name", call.Get("name"), "arguments", call.Get("arguments"))
			call.Set("type", "function")
		}
		if function = function.WithoutNulls(); function.Get("name") == nil {
			return nil, false, errors.New("a call has no name")
		}
		if text, isText := function.Get("arguments").(string); isText && t.ObjectArguments {
			arguments, err := pyjson.Unpack(text)
			if err != nil {
				return nil, false, fmt.Errorf("arguments: %w", err)
			}
			function.Set("arguments", arguments)
			parsed = true
		}
		if function.Get("arguments") == nil {
			function.Set("arguments", new(pyjson.Object))
		}
		call.Set("function", function)
		calls = append(calls, call)
	}
	return calls, parsed, nil
}
