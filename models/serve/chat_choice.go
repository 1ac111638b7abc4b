package serve

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A chatChoice is an assistant's message in the making.
type chatChoice struct {
	tok                   *tokenizer.Tokenizer
	reply                 *tokenizer.ReplyStream
	withLogProbs, oneCall bool

	started      bool // something has been taken
	callCount    int
	finishReason string

	// What has not been taken yet.
	content, reasoning strings.Builder
	calls              []object
	logProbs           []chatLogProb
}

type candidate struct {
	Token   string  `json:"token"`
	Bytes   []int   `json:"bytes"` // a token may be part of a character
	LogProb float32 `json:"logprob"`
}

type chatLogProb struct {
	candidate
	Top []candidate `json:"top_logprobs"`
}

func (c *chatChoice) add(t models.Token) bool {
	c.addReply(c.reply.Next(t.Text))
	if t.FinishReason != "" {
		c.addReply(c.reply.Flush())
	}
	c.finishReason = t.FinishReason
	if c.reply.Ended() {
		c.finishReason = models.FinishStop
	}
	if c.finishReason == models.FinishStop && c.callCount > 0 {
		c.finishReason = "tool_calls"
	}
	if c.withLogProbs {
		entry := chatLogProb{c.candidate(t.ID, t.LogProb), make([]candidate, len(t.Top))}
		for i, top := range t.Top {
			entry.Top[i] = c.candidate(top.ID, top.LogProb)
		}
		c.logProbs = append(c.logProbs, entry)
	}
	return c.finishReason != ""
}

func (c *chatChoice) candidate(id int32, logProb float32) candidate {
	piece := c.tok.Piece(id)
	bytes := make([]int, len(piece))
	for i := range bytes {
		bytes[i] = int(piece[i])
	}
	return candidate{tokenText(piece), bytes, finiteLogProb(logProb)}
}

func (c *chatChoice) addReply(m tokenizer.Message) {
	c.content.WriteString(m.Content)
	c.reasoning.WriteString(m.Reasoning)
	if m.ToolCalls == nil {
		return
	}
	var calls []struct {
		Function struct {
			Name      string
			Arguments json.RawMessage
		}
	}
	_ = json.Unmarshal(m.ToolCalls, &calls) // the tokenizer wrote it
	for _, call := range calls {
		if c.oneCall && c.callCount > 0 {
			return
		}
		c.calls = append(c.calls, object{
			"index": c.callCount, "id": "call_" + rand.Text(), "type": "function",
			"function": object{"name": call.Function.Name, "arguments": string(call.Function.Arguments)},
		})
		c.callCount++
	}
}

func (c *chatChoice) take(chunk bool) object {
	m := object{}
	if !c.started {
		m["role"], m["content"] = "assistant", ""
	}
	if c.content.Len() > 0 {
		m["content"] = c.content.String()
	}
	if c.reasoning.Len() > 0 {
		m["reasoning_content"] = c.reasoning.String()
	}
	if c.calls != nil {
		m["tool_calls"] = c.calls
	}
	if len(m) == 0 && c.finishReason == "" {
		return nil
	}

	part := object{"finish_reason": orNull(c.finishReason), "logprobs": nil}
	if c.withLogProbs {
		part["logprobs"] = object{"content": c.logProbs, "refusal": nil}
	}
	if chunk {
		part["delta"] = m
	} else {
		part["message"], m["refusal"] = m, nil
		for _, call := range c.calls {
			delete(call, "index")
			m["content"] = orNull(c.content.String())
		}
	}
	c.started, c.calls, c.logProbs = true, nil, nil
	c.content.Reset()
	c.reasoning.Reset()
	return part
}
