package pretrained

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// This file chooses the tokenizer and the chat template of a model or an adapter.
// The options come first, then the adapter's folder, then what the adapter records,
// and last the model's folder.

const (
	tokenizerName       = "tokenizer.json"
	tokenizerConfigName = "tokenizer_config.json"
)

// adapterHas reports whether an adapter has a file. The zero value stands for no adapter.
func adapterHas(adapter *lora.Saved, file string) bool {
	return adapter.Checkpoint != nil && adapter.Source.MayHave(file)
}

// openTokenizer gives m its tokenizer, which is that of Options.ForAdapter if that is set.
func (m *Model) openTokenizer(ctx context.Context) (err error) {
	o, adapter := m.loader, new(lora.Saved)
	if o.ForAdapter != "" {
		adapter, err = o.OpenAdapter(ctx, o.ForAdapter)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, adapter.Close()) }()
		m.base.Origin.ChatTemplate = cmp.Or(o.ChatTemplate, adapter.Origin.ChatTemplate)
	}
	if err := m.openTokenizerSource(ctx, adapter); err != nil {
		return err
	}
	m.base.Tokenizer, err = m.readTokenizer(ctx, adapter, o.ChatTemplate)
	return err
}

func (m *Model) openTokenizerSource(ctx context.Context, adapter *lora.Saved) (err error) {
	s, name := m.source, m.loader.Tokenizer
	hasOwn := adapterHas(adapter, tokenizerName)
	if !hasOwn && adapter.Origin.Model == m.base.Origin.Model {
		name = cmp.Or(name, adapter.Origin.Tokenizer)
	}
	switch {
	case name != "":
		s, err = m.loader.OpenSource(ctx, name)
		if err != nil {
			return err
		}
		m.base.Origin.Tokenizer = s.PinnedName()
	case m.random:
		s = m.loader.openBuiltIn(tinyName)
	case !hasOwn && !s.MayHave(tokenizerName):
		config, _ := s.ReadFile(weights.ConfigName) // a folder without one has no default either
		name = family.DefaultTokenizer(config)
		if name != "" {
			s, err = m.loader.OpenSource(ctx, name)
		}
		if err != nil {
			return fmt.Errorf("%s has no tokenizer; name one with --tokenizer, since %s did not open: %w", m.source.Label, name, err)
		}
	}
	m.tokenizerSource, m.files = s, append(m.files, s)
	return nil
}

// adapterTokenizer returns the tokenizer of an adapter that m loads.
func (m *Model) adapterTokenizer(ctx context.Context, name string, adapter *lora.Saved) (*tokenizer.Tokenizer, error) {
	o := m.loader
	if name == o.ForAdapter {
		return m.base.Tokenizer, nil
	}
	// A run that was given this template may have derived the adapter's own from it.
	if o.ChatTemplate == adapter.Origin.ChatTemplate {
		o.ChatTemplate = ""
	}
	return m.readTokenizer(ctx, adapter, o.ChatTemplate)
}

// readTokenizer returns m's tokenizer under an adapter, which may be the zero value.
// A template that is not "" replaces all others.
func (m *Model) readTokenizer(ctx context.Context, adapter *lora.Saved, template string) (*tokenizer.Tokenizer, error) {
	o := m.loader
	// If the option names the tokenizer of the adapter's run, the folder has it too, with any added tokens.
	useFolder := adapter.Checkpoint != nil && (o.Tokenizer == "" || m.base.Origin.Tokenizer == adapter.Origin.Tokenizer)
	tok, err := m.readVocabulary(ctx, adapter, useFolder)
	if err != nil {
		return nil, err
	}
	if m.base.Tokenizer == nil {
		m.base.OriginalTokenizer = tok
		tok, err = m.addTokens(tok)
		if err != nil {
			return nil, err
		}
	}
	if o.TemplateKwargs != "" {
		tok, err = tok.WithTemplateKwargs([]byte(o.TemplateKwargs))
		if err != nil {
			return nil, err
		}
	}
	if template == "" && useFolder {
		own, err := tok.WithTemplatesFrom(adapter.Source.FS)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", adapter.Source.Label, err)
		}
		if own != tok {
			return own, nil
		}
	}
	template = cmp.Or(template, adapter.Origin.ChatTemplate)
	if template == "" {
		return tok, nil
	}
	return tok.WithTemplate(template)
}

// readVocabulary returns the tokens of the adapter's folder or else of the model's,
// with the model's chat templates if it has any.
func (m *Model) readVocabulary(ctx context.Context, adapter *lora.Saved, useFolder bool) (*tokenizer.Tokenizer, error) {
	base := m.tokenizerSource.WithContext(ctx)
	if !useFolder || !adapterHas(adapter, tokenizerName) && !adapterHas(adapter, tokenizerConfigName) || m.hasTokensOf(adapter.Source) {
		if m.base.Tokenizer != nil {
			return m.base.Tokenizer, nil
		}
		tok, err := tokenizer.Load(base.FS)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", base.Label, err)
		}
		return tok, nil
	}
	tok, err := tokenizer.Load(tokenizerOverlay{adapter.Source, base})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", adapter.Source.Label, err)
	}
	return tok.WithTemplatesFrom(base.FS)
}

// hasTokensOf reports whether a folder holds exactly the tokens that m has loaded, so
// that many adapters of one model can share them.
func (m *Model) hasTokensOf(folder weights.Source) bool {
	if m.base.Tokenizer == nil {
		return false
	}
	files, err := m.base.Tokenizer.Files()
	same := func(name string) bool {
		text, err := folder.ReadFile(name)
		return err == nil && bytes.Equal(text, files[name])
	}
	return err == nil && same(tokenizerConfigName) && same(tokenizerName)
}

// addTokens applies Options.AddTokens.
func (m *Model) addTokens(tok *tokenizer.Tokenizer) (*tokenizer.Tokenizer, error) {
	o := m.loader
	if len(o.AddTokens) == 0 {
		return tok, nil
	}
	grown, err := tok.WithTokens(o.AddTokens...)
	if err != nil {
		return nil, fmt.Errorf("--add-tokens: %w", err)
	}
	if o.ForAdapter != "" && grown.Len() > tok.Len() {
		return nil, fmt.Errorf("--add-tokens needs a new adapter, since %s has no rows for these tokens; export it as merged, and train on that", o.ForAdapter)
	}
	return grown, nil
}

// A tokenizerOverlay is an adapter's folder, completed from its base's. A slow
// tokenizer is saved without tokenizer.json, and lists its added tokens beside it.
type tokenizerOverlay struct{ adapter, base weights.Source }

func (o tokenizerOverlay) folderOf(name string) fs.FS {
	decisive := tokenizerConfigName // the files that list tokens belong together
	if name == tokenizerName {
		decisive = name
	}
	if o.adapter.MayHave(decisive) {
		return o.adapter.FS
	}
	return o.base.FS
}

func (o tokenizerOverlay) Open(name string) (fs.File, error) { return o.folderOf(name).Open(name) }

// Stat does not open the file, which for a named pipe would block.
func (o tokenizerOverlay) Stat(name string) (fs.FileInfo, error) {
	return fs.Stat(o.folderOf(name), name)
}
