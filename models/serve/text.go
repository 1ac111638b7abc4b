package serve

import (
	"cmp"
	"encoding/json"
	"slices"
	"unicode/utf8"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// defaultTextTokens is OpenAI's default max_tokens for a text's completion.
const defaultTextTokens = 16

// A textRequest holds the parameters that only /v1/completions has.
type textRequest struct {
	prompt   json.RawMessage
	logProbs *int // the number of likeliest tokens to list
	echo     bool
	texts    []string // of the prompts, once prepared
}

func (*textRequest) names() (prompt, id, whole, chunk string) {
	return "prompt", "cmpl-", "text_completion", "text_completion"
}

func (r *textRequest) parameters() object {
	return object{"prompt": &r.prompt, "logprobs": &r.logProbs, "echo": &r.echo}
}

func (r *textRequest) prepare(m *Model, o *models.GenerateOptions) ([][]int32, error) {
	o.MaxTokens = min(o.MaxTokens, defaultTextTokens)
	o.LogProbs, o.TopLogProbs = r.logProbs != nil, pyjson.ValueOr(r.logProbs, 0)
	if r.echo && o.LogProbs {
		return nil, badParameter("unsupported_parameter", "echo", "is not supported with logprobs, since a prompt's tokens get none")
	}
	prompts, err := r.readPrompts(m.Tokenizer)
	return prompts, cmp.Or(err, mustBe(o.TopLogProbs >= 0 && o.TopLogProbs <= maxTopLogProbs, "logprobs", "from 0 to %d", maxTopLogProbs))
}

// readPrompts reads a text, a list of token ids, or a list of either.
func (r *textRequest) readPrompts(tok *tokenizer.Tokenizer) (prompts [][]int32, err error) {
	var texts pyjson.OneOrMany[string]
	var ids []int32
	switch {
	case json.Unmarshal(r.prompt, &texts) == nil:
		r.texts = texts
	case json.Unmarshal(r.prompt, &ids) == nil:
		prompts = [][]int32{ids}
	case json.Unmarshal(r.prompt, &prompts) != nil:
		prompts = nil
	}
	if n := len(prompts) + len(r.texts); n == 0 || n > maxChoices {
		return nil, invalid("prompt", "a text, a list of token ids, or a list of 1 to %d of either", maxChoices)
	}
	if r.texts == nil {
		for _, ids := range prompts {
			if slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= tok.Len() }) {
				return nil, invalid("prompt", "of token ids from 0 to %d", tok.Len()-1)
			}
			r.texts = append(r.texts, tok.Decode(ids))
		}
		return prompts, nil
	}
	for _, text := range r.texts {
		ids, err := tok.Encode(text)
		if err != nil {
			return nil, badParameter("invalid_value", "prompt", "cannot be tokenised: %.500v", err)
		}
		prompts = append(prompts, ids)
	}
	return prompts, nil
}

func (r *textRequest) newChoice(m *Model, prompt int, _ []int32) choice {
	c := &textChoice{tok: m.Tokenizer, offset: utf8.RuneCountInString(r.texts[prompt])}
	if r.echo {
		c.echo = r.texts[prompt]
	}
	if r.logProbs != nil {
		c.logProbs = new(textLogProbs)
	}
	return c
}
