package dataset

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"iter"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// Example is a row before tokenising. Set Text, or Prompt and Completion, or Messages.
type Example struct {
	Text               string              // all of which is learned
	Prompt, Completion string              // the second is learned
	Messages           []tokenizer.Message // a chat, whose assistant's turns are learned

	// With [PairedPreferences], Rejected is a worse answer than Completion or the last of Messages.
	// With [LabelledPreferences], Undesirable marks that answer as one not to give.
	Rejected    string
	Undesirable bool
}

func (x Example) mixed() bool {
	text, pair, chat := x.Text != "", x.Prompt != "" || x.Completion != "", len(x.Messages) > 0
	return text && pair || chat && (text || pair)
}

func (x Example) record(at place, mode PreferenceMode) record {
	r := record{place: at, bytes: len(x.Text) + len(x.Prompt) + len(x.Completion) + len(x.Rejected)}
	switch {
	case len(x.Messages) > 0:
		messages := make([]any, len(x.Messages))
		for i, m := range x.Messages {
			message := pyjson.NewObject("role", m.Role, "content", m.Content, "tool_calls", string(m.ToolCalls))
			for _, optional := range [][2]string{{"reasoning_content", m.Reasoning}, {"name", m.Name}, {"tool_call_id", m.ToolCallID}} {
				if key, value := optional[0], optional[1]; value != "" {
					message.Set(key, value)
				}
			}
			messages[i] = message
			r.bytes += len(m.Content) + len(m.Reasoning) + len(m.ToolCalls)
		}
		r.fields = pyjson.NewObject("messages", messages)
	case x.Prompt != "" || x.Completion != "":
		r.fields = pyjson.NewObject("prompt", x.Prompt, "completion", x.Completion)
	default:
		r.fields = pyjson.NewObject("text", x.Text)
	}
	if x.Rejected != "" {
		r.fields.Set("rejected", x.Rejected)
	}
	if x.Undesirable || mode == LabelledPreferences {
		r.fields.Set("label", !x.Undesirable)
	}
	return r
}

const iteratorName = "the iterator"

// Collect reads the examples of an iterator, which it runs once, on another
// goroutine. The first error that the iterator yields ends the reading, and is
// returned wrapped. Collect ignores World and the options that name columns, and
// caches nothing.
func Collect(ctx context.Context, examples iter.Seq2[Example, error], tok *tokenizer.Tokenizer, o Options) (*Dataset, error) {
	o.TextField, o.PromptField, o.CompletionField, o.MessagesField = "", "", "", ""
	o.ChosenField, o.RejectedField, o.LabelField = "", "", ""
	return assemble(ctx, tok, &o, func(tok *tokenizer.Tokenizer) (*loaded, error) {
		e, err := newEncoder(tok, &o)
		if err != nil {
			return nil, err
		}
		// Pairs are encoded a second time if chats turn up among them, so the examples are saved.
		saved, err := o.cache().scratch()
		if err != nil {
			return nil, err
		}
		encode := func(e *encoder, examples iter.Seq2[Example, error]) (*store, error) {
			return build(ctx, iteratorName, "", e, func(out sink) error { return readExamples(examples, o.Preferences, out) }, func() {})
		}
		s, err := encode(e, saving(examples, saved))
		if err != nil {
			return nil, errors.Join(err, saved.Close())
		}
		again := func(e *encoder) (*store, error) { return encode(e, replay(saved)) }
		return &loaded{name: iteratorName, rows: s.dataset(), encodeAgain: again, release: func() { _ = saved.Close() }}, nil
	})
}

func readExamples(examples iter.Seq2[Example, error], mode PreferenceMode, out sink) error {
	at := place{file: iteratorName}
	for example, err := range examples {
		at.row++
		if err != nil {
			return at.errorf("%w", err)
		}
		if example.mixed() {
			return at.errorf("an example has Text, or Prompt and Completion, or Messages, and this one has more")
		}
		r := example.record(at, mode)
		if r.bytes > maxRow {
			return at.errorf("%w", errLongRow)
		}
		if err := out.record(r); err != nil {
			return err
		}
	}
	return nil
}

// saving yields the examples, and writes them to w for [replay].
func saving(examples iter.Seq2[Example, error], w io.Writer) iter.Seq2[Example, error] {
	return func(yield func(Example, error) bool) {
		buffered := bufio.NewWriter(w)
		encoder := gob.NewEncoder(buffered)
		for example, err := range examples {
			if err == nil {
				err = encoder.Encode(example)
			}
			if !yield(example, err) {
				return
			}
		}
		if err := buffered.Flush(); err != nil {
			yield(Example{}, err)
		}
	}
}

// replay yields the examples that [saving] wrote.
func replay(r io.ReaderAt) iter.Seq2[Example, error] {
	return func(yield func(Example, error) bool) {
		decoder := gob.NewDecoder(io.NewSectionReader(r, 0, 1<<62))
		for {
			var example Example
			err := decoder.Decode(&example)
			if errors.Is(err, io.EOF) || !yield(example, err) {
				return
			}
		}
	}
}
