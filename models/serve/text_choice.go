package serve

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A textChoice is a text in the making.
type textChoice struct {
	tok          *tokenizer.Tokenizer
	offset       int // of the next token, in characters from the start of the prompt
	finishReason string

	// What has not been taken yet.
	echo     string
	text     strings.Builder
	logProbs *textLogProbs // nil if they were not asked for
}

type textLogProbs struct {
	Tokens   []string             `json:"tokens"`
	LogProbs []float32            `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func (c *textChoice) add(t models.Token) bool {
	c.text.WriteString(t.Text)
	c.finishReason = t.FinishReason
	if c.logProbs != nil {
		c.addLogProb(t)
	}
	return c.finishReason != ""
}

func (c *textChoice) addLogProb(t models.Token) {
	l, piece := c.logProbs, c.tok.Piece(t.ID)
	top := map[string]float32{}
	for _, candidate := range slices.Backward(t.Top) { // of two tokens with one text, the likelier stays
		top[tokenText(c.tok.Piece(candidate.ID))] = finiteLogProb(candidate.LogProb)
	}
	top[tokenText(piece)] = finiteLogProb(t.LogProb)
	l.Tokens, l.LogProbs = append(l.Tokens, tokenText(piece)), append(l.LogProbs, finiteLogProb(t.LogProb))
	l.Top, l.Offsets = append(l.Top, top), append(l.Offsets, c.offset)
	for i := range len(piece) {
		if utf8.RuneStart(piece[i]) {
			c.offset++
		}
	}
}

func (c *textChoice) take(bool) object {
	text := c.echo + c.text.String()
	if text == "" && c.finishReason == "" {
		return nil
	}
	part := object{"text": text, "finish_reason": orNull(c.finishReason), "logprobs": c.logProbs}
	c.echo = ""
	c.text.Reset()
	if c.logProbs != nil {
		c.logProbs = new(textLogProbs)
	}
	return part
}
