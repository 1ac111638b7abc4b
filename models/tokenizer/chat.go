package tokenizer

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
	// Reasoning is what an assistant thinks before it answers. It is written where
	// the template has a place for it, and otherwise in <think> tags before the content.
	Reasoning string `json:"reasoning_content,omitempty"`
	// ToolCalls is a JSON list of the calls that an assistant makes.
	ToolCalls json.RawMessage `json:"tool_calls,omitempty"`
	// Name and ToolCallID say which tool and which call a result comes from. Some templates write them.
	Name       string `json:"name,omitempty"`
	ToolCallID string `json:"tool_call_id,omitempty"`
}

// Chat is a conversation to render.
type Chat struct {
	Messages []Message
	Tools    json.RawMessage // a JSON list of the tools on offer
	Prompt   bool            // end by opening the assistant's turn
	// TemplateKwargs is a JSON object of variables for the template, which take precedence over the tokenizer's.
	TemplateKwargs json.RawMessage
	// Literal keeps a message from forging a turn. In all but the assistant's messages, [Tokenizer.EncodeChat]
	// then reads the name of a special token that the template writes, such as <|im_end|>, as plain text.
	Literal bool
}

// EndOfTurn returns the special token with which the template ends an
// assistant's turn, and at which generation should stop. It fails if there is
// no template or no such token, and names a built-in template that has one.
func (t *Tokenizer) EndOfTurn() (int32, error) {
	id, err := t.endOfTurn()
	if err != nil {
		return 0, t.advise(err)
	}
	return id, nil
}

func (t *Tokenizer) endOfTurn() (int32, error) {
	template, err := t.templates.Choose(false)
	if err != nil {
		return 0, err
	}
	if _, err := t.firstSpecial(template.Between); err != nil { // an EOS after the last turn alone is not enough
		return 0, err
	}
	// Cohere's turns end with a token that closes the response, and then EOS. Other programs stop only at the second.
	if eos, ok := t.named["eos_token"]; ok {
		text := t.vocab.Tokens[eos]
		if t.Special(eos) && strings.Contains(template.Closing, text) && strings.Contains(template.Between, text) {
			return eos, nil
		}
	}
	return t.firstSpecial(template.Closing)
}

func (t *Tokenizer) firstSpecial(closing string) (int32, error) {
	tokens, err := t.Tokenize(closing)
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(tokens, func(token Token) bool { return t.Special(token.ID) }); i >= 0 {
		return tokens[i].ID, nil
	}
	return 0, fmt.Errorf("the chat template ends a turn with %.40q, which holds no special token of this tokenizer, "+
		"so a model could not learn to stop", closing)
}

// advise adds to a template's error the name of a built-in template that would work.
func (t *Tokenizer) advise(err error) error {
	for _, name := range chat.Names {
		source, _ := chat.Builtin(name)
		if _, builtinErr := t.withTemplates(map[string]string{chat.Default: source}).endOfTurn(); builtinErr == nil {
			return fmt.Errorf("%w; --chat-template %s fits this tokenizer", err, name)
		}
	}
	return fmt.Errorf("%w; give a Jinja file with --chat-template", err)
}

// Render returns the text of a chat. Roles, reasoning and tool calls are read as in rows
// of data, so "developer" is "system", but a role that is not known is left to the template.
// A chat that offers tools is rendered by the tool_use template, if there is one.
func (t *Tokenizer) Render(c Chat) (string, error) {
	tools, err := pyjson.Objects(string(c.Tools))
	if err != nil {
		return "", fmt.Errorf("tools: %w", err)
	}
	if len(tools) == 0 {
		tools = nil
	}
	vars, err := chat.ParseKwargs(c.TemplateKwargs)
	if err != nil {
		return "", fmt.Errorf("template kwargs: %w", err)
	}
	template, err := t.templates.Choose(tools != nil)
	if err != nil {
		return "", t.advise(err)
	}
	list := make([]any, len(c.Messages))
	for i, m := range c.Messages {
		list[i] = pyjson.NewObject("role", m.Role, "content", m.Content, "reasoning_content", nullIfEmpty(m.Reasoning),
			"tool_calls", string(m.ToolCalls), "name", nullIfEmpty(m.Name), "tool_call_id", nullIfEmpty(m.ToolCallID))
	}
	reader := chat.Reader{Log: new(chat.Log), AnyRole: true}
	messages, err := reader.Read(list)
	if err != nil {
		return "", err
	}
	return template.Text(chat.Chat{Messages: messages, Tools: tools, Vars: vars}, c.Prompt)
}

func nullIfEmpty(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// EncodeChat returns the ids of the rendered chat. Unlike [Tokenizer.Encode]
// it adds no token, because the template writes any BOS itself.
func (t *Tokenizer) EncodeChat(c Chat) ([]int32, error) {
	if c.Literal {
		return t.encodeLiteral(c)
	}
	text, err := t.Render(c)
	if err != nil {
		return nil, err
	}
	ids, err := t.Encode(text)
	if err != nil {
		return nil, err
	}
	return ids[len(t.vocab.Prefix) : len(ids)-len(t.vocab.Suffix)], nil
}
