package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/jinja"
)

// Row is a rendered chat, or the start of one, and the answers in it that are to be learned.
type Row struct {
	Text    string
	Answers []Answer
	// Generated holds the byte ranges of the template's {% generation %} blocks, if those
	// are exactly what is to be learned. Answers is then empty.
	Generated [][2]int
	Whole     bool // the row has all the chat's messages
}

// RowOptions say which answers [Template.Rows] need not find. Each can cost several renders.
type RowOptions struct {
	All  bool // every token of the whole chat is a target
	Keep int  // the caller cuts off what follows this byte, so answers there are found only while that is quick
}

// maxRowsText bounds the text of one chat's rows, which grows with the square of its length.
const maxRowsText = 256 << 20

// Rows renders c for training. Each answer that is not masked is in the Answers of one row.
//
// A chat is usually one row. But many templates write an answer's reasoning only until
// the next question. Such an answer ends a row of its own, in which the history is as
// the model would see it when it generates that answer. Shorter rows come first.
func (t *Template) Rows(c Chat, o RowOptions, log *Log) ([]Row, error) {
	s := splitter{Template: t, format: t.reasoningFormatFor(c), RowOptions: o, log: log}
	var pending []int
	for i, m := range c.Messages {
		if m.Role() == "assistant" && !m.Masked {
			pending = append(pending, i)
		}
	}
	var rows []Row
	for size, whole := 0, true; ; whole = false {
		row, later, err := s.row(c, pending, whole)
		if err != nil {
			return nil, err
		}
		rows, size = append(rows, row), size+len(row.Text)
		if len(later) == 0 {
			slices.Reverse(rows)
			return rows, nil
		}
		if size > maxRowsText {
			return nil, errors.New("a row for each answer with reasoning would pass the limit of 256 MiB; shorten the chat, or use --reasoning drop")
		}
		pending, c.Messages = later, c.Messages[:later[len(later)-1]+1]
	}
}

// Check is for a chat that is rendered whole, by [Template.Text]. As [Template.Rows] does, it refuses
// tool calls that the template cannot write, and notes whatever else it leaves out.
func (t *Template) Check(c Chat, log *Log) error {
	s := splitter{Template: t, format: t.reasoningFormatFor(c), log: log}
	omitted, err := s.omitted(c)
	if err != nil {
		return err
	}
	if err := s.checkCalls(c, omitted, nil, true); err != nil {
		return err
	}
	fitted, out, err := s.render(c, log)
	if err == nil {
		s.noteDropped(fitted, out.Text, nil)
	}
	return err
}

// splitter makes the rows of one chat.
type splitter struct {
	*Template
	format reasoningFormat
	RowOptions
	log *Log
}

