package tokenizer

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
)

// encodeLiteral is [Tokenizer.EncodeChat] for [Chat.Literal]. It puts a random mark before each name
// of a token that is to stay text, and so finds where the template has written those.
func (t *Tokenizer) encodeLiteral(c Chat) ([]int32, error) {
	mark := rand.Text()
	c.Messages = slices.Clone(c.Messages)
	for i, m := range c.Messages {
		if m.Role == "assistant" {
			continue
		}
		tokens, err := t.Tokenize(m.Content)
		if err != nil {
			return nil, err
		}
		var marked strings.Builder
		done, structural := 0, map[int32]bool{}
		for _, token := range tokens {
			if !t.Special(token.ID) {
				continue
			}
			if _, known := structural[token.ID]; !known {
				structural[token.ID] = t.shapesChats(token.ID)
			}
			if structural[token.ID] {
				// The token's offsets may include white space that it has swallowed.
				start := token.Start + max(0, strings.Index(m.Content[token.Start:token.End], t.vocab.Tokens[token.ID]))
				marked.WriteString(m.Content[done:start] + mark)
				done = start
			}
		}
		c.Messages[i].Content = marked.String() + m.Content[done:]
	}
	rendered, err := t.Render(c)
	if err != nil {
		return nil, err
	}

	e := t.encoder(true)
	defer func() {
		e.literal = nil
		t.encoders.Put(e)
	}()
	pieces, at := strings.Split(rendered, mark), 0
	e.literal = map[int]bool{}
	for _, piece := range pieces[:len(pieces)-1] {
		at += len(piece)
		e.literal[at] = true
	}
	if err := e.encode(strings.Join(pieces, "")); err != nil {
		return nil, err
	}
	ids := make([]int32, len(e.tokens))
	for i, token := range e.tokens {
		ids[i] = token.ID
	}
	return ids, nil
}

// shapesChats reports whether a token has a role, as EOS does, or a chat template writes it.
func (t *Tokenizer) shapesChats(id int32) bool {
	writes := func(template string) bool { return strings.Contains(template, t.vocab.Tokens[id]) }
	return slices.Contains(slices.Collect(maps.Values(t.named)), id) || slices.ContainsFunc(slices.Collect(maps.Values(t.templates.Sources)), writes)
}
