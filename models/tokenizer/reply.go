package tokenizer

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/reply"
)

// ParseReply splits the text that a model wrote after a prompt into an assistant's message, with its reasoning
// and its tool calls apart from the content. The message can be appended to the chat.
//
// tools is as in [Chat]. If it is nil, calls stay in the content, as does any that is malformed.
// Each of ToolCalls is {"type": "function", "function": {"name": ..., "arguments": {...}}}.
func (t *Tokenizer) ParseReply(prompt []int32, tools json.RawMessage, text string) Message {
	return assistantMessage(t.NewReplyStream(prompt, tools).splitter.Add(text, true))
}

// A ReplyStream is [Tokenizer.ParseReply] for a text that comes in pieces.
type ReplyStream struct{ splitter *reply.Splitter }

// NewReplyStream returns a stream for the reply to a prompt.
func (t *Tokenizer) NewReplyStream(prompt []int32, tools json.RawMessage) *ReplyStream {
	const tail = 32 // tokens, which hold the last mark even if each is one byte of it
	return &ReplyStream{reply.New(t.Decode(prompt[max(0, len(prompt)-tail):]), tools)}
}

// Next returns what text adds to the message. A call comes whole, once it has ended.
func (s *ReplyStream) Next(text string) Message { return assistantMessage(s.splitter.Add(text, false)) }

// Ended reports whether the text has closed the message, as gpt-oss can without a stop token. Any more is dropped.
func (s *ReplyStream) Ended() bool { return s.splitter.Ended() }

// Flush returns what Next has held back.
func (s *ReplyStream) Flush() Message { return assistantMessage(s.splitter.Add("", true)) }

func assistantMessage(p reply.Parts) Message {
	m := Message{Role: "assistant", Content: p.Content, Reasoning: p.Reasoning}
	if p.Calls == nil {
		return m
	}
	// json.Marshal would drop the spaces in the arguments. Some templates write that text back
	// as it stands, and the model would then meet its call in another form than it wrote.
	calls := make([]string, len(p.Calls))
	for i, c := range p.Calls {
		name, _ := json.Marshal(c.Name) // any string can be written
		calls[i] = fmt.Sprintf(`{"type": "function", "function": {"name": %s, "arguments": %s}}`, name, c.Arguments)
	}
	m.ToolCalls = json.RawMessage("[" + strings.Join(calls, ", ") + "]")
	return m
}
