package dataset

import (
	"errors"
	"fmt"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/vocab"
)

// The optional columns of pairs and Alpaca rows. Of each list, the first that a row fills is read.
var (
	inputColumns  = []string{"input", "context"} // Alpaca rows only; the second is Dolly's
	systemColumns = []string{"system", "system_prompt"}
)

const historyColumn = "history"

var errPlainSystem = errors.New("--prompt-format plain has no place for --system")

// pair is a prompt and its completion, or an Alpaca row with its instruction as the prompt.
type pair struct {
	prompt, input, completion string
	earlier                   []any // the messages of its system prompt and history
}

// encodePair adds the rows of a pair or an Alpaca row, and returns the optional columns that it read.
func (e *encoder) encodePair(l layout, values []any, thought string, fields *pyjson.Object, out *encoded) (used []string, err error) {
	if lists := e.messageLists(values, out); lists != nil {
		out.kinds.Chats++
		return nil, e.encodeChat(lists, thought, fields, out)
	}
	var p pair
	var ok bool
	p.prompt, ok = asText(values[0])
	if !ok {
		return nil, notText(l.columns[0])
	}
	p.completion, err = textOrJSON(values[1])
	if err != nil {
		return nil, fmt.Errorf("%.60q: %w", l.columns[1], err)
	}
	if e.options.Reasoning == "drop" {
		p.completion = chat.WithoutReasoning(p.completion)
	} else if whole := chat.WithReasoning(p.completion, thought); whole != p.completion {
		p.completion, out.addedReasoning = whole, true
	}
	if column := l.firstFilled(fields, inputColumns); column != "" && l.kind == alpacaRow {
		used = append(used, column)
		p.input, err = textOrJSON(field(fields, column))
		if err != nil {
			return nil, fmt.Errorf("%q: %w", column, err)
		}
		if column != inputColumns[0] && find(l.columns, "output") >= 0 {
			out.change(`the "context" of an Alpaca row is now read as its input`)
		}
	}
	if e.options.PromptFormat != "plain" {
		columns, err := p.readEarlier(l, fields)
		if err != nil {
			return nil, err
		}
		used = append(used, columns...)
	} else if e.options.System != "" {
		return nil, errPlainSystem
	}
	out.kinds.countPair(l.kind, p)

	// Where the chat template is this very wording, the plain path gives the ids and
	// the targets that the adapter was trained on, and a second render would add nothing.
	if !e.asChats || l.kind == e.wording && len(p.earlier) == 0 && e.options.System == "" {
		return used, e.encodePlainPair(l.kind, p, out)
	}
	out.change("pairs and Alpaca rows are now trained as chats if the data mixes wordings or has system prompts or histories " +
		"(--prompt-format plain gives the old rows)")
	return used, e.encodeChat([]any{p.messages(e.wording)}, "", fields, out)
}

// messageLists returns a prompt and its completion as two lists of messages if
// either holds messages, and otherwise nil.
func (e *encoder) messageLists(values []any, out *encoded) []any {
	prompt, completion := asMessages(values[0]), asMessages(values[1])
	_, promptIsText := values[0].(string)
	_, completionIsText := values[1].(string)
	switch list, isList := values[0].([]any); {
	case isList && (len(list) == 0 || objectIn(list[0]) != nil):
		prompt = list // even with roles that are not known, for which the chat's error is the clearer
	case promptIsText && completionIsText:
		if prompt == nil || e.options.PromptFormat == "plain" {
			return nil
		}
		out.change("a prompt that is messages in JSON text is now read as a chat (--prompt-format plain gives the old rows)")
	case prompt == nil && (completion == nil || !promptIsText):
		return nil
	}
	if prompt == nil {
		prompt = []any{newMessage("user", values[0])}
	}
	if completion != nil {
		return []any{prompt, completion}
	}
	if text, isText := asText(values[1]); isText {
		return []any{prompt, []any{newMessage("assistant", text)}}
	}
	return []any{prompt, values[1]}
}

// readEarlier reads a row's system prompt and its history, which is a list of
// [question, answer] or of messages. It returns the columns that it read.
func (p *pair) readEarlier(l layout, fields *pyjson.Object) (used []string, err error) {
	if column := l.firstFilled(fields, systemColumns); column != "" {
		if system, ok := field(fields, column).(string); ok {
			p.earlier, used = append(p.earlier, newMessage("system", system)), append(used, column)
		}
	}
	if l.firstFilled(fields, []string{historyColumn}) == "" {
		return used, nil
	}
	value, _ := pyjson.Unpack(field(fields, historyColumn))
	history, isList := value.([]any)
	if !isList { // prose, such as a patient's history, is no part of a chat
		return used, nil
	}
	for i, item := range history {
		switch exchange, _ := item.([]any); {
		case isMessage(item):
			p.earlier = append(p.earlier, item)
		case len(exchange) == 2:
			p.earlier = append(p.earlier, newMessage("user", exchange[0]), newMessage("assistant", exchange[1]))
		default:
			return nil, fmt.Errorf(`item %d of "history" is neither a message nor a list of a question and its answer; `+
				"--prompt-format plain leaves the column out", i+1)
		}
	}
	return append(used, historyColumn), nil
}

// messages returns p as a chat for a template of the given wording.
func (p pair) messages(wording kind) []any {
	question := p.prompt
	switch {
	case p.input == "":
	case wording == alpacaRow:
		question += alpacaInput + p.input
	case question == "":
		question = p.input
	default:
		question += "\n\n" + p.input
	}
	return append(p.earlier, newMessage("user", question), newMessage("assistant", p.completion))
}

// encodePlainPair tokenises a prompt and its completion as one text, because a
// token may hold the end of one and the start of the other.
func (e *encoder) encodePlainPair(k kind, p pair, out *encoded) error {
	prompt := p.prompt
	if k == alpacaRow {
		prompt = alpacaPrompt(p.prompt, p.input)
	}
	text := prompt + p.completion
	noteSuspectText(text, p.completion, out)
	if isBlank(p.prompt + p.input) {
		out.note("with an empty prompt")
	}
	tokens, err := e.tok.Tokenize(text)
	if err != nil {
		return err
	}
	body := Row{idsOf(tokens), make([]bool, len(tokens))}
	joined := false // a token holds the end of the prompt and the start of the completion
	for i, token := range tokens {
		body.Targets[i] = token.End > len(prompt) || e.options.TrainOnAll
		joined = joined || token.Start < len(prompt) && token.End > len(prompt)
	}
	if strings.HasSuffix(prompt, " ") && joined {
		out.kinds.SpaceJoined++
	} else if strings.HasSuffix(prompt, " ") {
		out.kinds.SpaceApart++
	}
	if v := vocab.Of(e.tok); len(tokens) > 0 && (v.Kinds[body.IDs[0]] == vocab.Control || v.Kinds[body.IDs[0]] == vocab.UserDefined) {
		out.kinds.Openers = []string{v.Tokens[body.IDs[0]]}
	}
	row, err := e.addSpecialTokens(body, k, out)
	if err != nil {
		return err
	}
	if e.options.Preferences.isPreferences() {
		return e.addPlainAnswer(prompt, row.IDs, out)
	}
	e.addRows([]Row{row}, false, out)
	return nil
}
