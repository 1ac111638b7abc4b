package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/jinja"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

var partTypes = spelled(map[string]string{
	"text":      "text inputtext outputtext refusal",
	"reasoning": "reasoning reasoningtext reasoningcontent summarytext thinking think thought analysis redactedthinking",
	"call":      "toolcall tooluse functioncall",
	"result":    "toolresult toolresponse functionresponse functionresult",
})

// partType returns the type of a part of a message's content, or "" if it is not
// known, and the value that holds the part's details.
func partType(part *pyjson.Object) (string, any) {
	if name := text(part, "type"); name != "" {
		return partTypes[fold(name)], part
	}
	// Gemini's and Bedrock's parts have no type. Their one key says what they are.
	if part.Get("thought") == true {
		return "reasoning", part
	}
	for key, v := range part.All() {
		if kind := partTypes[fold(key)]; kind == "text" && v != nil {
			return kind, part
		} else if kind != "" && v != nil && v != false {
			return kind, v
		}
	}
	return "", nil
}

// setContent gives m its content as text, and the reasoning and calls among its parts.
// Only a tool's result may stay other JSON. It returns the results among the parts.
func (m *Message) setContent(content any, log *Log) (results []Message, err error) {
	parts, isList := content.([]any)
	object, isObject := content.(*pyjson.Object)
	switch {
	case pyjson.Missing(content):
		content = ""
	case m.Role() == "tool" && (isObject || isList && !allTypedParts(parts)):
		if isList && !slices.ContainsFunc(parts, notString) { // a list of strings is written as JSON, not joined
			log.change(ChangedCalls)
		}
	case isList:
		content, results, err = m.readParts(parts, log)
	case isObject && object.Get("type") != nil:
		content, results, err = m.readParts([]any{object}, log)
	default:
		content, err = asText(content)
	}
	m.fields.Set("content", content)
	return results, err
}

func notString(v any) bool {
	_, ok := v.(string)
	return !ok
}

// asText returns a string as it is, and any other value as JSON.
func asText(v any) (string, error) {
	if s, ok := v.(string); ok {
		return s, nil
	}
	return jinja.ToJSON(v)
}

// allTypedParts reports whether a tool's result is a list of parts, and not data that happens to be a list.
func allTypedParts(list []any) bool {
	return len(list) > 0 && !slices.ContainsFunc(list, func(v any) bool {
		part, ok := v.(*pyjson.Object)
		if !ok {
			return true
		}
		kind, _ := partType(part)
		_, hasText := first(part, "text", "value").(string)
		return kind != "result" && (kind != "text" || !hasText || part.Get("type") == nil)
	})
}

func (m *Message) readParts(parts []any, log *Log) (content string, results []Message, err error) {
	var joined strings.Builder
	var masked [][2]int
	for _, v := range parts {
		part, ok := v.(*pyjson.Object)
		if !ok {
			part = pyjson.NewObject("text", v)
		}
		off, err := markedOff(part, log)
		if err != nil {
			return "", nil, err
		}
		kind, details := partType(part)
		switch s, isText := first(part, "text", "value", "content", "refusal").(string); {
		case kind == "text" && isText:
			if off {
				masked = append(masked, [2]int{joined.Len(), joined.Len() + len(s)})
			}
			joined.WriteString(s)
		case kind == "reasoning":
			m.reasoning = m.reasoning.join(reasoning{text: reasoningText(details), masked: off})
		case kind == "call":
			m.Masked = m.Masked || off
			if err := m.addCallPart(details, log); err != nil {
				return "", nil, fmt.Errorf("tool calls: %w", err)
			}
		case kind == "result":
			result, err := readResult(details, log)
			if err != nil {
				return "", nil, err
			}
			results = append(results, result)
		default:
			return "", nil, errors.New("the content is not text or a list of text parts; images and sound are not supported")
		}
	}
	for _, span := range masked {
		m.maskedText = append(m.maskedText, [2]int{span[0] - joined.Len(), span[1] - joined.Len()})
	}
	return joined.String(), results, nil
}

func (m *Message) addCallPart(details any, log *Log) error {
	if part, ok := details.(*pyjson.Object); ok && part.Get("name") == nil && part.Get("function") == nil {
		details = first(part, "value", "text", "tool_call")
	}
	calls, err := readCalls(details, log)
	m.fields.Set("tool_calls", append(m.calls(), calls...))
	return err
}

// readResult returns the tool's message for a part that holds the result of a call.
func readResult(details any, log *Log) (Message, error) {
	m := NewMessage("tool", "")
	if part, ok := details.(*pyjson.Object); ok {
		details = first(part, "content", "response", "output", "result", "value", "text")
		m.fields.Set("name", part.Get("name"))
		m.fields.Set("tool_call_id", first(part, "tool_call_id", "tool_use_id", "id"))
	}
	_, err := m.setContent(details, log)
	m.fields = m.fields.WithoutNulls()
	return m, err
}
