package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// encoder turns records into rows. It is safe for concurrent use.
type encoder struct {
	tok            *tokenizer.Tokenizer
	options        *Options
	layouts        layouts
	prefix, suffix []int32 // what the tokenizer puts around a text
	eos            int32   // or -1
	templates      *chatTemplates
	endOfTurn      func() (int32, error)

	asChats bool // pairs and Alpaca rows go through the chat template
	wording kind // pairRow or alpacaRow if the chat template is [plainTemplate]'s for that kind, and otherwise chatRow
}

// encoded is what one record gives.
type encoded struct {
	rows                []packedRow // each has a target
	split, cut, dropped int         // counts for [Stats]
	lost                int         // targets past the length limit
	kinds               kindCounts
	record              string // the JSON of the columns, if the prompt is kept

	answers []answerTokens // of a preference, before they become rows

	chat           bool
	addedReasoning bool // from a column of its own

	notes   []string // each continues "3 rows "
	ignored []string // columns
	changes []string // for [Dataset.Changes]
}

func (e *encoded) note(notes ...string) { e.notes = appendNew(e.notes, notes...) }

// change records reasons why the row differs from what the first release made of it.
func (e *encoded) change(changes ...string) { e.changes = appendNew(e.changes, changes...) }

// drop counts a row that is left out, and notes why.
func (e *encoded) drop(why string) {
	e.dropped++
	e.note("dropped for " + why)
}

func newEncoder(tok *tokenizer.Tokenizer, o *Options) (*encoder, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	if o.System != "" && tok.Template() == "" {
		return nil, errors.New("--system needs a chat template, and the model has none; name one with --chat-template")
	}
	vocabulary := vocab.Of(tok)
	e := &encoder{tok: tok, options: o, layouts: newLayouts(o), prefix: vocabulary.Prefix, suffix: vocabulary.Suffix, eos: -1}
	if eos, ok := tok.Named()["eos_token"]; ok {
		e.eos = eos
	}
	e.templates, e.endOfTurn = newChatTemplates(tok), sync.OnceValues(tok.EndOfTurn)
	e.wording = e.templateWording()
	// A model that was tuned on Alpaca rows is asked everything in their wording, and only a chat has a system message.
	e.asChats = o.PromptFormat == "chat" || o.PromptFormat == "" && (e.wording == alpacaRow || o.System != "")
	return e, nil
}

// headers returns the layouts by which the header of a table is known.
func (e *encoder) headers() layouts {
	o := e.options
	known := slices.Concat(e.layouts, e.promptLayouts())
	if e.layouts.named() && !o.Preferences.isPreferences() {
		return known
	}
	return append(known, newLayout(pairRow, cmp.Or(o.ChosenField, "chosen"), cmp.Or(o.RejectedField, "rejected")))
}

// key identifies everything but the files that decides what a store holds.
func (e *encoder) key() string {
	o := e.options
	return digest(storeVersion, vocab.Of(e.tok).Digest, e.chatKey(), e.layouts, e.asChats, o.PromptFormat,
		o.limit(true), o.limit(false), o.LongRows, o.TrainOnAll, o.TrainOnResponses, o.Reasoning, o.TextRows,
		o.Prompts, o.PromptField, o.CompletionField, o.AnswerField, o.NeedsAnswers, o.System, o.Context, o.preferences(), o.ChosenField, o.RejectedField, o.LabelField)
}

func (e *encoder) encode(r record) (out encoded, err error) {
	if r.fields == nil {
		r.fields, err = parseRow(r)
		if err != nil {
			return out, err
		}
	}
	if err := e.encodeRecord(r.fields, &out); err != nil {
		return out, r.errorf("%w", err)
	}
	return out, nil
}

func (e *encoder) encodeFields(fields *pyjson.Object, out *encoded) error {
	if fields.Len() == 0 {
		out.drop("being empty")
		return nil
	}
	if e.options.Preferences.isPreferences() {
		return e.encodePreference(fields, out)
	}
	if !e.layouts.named() || !e.layouts.fit(fields.Keys()) {
		if err := e.refusePreferences(fields); err != nil {
			return err
		}
	}
	l, err := e.layouts.choose(fields)
	if err != nil {
		return err
	}
	if l.kind == textRow && !e.layouts.named() && hasTargetMask(fields) {
		l = newLayout(tokenRow, "input_ids")
		out.change(`a row with "input_ids" and a mask of its targets is no longer read from its "text" (--text-field text does that)`)
	}
	if err := refuseUndesirable(l, fields); err != nil {
		return err
	}
	out.note(l.note)
	if l.kind == textRow && !e.layouts.named() && !pyjson.Blank(field(fields, "label")) {
		out.note(`with a "label" that is not learned; for a classifier, give --prompt-field text --completion-field label`)
	}
	values := make([]any, len(l.columns))
	for i, column := range l.columns {
		values[i] = field(fields, column)
		if pyjson.Missing(values[i]) || (l.kind == chatRow || l.kind == tokenRow) && pyjson.Blank(values[i]) {
			out.drop(fmt.Sprintf("having no %.60q", column))
			return nil
		}
	}

	var used []string // optional columns
	column, thought := l.reasoning(fields)
	switch l.kind {
	case textRow:
		err = e.encodeText(l.columns[0], values[0], out)
	case tokenRow:
		used, err = e.encodeTokens(values[0], fields, out)
	case chatRow:
		out.kinds.Chats++
		err = e.encodeChat(values, thought, fields, out)
	default:
		used, err = e.encodePair(l, values, thought, fields, out)
	}
	if out.chat {
		used = append(used, chatColumns...)
	} else if e.options.System != "" {
		out.note("whose loss does not see --system, since plain text and token ids have no turns")
	}
	if out.addedReasoning {
		used = append(used, column)
		out.note(fmt.Sprintf("with the reasoning in %q, which --reasoning drop leaves out", column))
		out.change(chat.ChangedReasoning)
	}
	out.ignored = l.ignored(fields, used)
	return err
}

func idsOf(tokens []tokenizer.Token) []int32 {
	ids := make([]int32, len(tokens))
	for i, token := range tokens {
		ids[i] = token.ID
	}
	return ids
}
