package dataset

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/jinja"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A row's prompt is in the first of promptColumns that it fills. Unless a chat ends
// with an answer, that is in the first of answerColumns.
var (
	promptColumns = []string{"messages", "conversations", "prompt", "instruction", "question", "problem", "text", "chosen", "input_ids"}
	answerColumns = []string{"completion", "answer", "solution", "output", "response", "chosen"}
)

// promptColumns returns those in which the options allow a prompt.
func (o *Options) promptColumns() []string {
	if named := cmp.Or(o.MessagesField, o.PromptField, o.TextField); named != "" {
		return []string{named}
	}
	return promptColumns
}

// promptLayouts returns a layout for each of those columns, if a prompt alone makes a row.
func (e *encoder) promptLayouts() (ls layouts) {
	if mode := e.options.Prompts; mode != AllPrompts && mode != OnlyPrompts {
		return nil
	}
	for _, column := range e.options.promptColumns() {
		ls = append(ls, newLayout(pairRow, column))
	}
	return ls
}

// readPrompt returns a row's prompt without its Row, or ErrNoPrompt if the row leaves it blank.
func (e *encoder) readPrompt(fields *pyjson.Object, out *encoded) (p Prompt, err error) {
	o, columns := e.options, e.options.promptColumns()
	column := layout{}.firstFilled(fields, columns)
	switch {
	case column == "" && fields.Len() > 0 && !slices.ContainsFunc(columns, func(c string) bool { return find(fields.Keys(), c) >= 0 }):
		return p, fmt.Errorf("none of the columns %s holds a prompt; name it with --prompt-field or --messages-field", quoteFew(fields.Keys()))
	case column == "":
		return p, ErrNoPrompt
	case column == "input_ids" || column == "text" && o.TextField == "" && hasTargetMask(fields):
		column, err = "input_ids", e.promptFromTokens(&p, fields)
	default:
		err = e.promptFromColumn(&p, column, fields, out)
	}
	if err != nil {
		return p, err
	}
	out.note(fmt.Sprintf("read as prompts, from %.60q", column))
	if len(p.IDs) == 0 {
		return p, ErrNoPrompt
	}
	return p, e.readAnswer(&p, column, fields)
}

// promptFromColumn fills p from a column of text or of messages.
func (e *encoder) promptFromColumn(p *Prompt, column string, fields *pyjson.Object, out *encoded) (err error) {
	value := field(fields, column)
	if messages := asMessages(value); messages != nil {
		return e.promptFromChat(p, messages, fields, out)
	}
	text, isText := asText(value)
	if !isText || column == "messages" || column == "conversations" || e.options.MessagesField != "" {
		return e.promptFromChat(p, value, fields, out)
	}
	l, question := newLayout(pairRow, column), pair{prompt: text}
	if column == "instruction" && e.options.PromptField == "" {
		l.kind = alpacaRow
		if input := l.firstFilled(fields, inputColumns); input != "" {
			question.input, err = textOrJSON(field(fields, input))
			if err != nil {
				return fmt.Errorf("%q: %w", input, err)
			}
		}
	}
	plain := e.options.PromptFormat == "plain"
	if !plain {
		if _, err := question.readEarlier(l, fields); err != nil {
			return err
		}
	}
	messages := question.messages(e.wording)
	messages = messages[:len(messages)-1] // less the answer
	p.Text = messages[len(messages)-1].(*pyjson.Object).Get("content").(string)
	if e.tok.Template() != "" && (!plain || l.kind == e.wording) {
		if plain {
			fields = new(pyjson.Object) // so that its system prompt is not read
		}
		return e.promptFromChat(p, messages, fields, out)
	}

	if e.options.System != "" {
		return errPlainSystem
	}
	out.kinds.countPair(l.kind, pair{prompt: text, input: question.input})
	p.Messages = []tokenizer.Message{{Role: "user", Content: p.Text}}
	if l.kind == alpacaRow {
		text = alpacaPrompt(text, question.input)
	}
	p.IDs, err = e.tok.Encode(text)
	if n := len(e.prefix); err == nil && n > 0 && hasPrefix(p.IDs[n:], e.prefix) {
		p.IDs = p.IDs[n:] // the text has its own BOS
	}
	return err
}