// row renders c, and finds the pending answers that the template writes in full.
// It returns the others, which need a shorter row.
func (s splitter) row(c Chat, pending []int, whole bool) (row Row, later []int, err error) {
	omitted, err := s.omitted(c)
	if err != nil {
		return row, nil, err
	}
	last := len(c.Messages) - 1
	var here []int
	for _, i := range pending {
		if i < last && s.needsOwnRow(c.Messages[i], omitted[i]) {
			later = append(later, i)
		} else {
			here = append(here, i)
		}
	}
	if err := s.checkCalls(c, omitted, later, whole); err != nil {
		return row, nil, err
	}

	final := c.Messages[last]
	endsInAnswer := slices.Contains(here, last)
	inserts := endsInAnswer && (omitted[last].reasoning || final.reasoning.inline != "" && s.slotFor(final) == noSlot)
	if inserts {
		c.Messages = slices.Clone(c.Messages)
		c.Messages[last].DropReasoning()
	}
	fitted, out, err := s.render(c, s.log)
	if err != nil {
		return row, nil, err
	}
	if whole {
		s.noteDropped(fitted, out.Text, later)
		if s.format.turnedOff {
			s.log.note(`with reasoning, which the chat template asks for only under --template-kwargs '{"enable_thinking": true}'`)
		}
	}
	row = Row{Text: out.Text, Whole: whole}
	closes := endsInAnswer && final.calls() != nil && !strings.HasSuffix(row.Text, s.tools.missingClosing)
	if len(out.Generated) > 0 && !inserts && !closes && learnsAll(c, here) {
		row.Generated = out.Generated
		return row, later, nil
	}

	if s.All && whole {
		here = slices.DeleteFunc(here, func(i int) bool { return i < last || !inserts && !closes })
	}
	turns, err := s.findAnswers(&row, fitted, here)
	if err != nil {
		return row, nil, err
	}
	if slices.Contains(turns, last) {
		if inserts {
			s.log.change(ChangedReasoning)
			s.insertReasoning(&row, fitted, final.reasoning, s.format)
			c.Messages[last] = final
		}
		if closes {
			s.log.change(ChangedTurnBounds)
			row.Text += s.tools.missingClosing
			row.Answers[len(turns)-1].End = len(row.Text)
		}
	}
	for j, i := range turns {
		row.Answers[j].Masked, err = c.Messages[i].maskedSpans(row.Text, row.Answers[j])
		if err != nil {
			return row, nil, fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	return row, later, nil
}

func (s splitter) noteDropped(c Conversation, text string, skip []int) {
	for _, part := range s.dropped(c, text, skip) {
		s.log.note("with " + part + " that the chat template leaves out; --chat-template sets another")
	}
}

func (s splitter) slotFor(m Message) reasoningSlot {
	if m.calls() != nil {
		return s.format.call
	}
	return s.format.answer
}

// needsOwnRow reports whether more of an earlier answer would be written if it ended the row.
func (s splitter) needsOwnRow(m Message, o omissions) bool {
	switch {
	case o.reasoning || o.content && s.tools.contentWithCalls:
		s.log.change(ChangedReasoning)
	case o.calls || m.calls() != nil && (s.tools.missingClosing != "" || s.tools.contentAfterResults && m.Content() != ""):
		s.log.change(ChangedTurnBounds)
	default:
		return false
	}
	return true
}

// learnsAll reports whether the given turns are all of c's answers, and no part of one is masked.
func learnsAll(c Chat, turns []int) bool {
	answers := 0
	for _, m := range c.Messages {
		if m.maskedText != nil || m.reasoning.masked {
			return false
		}
		if m.Role() == "assistant" {
			answers++
		}
	}
	return answers == len(turns)
}

// findAnswers adds the given turns to row.Answers, and returns those that it has found.
func (s splitter) findAnswers(row *Row, c Conversation, turns []int) (found []int, err error) {
	work := 0
	for _, i := range turns {
		a, ok, err := s.Answer(c, row.Text, i)
		if err != nil {
			return nil, fmt.Errorf("finding message %d in the rendered chat: %w", i+1, err)
		} else if !ok {
			continue
		}
		row.Answers, found = append(row.Answers, a), append(found, i)
		work += len(row.Text)
		if a.End > s.Keep && work > maxRowsText/16 {
			break
		}
	}
	return found, nil
}

// render fits c to the template and renders it without a generation prompt.
func (s splitter) render(c Chat, log *Log) (Conversation, jinja.Output, error) {
	fitted, err := s.fit(c, s.format, log)
	if err != nil {
		return fitted, jinja.Output{}, err
	}
	out, err := s.Render(fitted, false)
	if err != nil && slices.ContainsFunc(c.Messages, func(m Message) bool { return m.calls() != nil }) {
		err = fmt.Errorf("%w; if it cannot write these tool calls, %s", err, otherTemplate)
	}
	return fitted, out, err
}

const otherTemplate = "name one that can with --chat-template, such as chatml or any other built-in one"

// checkCalls refuses tool calls that the template does not write even when they end the chat.
// It passes over the turns that a later row will check.
func (s splitter) checkCalls(c Chat, omitted map[int]omissions, later []int, whole bool) error {
	for i := range c.Messages {
		last := i == len(c.Messages)-1
		if !omitted[i].calls || slices.Contains(later, i) || !whole && !last {
			continue
		}
		alone, err := s.omitted(Chat{c.Messages[:i+1], c.Tools, c.Vars})
		if err != nil {
			return err
		}
		if alone[i].calls {
			return fmt.Errorf("message %d: the chat template cannot write its tool calls; %s", i+1, otherTemplate)
		}
	}
	return nil
}
