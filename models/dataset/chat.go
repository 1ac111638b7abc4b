package dataset

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// maxBytesPerToken is far more than the average over any real chat.
const maxBytesPerToken = 64

// encodeChat adds the rows of a list of messages, or of two: a prompt and its completion.
// There is more than one row if the template drops the reasoning of earlier answers.
// thought is reasoning for the last answer, or "".
func (e *encoder) encodeChat(lists []any, thought string, fields *pyjson.Object, out *encoded) error {
	out.chat = true
	var log chat.Log
	c, err := e.readChat(lists, fields, &log)
	if err != nil {
		return err
	}
	t, err := e.templates.choose(c.Tools != nil, &log)
	if err != nil {
		return err
	}
	if len(c.Messages) == 0 {
		e.addRows(nil, false, out) // which counts the chat as dropped
		return nil
	}
	if e.options.Reasoning == "drop" {
		for i := range c.Messages {
			c.Messages[i].DropReasoning()
		}
	} else {
		out.addedReasoning = c.Messages[len(c.Messages)-1].AddReasoning(thought)
	}
	if e.options.Preferences.isPreferences() {
		err := t.Check(c, &log)
		out.note(log.Notes...)
		if err != nil {
			return err
		}
		return e.addChatAnswer(t, c, out)
	}
	keep := min(e.options.limit(false), math.MaxInt/maxBytesPerToken) * maxBytesPerToken
	rendered, err := t.Rows(c, chat.RowOptions{All: e.options.TrainOnAll, Keep: keep}, &log)
	if err != nil {
		return err
	}
	var rows []Row
	for _, r := range rendered {
		noteDamage(r.Text, out)
		row, err := e.tokenizeChat(r, t.endOfTurn, out)
		if err != nil {
			return err
		}
		if rows == nil && r.Whole || slices.Contains(row.Targets, true) || len(r.Answers) > 0 {
			rows = append(rows, row)
		}
	}
	if len(rows) > 1 {
		out.note("split into a row for each answer that the chat template writes in full only when it is the last")
	}
	out.note(log.Notes...)
	out.change(log.Changes...)
	e.addRows(rows, false, out)
	return nil
}

// tokenizeChat returns the tokens of a rendered chat, and marks its targets.
func (e *encoder) tokenizeChat(r chat.Row, endOfTurn int32, out *encoded) (Row, error) {
	tokens, err := e.tok.Tokenize(r.Text)
	if err != nil {
		return Row{}, err
	}
	row := Row{IDs: idsOf(tokens), Targets: slices.Repeat([]bool{e.options.TrainOnAll && r.Whole}, len(tokens))}
	if e.options.TrainOnAll && r.Whole {
		return row, nil
	}
	mark := func(spans [][2]int, target bool) {
		for _, span := range spans {
			for i := tokenAt(tokens, span[0]); span[0] < span[1] && i < len(tokens) && tokens[i].Start < span[1]; i++ {
				row.Targets[i] = target
			}
		}
	}
	mark(r.Generated, true)
	for _, answer := range r.Answers {
		first := tokenAt(tokens, answer.Start)
		if first < len(tokens) && tokens[first].Start < answer.Start && e.tok.Special(tokens[first].ID) {
			if isBlank(r.Text[answer.Start:tokens[first].End]) {
				first++ // the turn's header, which has swallowed the answer's first space
			} else {
				out.change(chat.ChangedTurnBounds) // the answer's first token, which starts like the prompt's last
			}
		}
		end := e.answerEnd(tokens, answer, endOfTurn, out)
		if late := e.lateEnd(r.Text, tokens, answer, end, endOfTurn); late > end {
			out.change(chat.ChangedTurnBounds)
			end = late
		}
		for i := first; i < end; i++ {
			row.Targets[i] = true
		}
		mark(answer.Masked, false)
	}
	return row, nil
}

// tokenAt returns the index of the first token that ends after a byte offset.
func tokenAt(tokens []tokenizer.Token, offset int) int {
	return sort.Search(len(tokens), func(i int) bool { return tokens[i].End > offset })
}

// answerEnd returns the index after an answer's last token. That is the end-of-turn token,
// or else the first special token after the content and within the turn. A special token that
// only closes a tool call is part of the call, so a calling turn runs through its last special token.
func (e *encoder) answerEnd(tokens []tokenizer.Token, a chat.Answer, endOfTurn int32, out *encoded) int {
	special := func(i int) bool { return i < len(tokens) && e.tok.Special(tokens[i].ID) }
	i, closed := tokenAt(tokens, a.ContentEnd), 0
	for ; i < len(tokens) && tokens[i].Start < max(a.ContentEnd, a.End); i++ {
		switch {
		case tokens[i].ID == endOfTurn:
			if closed > 0 && !a.Calls {
				out.change(chat.ChangedTurnBounds)
			}
			return i + 1
		case !special(i):
		case tokens[i].End > a.End && !special(i+1):
			// This token only starts with the same bytes as the last turn's closing. If it
			// closed this turn, another special token would follow to open the next.
			return cmp.Or(closed, i)
		case a.Calls || closed == 0:
			closed = i + 1
		}
	}
	return cmp.Or(closed, i)
}

// lateEnd handles templates that end an earlier turn otherwise than the last: with more text
// before the end-of-turn token, or with another token. If the answer that ends at index end
// lacks such a token, and one comes before the next message, it returns the index after it.
func (e *encoder) lateEnd(text string, tokens []tokenizer.Token, a chat.Answer, end int, endOfTurn int32) int {
	if end > 0 && (tokens[end-1].ID == endOfTurn || !a.Calls && e.tok.Special(tokens[end-1].ID)) {
		return end
	}
	var visible []int // the tokens up to the next message that are not white space
	for i := end; i < len(tokens) && tokens[i].End <= a.Limit; i++ {
		if tokens[i].ID == endOfTurn {
			return i + 1
		}
		if !isBlank(text[tokens[i].Start:tokens[i].End]) {
			visible = append(visible, i)
		}
	}
	// Of two special tokens, the first closes this turn and the second opens the next.
	if len(visible) > 1 && e.tok.Special(tokens[visible[0]].ID) && e.tok.Special(tokens[visible[1]].ID) {
		return visible[0] + 1
	}
	return end
}
