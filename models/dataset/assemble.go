package dataset

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// loaded is one source's rows, before the wording of the whole data set is known.
type loaded struct {
	name        string // safe to show
	rows        *Dataset
	encodeAgain func(*encoder) (*store, error) // nil for random rows
	release     func()                         // frees what encodeAgain reads
}

// A loader reads one source. It is given the tokenizer, since held-out data takes the training's template.
type loader func(*tokenizer.Tokenizer) (*loaded, error)

// summary returns what the encoding found, which for random rows is nothing.
func (l *loaded) summary() summary {
	if s, ok := l.rows.rows.(*store); ok {
		return s.summary
	}
	return summary{}
}

// replaceRows encodes the source again.
func (l *loaded) replaceRows(e *encoder) error {
	s, err := l.encodeAgain(e)
	if err != nil {
		return err
	}
	if err := l.rows.Close(); err != nil {
		return errors.Join(err, s.Close())
	}
	l.rows = s.dataset()
	return nil
}

// assemble loads the sources in turn, gives them one wording, and joins them.
func assemble(ctx context.Context, tok *tokenizer.Tokenizer, o *Options, loaders ...loader) (d *Dataset, err error) {
	var sources []*loaded
	defer func() {
		for _, source := range sources {
			source.release()
			if err != nil {
				_ = source.rows.Close() // it has only been read
			}
		}
		if err != nil {
			d, err = nil, printableError{err}
		}
	}()
	if err := checkWeights(o.Weights, len(loaders)); err != nil {
		return nil, err
	}
	if o.Preferences == DetectPreferences && o.LabelField != "" {
		o.Preferences = LabelledPreferences
	} else if o.Preferences == DetectPreferences && o.ChosenField+o.RejectedField != "" {
		o.Preferences = PairedPreferences
	}
	if o.Training != nil {
		o.PromptFormat = cmp.Or(o.PromptFormat, o.Training.promptFormat)
		o.Preferences = o.Training.preferences
		tok, err = withTemplate(tok, o.Training.template)
		if err != nil {
			return nil, err
		}
	}
	for _, load := range loaders {
		mode := o.Preferences
		source, err := load(tok)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
		if o.Preferences == mode {
			continue
		}
		if err := settlePreferences(sources[:len(sources)-1], tok, o); err != nil {
			return nil, err
		}
	}
	template, promptFormat, err := settleWording(sources, tok, o)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}

	if err := wordPrompts(sources, tok, template, o); err != nil {
		return nil, err
	}

	var changes []string
	if len(sources) > 1 {
		changes = append(changes, "every --data is now read, and the first release read only the last (give that one alone for the old rows)")
	}
	if vocab.Of(tok).Amended {
		changes = append(changes, "tokens that only the files beside tokenizer.json list are now single tokens "+
			"(a --tokenizer without them gives the old rows)")
	}
	for _, source := range sources {
		s := source.summary()
		changes = appendNew(changes, s.Changes...)
		for _, notice := range s.Notices {
			o.noticef("%s", notice)
		}
	}
	d, err = mix(sources, o)
	if err != nil {
		return nil, err
	}
	d.reading = reading{
		tok: tok, template: template, promptFormat: promptFormat, preferences: o.preferences(), maxLength: o.limit(false), changes: changes,
	}
	return d, nil
}

// withTemplate is [tokenizer.Tokenizer.WithTemplate], except that "" keeps the tokenizer's own.
func withTemplate(tok *tokenizer.Tokenizer, template string) (*tokenizer.Tokenizer, error) {
	if template == "" {
		return tok, nil
	}
	return tok.WithTemplate(template)
}

// settleWording encodes the pairs and Alpaca rows again, as chats, if the sources together
// have no one plain wording. It returns the data set's Template and PromptFormat.
func settleWording(sources []*loaded, tok *tokenizer.Tokenizer, o *Options) (template, promptFormat string, err error) {
	var all kindCounts
	for _, source := range sources {
		all.add(source.summary().Kinds)
	}
	e, err := newEncoder(tok, o)
	if err != nil {
		return "", "", err
	}
	why := all.whyChats()
	switch {
	case e.asChats || all.Chats > 0 && all.Pairs+all.Alpaca == 0:
		return "", cmp.Or(o.PromptFormat, "chat"), nil
	case o.PromptFormat == "plain" && all.Chats > 0:
		o.noticef("with --prompt-format plain, pairs and Alpaca rows are not worded by the chat template, with which the model will be asked")
		return "", "plain", nil
	case o.PromptFormat == "" && why != "":
		template, err = encodeAsChats(sources, all, e)
		if err != nil {
			return "", "", fmt.Errorf("%w; pairs and Alpaca rows are read as chats because %s, unless --prompt-format is plain", err, why)
		}
		o.noticef("pairs and Alpaca rows are read as chats, because %s; --prompt-format plain turns that off", why)
		return template, "chat", nil
	case all.Pairs > 0: // with Alpaca rows too, a user can type their wording as a prompt
		return e.plainTemplate(pairRow, all), o.PromptFormat, nil
	case all.Alpaca > 0:
		return e.plainTemplate(alpacaRow, all), o.PromptFormat, nil
	}
	return "", o.PromptFormat, nil
}

// encodeAsChats replaces the rows of each source that has pairs or Alpaca rows. If the
// tokenizer has no chat template, it uses and returns the template of a plain wording.
func encodeAsChats(sources []*loaded, all kindCounts, plain *encoder) (template string, err error) {
	if plain.tok.Template() == "" && all.Alpaca > 0 {
		template = plain.plainTemplate(alpacaRow, all)
	} else if plain.tok.Template() == "" {
		template = plain.plainTemplate(pairRow, all)
	}
	tok, err := withTemplate(plain.tok, template)
	if err != nil {
		return "", err
	}
	e, err := newEncoder(tok, plain.options)
	if err != nil {
		return "", err
	}
	e.asChats = true
	for _, source := range sources {
		if c := source.summary().Kinds; c.Pairs+c.Alpaca == 0 {
			continue
		}
		if err := source.replaceRows(e); err != nil {
			return "", err
		}
	}
	return template, nil
}
