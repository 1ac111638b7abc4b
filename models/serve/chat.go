package serve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A chatRequest holds the parameters that only /v1/chat/completions has.
type chatRequest struct {
	messages      []message
	tools         json.RawMessage // nil once prepared, if none is on offer
	toolChoice    any
	parallelCalls *bool
	logProbs      bool
	topLogProbs   int
	kwargs        map[string]json.RawMessage
	effort        string
}

// A message is OpenAI's, whose content may be a list of parts.
type message struct {
	tokenizer.Message
	Content      json.RawMessage `json:"content"`
	AltReasoning string          `json:"reasoning"` // another name for reasoning_content
	FunctionCall any             `json:"function_call"`
	Audio        any             `json:"audio"`
}

func (*chatRequest) names() (prompt, id, whole, chunk string) {
	return "messages", "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (r *chatRequest) parameters() object {
	return object{
		"messages": &r.messages, "tools": &r.tools, "tool_choice": &r.toolChoice, "parallel_tool_calls": &r.parallelCalls,
		"logprobs": &r.logProbs, "top_logprobs": &r.topLogProbs, "chat_template_kwargs": &r.kwargs, "reasoning_effort": &r.effort,
	}
}

func (r *chatRequest) prepare(m *Model, o *models.GenerateOptions) ([][]int32, error) {
	err := cmp.Or(
		mustBe(len(r.messages) > 0, "messages", "a list of at least one message"),
		mustBe(m.Tokenizer.Template() != "", "model", "one with a chat template; this one answers at /v1/completions"),
		mustBe(r.topLogProbs >= 0 && r.topLogProbs <= maxTopLogProbs, "top_logprobs", "from 0 to %d", maxTopLogProbs),
		mustBe(r.topLogProbs == 0 || r.logProbs, "logprobs", "true with top_logprobs"),
		r.checkTools(),
	)
	if err != nil {
		return nil, err
	}
	o.LogProbs, o.TopLogProbs = r.logProbs, r.topLogProbs

	chat := tokenizer.Chat{Tools: r.tools, Prompt: true, Literal: true, TemplateKwargs: r.templateKwargs()}
	for i, given := range r.messages {
		plain, err := given.plain(fmt.Sprintf("messages[%d]", i))
		if err != nil {
			return nil, err
		}
		chat.Messages = append(chat.Messages, plain)
	}
	ids, err := m.Tokenizer.EncodeChat(chat)
	if err != nil {
		return nil, badParameter("invalid_value", "messages", "cannot be rendered: %.500v", err)
	}
	if r.tools != nil {
		with, _ := m.Tokenizer.Render(chat)
		chat.Tools = nil
		if without, _ := m.Tokenizer.Render(chat); with == without {
			return nil, badParameter("unsupported_parameter", "tools", "cannot be offered, because this model's chat template leaves them out")
		}
	}
	return [][]int32{ids}, nil
}

// checkTools refuses what would need the sampler to follow a grammar.
func (r *chatRequest) checkTools() error {
	var tools []struct {
		Type     string
		Function struct {
			Name   string
			Strict bool
		}
	}
	if r.tools != nil && json.Unmarshal(r.tools, &tools) != nil {
		return invalid("tools", "a list of functions")
	}
	if r.toolChoice != nil && r.toolChoice != "auto" && r.toolChoice != "none" {
		return badParameter("unsupported_parameter", "tool_choice", `is supported only as "auto" or "none"`)
	}
	for i, tool := range tools {
		if tool.Type != "function" || tool.Function.Name == "" {
			return invalid(fmt.Sprintf("tools[%d]", i), `of the type "function", and have a name`)
		} else if tool.Function.Strict {
			return unsupported(fmt.Sprintf("tools[%d].function.strict", i))
		}
	}
	if len(tools) == 0 || r.toolChoice == "none" {
		r.tools = nil
	}
	return nil
}

// templateKwargs returns the request's variables for the template. Some templates take
// the effort of reasoning, and the others only whether to reason at all.
func (r *chatRequest) templateKwargs() json.RawMessage {
	kwargs := pyjson.Fields{}
	if r.effort != "" {
		kwargs.Set("reasoning_effort", r.effort)
		kwargs.Set("enable_thinking", r.effort != "none")
	}
	maps.Copy(kwargs, r.kwargs)
	if len(kwargs) == 0 {
		return nil
	}
	text, _ := json.Marshal(kwargs) // its values are JSON
	return text
}

// plain returns m with its content as one text. name is m's place in the request.
func (m message) plain(name string) (tokenizer.Message, error) {
	plain := m.Message
	plain.Reasoning = cmp.Or(m.Reasoning, m.AltReasoning)
	switch m.Role {
	case "system", "developer", "user", "assistant", "tool":
	default:
		return plain, invalid(name+".role", "system, developer, user, assistant or tool")
	}
	switch {
	case m.FunctionCall != nil:
		return plain, unsupported(name + ".function_call")
	case m.Audio != nil:
		return plain, unsupported(name + ".audio")
	case m.Content == nil || string(m.Content) == "null":
		return plain, mustBe(m.Role == "assistant", name+".content", "given")
	case json.Unmarshal(m.Content, &plain.Content) == nil:
		return plain, nil
	}
	var parts []struct{ Type, Text, Refusal string }
	if json.Unmarshal(m.Content, &parts) != nil {
		return plain, invalid(name+".content", "a text or a list of parts")
	}
	var text strings.Builder
	for i, part := range parts {
		if part.Type != "text" && part.Type != "refusal" {
			return plain, badParameter("unsupported_parameter", fmt.Sprintf("%s.content[%d]", name, i), "is of the type %.40q, and only text is supported", part.Type)
		}
		text.WriteString(part.Text + part.Refusal)
	}
	plain.Content = text.String()
	return plain, nil
}

func (r *chatRequest) newChoice(m *Model, _ int, ids []int32) choice {
	return &chatChoice{
		tok: m.Tokenizer, reply: m.Tokenizer.NewReplyStream(ids, r.tools),
		withLogProbs: r.logProbs, oneCall: !pyjson.ValueOr(r.parallelCalls, true),
	}
}
