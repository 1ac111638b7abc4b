package dataset

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/heddle-ml/heddle/models/internal/jinja"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// Prompt is what a row asks a model, and what the row expects in return.
type Prompt struct {
	IDs []int32 // to generate from

	// Messages are the chat before the answer, and Tools the JSON list of the tools on offer, or nil.
	Messages []tokenizer.Message
	Tools    json.RawMessage
	// TemplateKwargs is the JSON object of the row's own variables for the chat template, or nil.
	TemplateKwargs json.RawMessage
	// Text is the prompt if the row gives it as one text, and otherwise "".
	Text string

	// Answer is the row's own answer without its reasoning. For one that calls tools, it
	// is a JSON list of each call's "name" and "arguments".
	Answer    string
	HasAnswer bool

	Row json.RawMessage // a JSON object of all the row's columns
}

// A PromptMode says whether a data set keeps its prompts, for [Dataset.Prompt].
type PromptMode int

const (
	// NoPrompts keeps tokens alone.
	NoPrompts PromptMode = iota
	// KeepPrompts gives the same rows as NoPrompts. Their prompts are worded for a model that was
	// trained on them, so a part from [Dataset.Split] can be scored during training.
	KeepPrompts
	// AllPrompts adds a row without targets for each prompt that has nothing to learn from.
	// The prompts are worded by the tokenizer's chat template. It is for evaluation.
	AllPrompts
	// OnlyPrompts makes each prompt one row without targets, worded as for AllPrompts.
	OnlyPrompts
)

// ErrNoPrompt is the error of [Dataset.Prompt] for a row that has none.
var ErrNoPrompt = errors.New("dataset: the row has no prompt")

// Prompt returns the prompt of row i. It needs [Options.Prompts]. Where a chat or a text
// became several rows, the last has the prompt, and the others give [ErrNoPrompt].
func (d *Dataset) Prompt(i int) (Prompt, error) {
	if err := d.check(i); err != nil {
		return Prompt{}, err
	}
	info, err := d.rows.info(i)
	if err != nil {
		return Prompt{}, err
	}
	if info.store == nil { // a random row
		row, err := d.rows.row(i)
		return Prompt{IDs: row.IDs, Text: d.tok.Decode(row.IDs), Row: json.RawMessage("{}")}, err
	}
	if info.store.promptEncoder == nil {
		return Prompt{}, errors.New("dataset: the rows were read without Options.Prompts")
	}
	text, err := info.store.record(info.index)
	if err != nil {
		return Prompt{}, err
	} else if len(text) == 0 {
		return Prompt{}, ErrNoPrompt
	}
	v, _ := pyjson.Parse(string(text))
	fields, ok := v.(*pyjson.Object)
	if !ok {
		return Prompt{}, errDamaged
	}
	p, err := info.store.promptEncoder.readPrompt(fields, new(encoded))
	p.Row = text
	return p, err
}

// wordPrompts gives the sources the encoder that words their prompts. Prompts are rendered when
// they are read, because the template of a tuned model is known only once all rows are counted.
func wordPrompts(sources []*loaded, tok *tokenizer.Tokenizer, tuned string, o *Options) (err error) {
	switch o.Prompts {
	case NoPrompts:
		return nil
	case KeepPrompts:
		tok, err = withTemplate(tok, tuned)
		if err != nil {
			return err
		}
	}
	promptEncoder, err := newEncoder(tok, o)
	for _, source := range sources {
		if s, ok := source.rows.rows.(*store); ok {
			s.promptEncoder = promptEncoder
		}
	}
	return err
}

// encodeRecord is encodeFields for any [PromptMode].
func (e *encoder) encodeRecord(fields *pyjson.Object, out *encoded) (err error) {
	mode := e.options.Prompts
	if mode != OnlyPrompts {
		err = e.encodeFields(fields, out)
	}
	if mode == NoPrompts || mode == KeepPrompts && (err != nil || len(out.rows) == 0) {
		return err
	}
	var asked encoded
	p, promptErr := e.readPrompt(fields, &asked)
	learned := err == nil && len(out.rows) > 0
	switch {
	case errors.Is(promptErr, ErrNoPrompt) && learned:
		out.note("with no prompt to score")
		return nil
	case errors.Is(promptErr, ErrNoPrompt):
		*out = encoded{}
		out.drop("having no prompt")
		return nil
	case promptErr != nil:
		return promptErr
	case !learned:
		*out = asked
		if err != nil && p.HasAnswer && e.layouts.fit(fields.Keys()) {
			out.note(fmt.Sprintf("whose answer gives no targets (%v)", err))
		}
	}

	switch o := e.options; {
	case !learned && o.NeedsAnswers && !p.HasAnswer:
		out.drop("having no answer to compare with; --answer-field names its column")
		return nil
	case !learned && o.MaxLength > 0 && len(p.IDs) > o.MaxLength:
		out.drop(fmt.Sprintf("having a prompt that passes --max-length %d", o.MaxLength))
		return nil
	case o.Context <= 0 || len(p.IDs) <= o.Context:
	case learned:
		out.note("with a prompt too long to score")
		return nil
	case o.LongRows == "drop":
		out.drop("having a prompt longer than the model's context")
		return nil
	default:
		return fmt.Errorf("the prompt has %d tokens, and the model's context holds %d; --long-rows drop leaves such rows out", len(p.IDs), o.Context)
	}
	if !learned {
		out.rows = []packedRow{packRow(Row{p.IDs, make([]bool, len(p.IDs))})}
	}
	out.ignored = nil // a scorer may read any column
	out.record, err = jinja.ToJSON(withoutNonFinite(fields))
	return err
}
