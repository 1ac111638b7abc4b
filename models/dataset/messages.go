package dataset

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// readChat gathers a chat from lists of messages and from the row's other fields.
// Only the answers in the last list are to be learned.
func (e *encoder) readChat(lists []any, fields *pyjson.Object, log *chat.Log) (c chat.Chat, err error) {
	reader := chat.Reader{Log: log}
	for _, v := range lists {
		v, err := pyjson.Unpack(v)
		if err != nil {
			return c, fmt.Errorf("the messages are text, but not a JSON list: %w", err)
		}
		list, ok := v.([]any)
		if !ok {
			return c, errors.New("the messages are not a list")
		}
		messages, err := reader.Read(list)
		if err != nil {
			return c, err
		}
		for i := range c.Messages {
			c.Messages[i].Masked = true
		}
		c.Messages = append(c.Messages, messages...)
	}
	c.Messages = withSystem(c.Messages, fields, log)
	if system := e.options.System; system != "" && len(c.Messages) > 0 && c.Messages[0].Role() != "system" {
		c.Messages = slices.Insert(c.Messages, 0, chat.NewMessage("system", system))
	}
	c.Tools, err = readTools(fields, log)
	if err != nil {
		return c, err
	}
	vars, err := pyjson.Objects(field(fields, "chat_template_kwargs"))
	if err != nil {
		return c, fmt.Errorf("chat_template_kwargs: %w", err)
	} else if len(vars) > 0 {
		c.Vars = vars[0].(*pyjson.Object).WithoutNulls()
	}
	return c, nil
}

// withSystem puts a row's system prompt before its messages. It is text or, as in Anthropic's format, a list of parts.
func withSystem(messages []chat.Message, fields *pyjson.Object, log *chat.Log) []chat.Message {
	column := layout{}.firstFilled(fields, systemColumns)
	if column == "" || len(messages) == 0 {
		return messages
	}
	given := field(fields, column)
	system, isText := asText(given)
	if parts, isList := given.([]any); isList {
		reader := chat.Reader{Log: log}
		if read, err := reader.Read([]any{newMessage("system", parts)}); err == nil {
			system = read[0].Content()
		}
	}
	if messages[0].Role() != "system" && system != "" {
		if !isText || column != "system" {
			log.Changes = append(log.Changes, fmt.Sprintf("this %q is now the chat's system message (remove the column for the old rows)", column))
		}
		return slices.Insert(messages, 0, chat.NewMessage("system", system))
	}
	if messages[0].Content() != system {
		log.Notes = append(log.Notes, fmt.Sprintf("whose %q is not used, because it is not text or the messages have their own", column))
	}
	return messages
}

// readTools returns a row's "tools" or, from OpenAI's older format, its "functions". It returns nil if there are none.
func readTools(fields *pyjson.Object, log *chat.Log) ([]any, error) {
	tools, err := pyjson.Objects(field(fields, "tools"))
	if err != nil {
		return nil, fmt.Errorf("tools: %w", err)
	} else if len(tools) > 0 {
		return tools, nil
	}
	functions, err := pyjson.Objects(field(fields, "functions"))
	if err != nil {
		return nil, fmt.Errorf("functions: %w", err)
	} else if len(functions) == 0 {
		return nil, nil
	}
	log.Changes = append(log.Changes, chat.ChangedFunctions)
	return chat.WrapFunctions(functions), nil
}

// asMessages returns the messages in a list of them, in a single one, or in the JSON
// text of a list, as a table's cell has it. For any other value it returns nil.
func asMessages(v any) []any {
	if text, isText := v.(string); isText && strings.HasPrefix(text, "[") {
		v, _ = pyjson.Parse(text) // a prompt may well start with a bracket
	} else if isText {
		return nil
	}
	list, isList := v.([]any)
	if !isList {
		list = []any{v}
	}
	if len(list) == 0 || !isMessage(list[0]) {
		return nil
	}
	return list
}

// isMessage tells a message from an object that a model is to learn to write, such as
// {"name": "Ada", "role": "user"}, by a known role together with something said.
func isMessage(v any) bool {
	object := objectIn(v)
	if object == nil {
		return false
	}
	hasRole := slices.ContainsFunc([]string{"role", "from"}, func(key string) bool {
		name, _ := field(object, key).(string)
		return chat.IsRole(name)
	})
	return hasRole && slices.ContainsFunc([]string{"content", "value", "tool_calls", "function_call"}, func(key string) bool {
		return find(object.Keys(), key) >= 0
	})
}

func newMessage(role string, content any) *pyjson.Object {
	return pyjson.NewObject("role", role, "content", content)
}

// readMessages reads a list of messages for a look at them, and keeps no notes.
func readMessages(list []any) ([]chat.Message, error) {
	reader := chat.Reader{Log: new(chat.Log)}
	return reader.Read(list)
}
