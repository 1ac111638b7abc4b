package dataset

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// An answer of preference data is worded as any pair or chat is. Its targets follow TRL's rule:
// all that comes after the tokens which it shares with the prompt, tokenised by itself.

// answerTokens are those of a prompt and its answer.
type answerTokens struct {
	ids    []int32
	prompt int // how many of them are no targets
}

// encodePreference is encodeFields for preference data.
func (e *encoder) encodePreference(fields *pyjson.Object, out *encoded) error {
	if e.options.TrainOnAll {
		return errors.New("--train-on all does not go with preference data, whose targets are the answers")
	}
	chosen, rejected := e.options.pairColumns(fields)
	label, labelled := e.options.labelColumn(fields), e.options.Preferences == LabelledPreferences
	switch {
	case rejected != "" && (!labelled || e.options.LabelField == ""):
		return e.encodeCompared(fields, chosen, rejected, out)
	case !labelled:
		return fmt.Errorf("DPO needs a chosen and a rejected answer, and the row has the columns %s; name them with --chosen-field and --rejected-field, "+
			"or give --method kto if each answer has a label", quoteFew(fields.Keys()))
	case label == "":
		return fmt.Errorf("KTO needs a label that is true or false, and the row has the columns %s; name it with --label-field", quoteFew(fields.Keys()))
	case pyjson.Blank(field(fields, label)):
		out.drop(fmt.Sprintf("having no %.60q", label))
		return nil
	}
	return e.encodeLabelled(fields, label, out)
}

func (e *encoder) encodeCompared(fields *pyjson.Object, chosen, rejected string, out *encoded) error {
	c, err := e.readPair(fields, chosen, rejected)
	if err != nil {
		return err
	}
	out.note("read as a chosen and a rejected answer, from " + quoteFew(c.columns))
	rows, err := e.encodeAnswers(c, "", fields, out)
	if rows == nil {
		return err
	}
	if slices.Equal(rows[0].IDs, rows[1].IDs) {
		out.note("whose two answers are the same, so that they teach nothing")
	}
	if e.options.Preferences == PairedPreferences {
		out.rows = append(out.rows, packPreference(Preference{rows[0], rows[1]}))
		return nil
	}
	out.chat = true // so that the two are held out together
	out.rows = append(out.rows, packPreference(Preference{Chosen: rows[0]}), packPreference(Preference{Rejected: rows[1]}))
	return nil
}

func (e *encoder) encodeLabelled(fields *pyjson.Object, label string, out *encoded) error {
	desirable, err := readLabel(label, field(fields, label))
	if err != nil {
		return err
	}
	l, prompt, answer, err := e.splitAnswer(fields)
	if err != nil {
		return err
	}
	column, thought := l.reasoning(fields)
	l.columns = append(slices.Clip(l.columns), label)
	rows, err := e.encodeAnswers(comparison{l, prompt, []any{answer}}, thought, fields, out)
	if out.addedReasoning {
		out.ignored = slices.DeleteFunc(out.ignored, func(ignored string) bool { return ignored == column })
	}
	switch {
	case rows == nil:
		return err
	case desirable:
		out.note("read as desirable, from " + quoteFew(l.columns))
		out.rows = append(out.rows, packPreference(Preference{Chosen: rows[0]}))
	default:
		out.note("read as undesirable, from " + quoteFew(l.columns))
		out.rows = append(out.rows, packPreference(Preference{Rejected: rows[0]}))
	}
	return nil
}

// encodeAnswers returns a row for each answer of c, or nil if the record is dropped.
func (e *encoder) encodeAnswers(c comparison, thought string, fields *pyjson.Object, out *encoded) ([]Row, error) {
	if pyjson.Missing(c.prompt) || slices.ContainsFunc(c.answers, pyjson.Missing) {
		out.drop("having no prompt or no answer")
		return nil, nil
	}
	var used []string
	for _, answer := range c.answers {
		var err error
		used, err = e.encodePair(c.layout, []any{c.prompt, answer}, thought, fields, out)
		if err != nil {
			return nil, err
		}
	}
	if out.chat {
		used = append(used, chatColumns...)
	}
	out.ignored = c.ignored(fields, used)
	if len(out.answers) < len(c.answers) { // a chat without an answer, which has been counted as dropped
		out.dropped = 1
		return nil, nil
	}
	return e.limitAnswers(out.answers, out), nil
}

// limitAnswers marks the targets of a record's answers, and brings each within the length limit.
// It returns nil if that drops the record.
func (e *encoder) limitAnswers(answers []answerTokens, out *encoded) (rows []Row) {
	limit, prompt := e.options.limit(false), answers[0].prompt
	if last := answers[len(answers)-1]; slices.Equal(answers[0].ids[:min(prompt, last.prompt)], last.ids[:min(prompt, last.prompt)]) {
		prompt = min(prompt, last.prompt)
		answers[0].prompt, answers[len(answers)-1].prompt = prompt, prompt
	}
	targets, lost, empty := 0, 0, false
	for _, a := range answers {
		start, end := max(a.prompt, 1), min(len(a.ids), limit)
		targets, lost, empty = targets+max(len(a.ids)-start, 0), lost+len(a.ids)-end, empty || start >= end
		row := Row{a.ids[:end], make([]bool, end)}
		for i := start; i < end; i++ {
			row.Targets[i] = true
		}
		rows = append(rows, row)
	}
	switch {
	case lost == 0 && empty:
		out.drop("having no token to predict")
		return nil
	case lost > 0 && e.options.LongRows == "drop":
		out.dropLong(limit, targets)
		return nil
	case empty:
		out.dropLongPrompt(limit, targets)
		return nil
	case lost > 0:
		out.noteCut(limit, lost)
	}
	return rows
}

// addChatAnswer adds the answer of a chat, which follows the masked messages or else is the last.
func (e *encoder) addChatAnswer(t *chatTemplate, c chat.Chat, out *encoded) error {
	question := c
	question.Messages = c.Messages[:len(c.Messages)-1]
	for i, m := range question.Messages {
		if m.Masked {
			question.Messages = c.Messages[:i+1]
		}
	}
	if len(question.Messages) == 0 {
		return errors.New("the answer has no prompt")
	}
	if !slices.ContainsFunc(c.Messages[len(question.Messages):], func(m chat.Message) bool { return m.Role() == "assistant" }) {
		out.drop("having no answer of the assistant's")
		return nil
	}
	var ids [2][]int32
	for i, part := range []chat.Chat{question, c} {
		text, err := t.Text(part, i == 0)
		if err != nil {
			return err
		}
		noteDamage(text, out)
		tokens, err := e.tok.Tokenize(text)
		if err != nil {
			return err
		}
		ids[i] = idsOf(tokens)
	}
	out.answers = append(out.answers, answerTokens{ids[1], commonPrefix(ids[0], ids[1], equal)})
	return nil
}

// addPlainAnswer adds the answer of a pair, given all its ids.
func (e *encoder) addPlainAnswer(prompt string, ids []int32, out *encoded) error {
	tokens, err := e.tok.Tokenize(prompt)
	asked := idsOf(tokens)
	if !hasPrefix(asked, e.prefix) {
		asked = slices.Concat(e.prefix, asked)
	}
	out.answers = append(out.answers, answerTokens{ids, commonPrefix(asked, ids, equal)})
	return err
}
