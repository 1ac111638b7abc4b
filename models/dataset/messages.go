package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// conversation gathers a chat from lists of messages and the row's other
// fields. It returns too the index at which the last list starts.
func (t *chatTemplate) conversation(lists []any, fields *pyjson.Object, out *encoded) (c chat.Conversation, last int, err error) {
	for _, v := range lists {
		v, err := pyjson.Unpack(v)
		if err != nil {
			return c, 0, fmt.Errorf("the messages are text that is no JSON list: %w", err)
		}
		list, ok := v.([]any)
		if !ok {
			return c, 0, errors.New("the messages are not a list")
		}
		last = len(c.Messages)
		for _, v := range list {
			message, err := t.message(v, out)
			if err != nil {
				return c, 0, fmt.Errorf("message %d: %w", len(c.Messages)+1, err)
			}
			c.Messages = append(c.Messages, message)
		}
	}
	if system, _ := asText(field(fields, "system")); !blank(field(fields, "system")) && len(c.Messages) > 0 {
		if first := c.Messages[0]; first.Get("role") != "system" && system != "" {
			c.Messages = append([]*pyjson.Object{pyjson.NewObject("role", "system", "content", system)}, c.Messages...)
			last++
		} else if first.Get("content") != system {
			out.note(`whose "system" is not used, for it is no text or the messages have their own`)
		}
	}
	tools, err := pyjson.Objects(field(fields, "tools"))
	if err != nil {
		return c, 0, fmt.Errorf("tools: %w", err)
	} else if len(tools) > 0 {
		c.Tools = tools
	}
	vars, err := pyjson.Objects(field(fields, "chat_template_kwargs"))
	if err != nil {
		return c, 0, fmt.Errorf("chat_template_kwargs: %w", err)
	} else if len(vars) > 0 {
		c.Vars = vars[0].(*pyjson.Object).WithoutNulls()
	}
	return c, last, nil
}

// spellings maps the keys of a message to those that templates know.
var spellings = map[string]string{
	"role": "role", "from": "role", "content": "content", "value": "content", "weight": "weight",
	"tool_calls": "tool_calls", "function_call": "tool_calls",
}

// respell returns a message without its nulls, and with the keys that templates know.
func respell(given *pyjson.Object) (*pyjson.Object, error) {
	m := new(pyjson.Object)
	for key, v := range given.All() {
		known := cmp.Or(spellings[chat.Fold(key)], key)
		switch other := m.Get(known); {
		case v == nil:
		case blank(other):
			m.Set(known, v)
		case !blank(v) && !agree(known, other, v):
			return nil, fmt.Errorf("%.60q and another key both give the %s, and they differ", key, known)
		}
	}
	return m, nil
}

// agree reports whether two values of a message's key mean the same.
func agree(key string, a, b any) bool {
	if key == "role" {
		x, _ := a.(string)
		y, _ := b.(string)
		return chat.Role(x) == chat.Role(y)
	}
	return reflect.DeepEqual(a, b)
}

// message returns a message in the form that templates expect.
func (t *chatTemplate) message(v any, out *encoded) (*pyjson.Object, error) {
	v, _ = pyjson.Unpack(v)
	given, ok := v.(*pyjson.Object)
	if !ok {
		return nil, errors.New("expected an object with a role and content")
	}
	m, err := respell(given)
	if err != nil {
		return nil, err
	}
	name, ok := m.Get("role").(string)
	if !ok {
		return nil, fmt.Errorf(`no "role" or "from" among %s`, sample(m.Keys()))
	}
	role := chat.Role(name)
	if m.Set("role", role); role == "" {
		return nil, fmt.Errorf("the role %.40q is not known; use system, user, assistant or tool", name)
	}
	if chat.IsCall(name) {
		m.Set("tool_calls", m.Get("content"))
		m.Set("content", nil)
	}
	calls, parsed, err := t.Calls(m.Get("tool_calls"))
	if err != nil {
		return nil, fmt.Errorf("tool calls: %w", err)
	}
	if parsed {
		out.note("with tool arguments given as JSON text, parsed because the chat template takes objects")
	}
	if m.Set("tool_calls", nil); len(calls) > 0 {
		m.Set("tool_calls", calls)
	}
	m = m.WithoutNulls()
	switch content := m.Get("content"); {
	case len(calls) > 0 && blank(content):
		m.Set("content", t.NoContent)
	case content == nil && find(given.Keys(), "content") < 0 && find(given.Keys(), "value") < 0:
		return nil, fmt.Errorf(`no "content" or "value" among %s`, sample(given.Keys()))
	default:
		if content, err = flatten(content, role); err != nil {
			return nil, err
		}
		if m.Set("content", content); content == "" {
			out.note("with an empty message")
		}
	}
	return m, nil
}

// flatten returns content as text. Only a tool may answer with other JSON.
func flatten(content any, role string) (any, error) {
	if pyjson.Missing(content) {
		return "", nil
	}
	if text, ok := asText(content); ok {
		return text, nil
	}
	parts, ok := content.([]any)
	var joined strings.Builder
	for _, part := range parts {
		if object, isObject := part.(*pyjson.Object); isObject && object.Get("type") == "text" {
			part = object.Get("text")
		}
		text, isText := part.(string)
		joined.WriteString(text)
		ok = ok && isText
	}
	switch {
	case ok:
		return joined.String(), nil
	case role == "tool":
		return content, nil
	}
	return nil, errors.New("the content is not text or a list of text parts; images and sound are not supported")
}