// promptFromChat fills p from a list of messages, of which the last may be the answer.
func (e *encoder) promptFromChat(p *Prompt, messages any, fields *pyjson.Object, out *encoded) error {
	out.kinds.Chats++
	var log chat.Log
	c, err := e.readChat([]any{messages}, fields, &log)
	if err != nil {
		return err
	}
	if last := len(c.Messages) - 1; last >= 0 && c.Messages[last].Role() == "assistant" {
		if err := p.setAnswer(c.Messages[last]); err != nil {
			return err
		}
		c.Messages = c.Messages[:last]
	}
	if len(c.Messages) == 0 {
		return ErrNoPrompt
	}
	plain := make([]any, len(c.Messages))
	for i := range c.Messages {
		if e.options.Reasoning == "drop" {
			c.Messages[i].DropReasoning()
		}
		plain[i] = c.Messages[i].Plain()
	}
	if err := convert(plain, &p.Messages); err != nil {
		return err
	}
	if c.Tools != nil {
		if err := convert(c.Tools, &p.Tools); err != nil {
			return err
		}
	}
	if c.Vars != nil {
		if err := convert(c.Vars, &p.TemplateKwargs); err != nil {
			return err
		}
	}
	t, err := e.templates.choose(c.Tools != nil, &log)
	if err != nil {
		return err
	}
	text, err := t.Text(c, true)
	if err != nil {
		return err
	}
	if err := t.Check(c, &log); err != nil {
		return err
	}
	out.note(log.Notes...)
	tokens, err := e.tok.Tokenize(text)
	p.IDs = idsOf(tokens)
	return err
}

// convert stores a value of package pyjson in a Go value.
func convert(v, into any) error {
	text, err := jinja.ToJSON(withoutNonFinite(v))
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), into)
}

// promptFromTokens fills p from a row of token ids. If a mask selects some, their last run is the answer.
func (e *encoder) promptFromTokens(p *Prompt, fields *pyjson.Object) error {
	whole := *e
	whole.options = &Options{MaxLength: math.MaxInt}
	var out encoded
	if _, err := whole.encodeTokens(field(fields, "input_ids"), fields, &out); err != nil || len(out.rows) == 0 {
		return err
	}
	row := unpackRow(out.rows[0].words)
	end := len(row.IDs)
	for !row.Targets[end-1] {
		end--
	}
	start := end
	for row.Targets[start-1] {
		start--
	}
	p.IDs = row.IDs
	if start > 1 {
		for end > start && (e.tok.Special(row.IDs[end-1]) || isBlank(e.tok.Decode(row.IDs[end-1:end]))) {
			end-- // the end of the turn
		}
		p.IDs, p.Answer, p.HasAnswer = row.IDs[:start], chat.WithoutReasoning(e.tok.Decode(row.IDs[start:end])), true
	}
	p.Text = e.tok.Decode(p.IDs)
	return nil
}

// readAnswer sets p's answer from a column other than the prompt's, unless its chat had one.
func (e *encoder) readAnswer(p *Prompt, promptColumn string, fields *pyjson.Object) (err error) {
	column := e.options.AnswerField
	switch {
	case column != "" && find(fields.Keys(), column) < 0:
		return fmt.Errorf("--answer-field %.60q is not among the columns %s", column, quoteFew(fields.Keys()))
	case column == "" && p.HasAnswer:
		return nil
	case column == "":
		column = cmp.Or(e.options.CompletionField, layout{columns: []string{promptColumn}}.firstFilled(fields, answerColumns), answerColumns[0])
	}
	value := field(fields, column)
	if list := asMessages(value); list != nil {
		messages, err := readMessages(list)
		if err != nil {
			return fmt.Errorf("%.60q: %w", column, err)
		}
		return p.setAnswer(messages[len(messages)-1])
	}
	p.Answer, p.HasAnswer = "", !pyjson.Missing(value)
	if p.HasAnswer {
		p.Answer, err = textOrJSON(value)
		p.Answer = chat.WithoutReasoning(p.Answer)
	}
	return err
}

func (p *Prompt) setAnswer(m chat.Message) (err error) {
	p.Answer, err = chat.AnswerText(m.Content(), m.Plain().Get("tool_calls"))
	p.HasAnswer = true
	return err
}
