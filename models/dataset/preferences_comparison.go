package dataset

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// A comparison is the prompt and the answers of a row, as the row gives them.
type comparison struct {
	layout
	prompt  any
	answers []any
}

// splitAnswer returns the prompt and the answer in a row's ordinary columns. A chat's answer is its last message.
func (e *encoder) splitAnswer(fields *pyjson.Object) (l layout, prompt, answer any, err error) {
	l, err = e.layouts.choose(fields)
	switch {
	case err != nil:
		return l, nil, nil, err
	case l.kind == textRow || l.kind == tokenRow:
		return l, nil, nil, fmt.Errorf("%.60q does not tell a prompt from its answer, which a preference needs; "+
			"name the columns with --prompt-field and --completion-field, or --messages-field", l.columns[0])
	case l.kind != chatRow:
		return l, field(fields, l.columns[0]), field(fields, l.columns[1]), nil
	}
	messages := listIn(field(fields, l.columns[0]))
	if len(messages) == 0 {
		return l, nil, nil, nil
	}
	return l, messages[:len(messages)-1], messages[len(messages)-1:], nil
}

// readPair returns a row's prompt with its chosen and its rejected answer.
func (e *encoder) readPair(fields *pyjson.Object, chosen, rejected string) (c comparison, err error) {
	o := e.options
	if chosen == "" {
		var answer any
		c.layout, c.prompt, answer, err = e.splitAnswer(fields)
		c.answers = []any{answer, field(fields, rejected)}
		if list, isList := c.prompt.([]any); isList && isWholeChat(c.answers[1]) {
			c.answers[0] = slices.Concat(list, asMessages(answer))
		}
		c.columns = append(slices.Clip(c.columns), rejected)
		return c.withoutRepeatedPrompt(), err
	}

	c.answers = []any{field(fields, chosen), field(fields, rejected)}
	c.layout = newLayout(pairRow, chosen, rejected)
	column := cmp.Or(o.PromptField, o.MessagesField, c.firstFilled(fields, pairPromptColumns))
	if column != "" {
		c.prompt, c.columns = field(fields, column), []string{column, chosen, rejected}
	}
	if !c.fits(fields.Keys()) {
		return c, missingColumns(c.columns, fields.Keys())
	}
	if column == "instruction" && o.PromptField == "" {
		c.kind = alpacaRow
	}
	if input, ok := c.prompt.(*pyjson.Object); ok && input.Get("messages") != nil { // OpenAI's form
		c.prompt = input.Get("messages")
		fields.Set("tools", input.Get("tools"))
	}
	return c.withoutRepeatedPrompt().withoutRepeatedAnswer(), nil
}

// withoutRepeatedAnswer takes an answer off the end of the prompt. Many data sets keep the whole
// chosen chat in "messages", for supervised training.
func (c comparison) withoutRepeatedAnswer() comparison {
	prompt := asMessages(c.prompt)
	for _, answer := range c.answers {
		messages := asMessages(answer)
		if text, isText := answer.(string); isText && messages == nil {
			messages = []any{newMessage("assistant", text)}
		}
		if n := len(prompt) - len(messages); messages != nil && n > 0 && sameMessages(prompt[n:], messages) {
			c.prompt = prompt[:n]
			break
		}
	}
	return c
}

// sameMessages compares messages whatever their keys are named.
func sameMessages(a, b []any) bool {
	x, errX := readMessages(a)
	y, errY := readMessages(b)
	return errX == nil && errY == nil && slices.EqualFunc(x, y, func(m, n chat.Message) bool { return reflect.DeepEqual(m.Plain(), n.Plain()) })
}

// isWholeChat reports whether an answer's messages start with the prompt.
func isWholeChat(answer any) bool {
	messages := asMessages(answer)
	if len(messages) < 2 {
		return false
	}
	read, err := readMessages(messages[:1])
	return err == nil && len(read) > 0 && read[0].Role() != "assistant"
}

// withoutRepeatedPrompt takes the prompt from the answers if they start with it, or if there is no
// other. As in TRL, it is what the two have in common, short of the last element of either.
func (c comparison) withoutRepeatedPrompt() comparison {
	chosen, rejected := c.answers[0], c.answers[1]
	if isWholeChat(chosen) && isWholeChat(rejected) {
		a, b := asMessages(chosen), asMessages(rejected)
		if prompt := asMessages(c.prompt); prompt != nil && !reflect.DeepEqual(prompt[0], a[0]) {
			return c // the answers go on from it with a user's turn
		}
		n := commonPrefix(a[:len(a)-1], b[:len(b)-1], reflect.DeepEqual)
		c.prompt, c.answers = a[:n], []any{a[n:], b[n:]}
		return c
	}
	a, aIsText := chosen.(string)
	b, bIsText := rejected.(string)
	if c.prompt != nil || !aIsText || !bIsText || a == "" || b == "" {
		return c
	}
	x, y := []rune(a), []rune(b)
	n := commonPrefix(x, y, equal)
	if n == min(len(x), len(y)) {
		n--
	} else if n > 0 && x[n-1] == ' ' { // which belongs to the first token of each answer
		n--
	}
	c.prompt, c.answers = string(x[:n]), []any{string(x[n:]), string(y[n:])}
	return c
}

func commonPrefix[T any](a, b []T, same func(x, y T) bool) (n int) {
	for n < min(len(a), len(b)) && same(a[n], b[n]) {
		n++
	}
	return n
}

func equal[T comparable](x, y T) bool { return x == y }
