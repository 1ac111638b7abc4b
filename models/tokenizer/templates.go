package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// Template returns the source of the default chat template, or "" if there is none.
func (t *Tokenizer) Template() string { return t.templates.Sources[chat.Default] }

// Templates returns the sources of all chat templates by name. As in transformers,
// "tool_use" renders the chats that offer tools, and "default" renders the others.
func (t *Tokenizer) Templates() map[string]string { return maps.Clone(t.templates.Sources) }

// WithTemplate returns a tokenizer with one chat template in place of all of t's:
// Jinja source, or one of the names chatml, llama3, mistral, gemma and phi3. It
// fails if [Tokenizer.EndOfTurn] would.
func (t *Tokenizer) WithTemplate(template string) (*Tokenizer, error) {
	if source, ok := chat.Builtin(template); ok {
		template = source
	} else if !strings.Contains(template, "{") {
		return nil, fmt.Errorf("the chat template %.40q is neither Jinja nor one of %s", template, strings.Join(chat.Names, ", "))
	}
	t = t.withTemplates(map[string]string{chat.Default: string(pyjson.Unmark([]byte(template)))})
	if _, err := t.EndOfTurn(); err != nil {
		return nil, err
	}
	return t, nil
}

// TemplateKwargs returns what [Tokenizer.WithTemplateKwargs] was given, or nil.
func (t *Tokenizer) TemplateKwargs() json.RawMessage { return slices.Clone(t.kwargs) }

// WithTemplateKwargs returns a tokenizer that gives its chat templates the
// variables in a JSON object, such as {"enable_thinking": false}, in place of any
// that t gives them. A row's own chat_template_kwargs take precedence.
func (t *Tokenizer) WithTemplateKwargs(kwargs json.RawMessage) (*Tokenizer, error) {
	if _, err := chat.ParseKwargs(kwargs); err != nil {
		return nil, fmt.Errorf("template kwargs: %w", err)
	}
	changed := *t
	changed.kwargs = slices.Clone(kwargs)
	return changed.withTemplates(t.templates.Sources), nil
}

// Date returns what [Tokenizer.WithDate] was given, or the zero time.
func (t *Tokenizer) Date() time.Time { return t.date }

// WithDate returns a tokenizer whose chat templates take date for the current
// time, so that one that writes today's date gives the same tokens on any day.
// The zero time restores the clock.
func (t *Tokenizer) WithDate(date time.Time) *Tokenizer {
	changed := *t
	changed.date = date
	return changed.withTemplates(t.templates.Sources)
}

// WritesDate reports whether one of t's chat templates reads the clock, so that its
// text depends on [Tokenizer.WithDate].
func (t *Tokenizer) WritesDate() bool {
	for _, source := range t.templates.Sources {
		if strings.Contains(source, "strftime_now") {
			return true
		}
	}
	return false
}

// withTemplates returns a tokenizer with other templates, given by name.
func (t *Tokenizer) withTemplates(sources map[string]string) *Tokenizer {
	kwargs, _ := chat.ParseKwargs(t.kwargs) // WithTemplateKwargs has checked them
	changed := *t
	changed.templates = chat.NewSet(sources, chat.Env{Vocabulary: &t.vocab, Named: t.named, Kwargs: kwargs, Now: t.date})
	return &changed
}

// withTemplatesOf returns a tokenizer with the chat templates of a folder, whose
// tokenizer_config.json is config. As in transformers, template files replace the
// config's templates. Its default is still used if no file gives one.
func (c *codec) withTemplatesOf(fsys fs.FS, config configFile) (*Tokenizer, error) {
	sources, err := readTemplates(fsys)
	if err != nil {
		return nil, err
	}
	inConfig := configTemplates(config)
	if len(sources) == 0 {
		sources = inConfig
	} else if _, ok := sources[chat.Default]; !ok {
		sources[chat.Default] = inConfig[chat.Default]
	}
	maps.DeleteFunc(sources, func(_, source string) bool { return source == "" })
	return (&Tokenizer{codec: c}).withTemplates(sources), nil
}

// readTemplates reads chat_template.jinja and additional_chat_templates/*.jinja.
func readTemplates(fsys fs.FS) (map[string]string, error) {
	// The file for tools is asked for by name, because not every file system can list a folder.
	files := map[string]string{chat.Default: chat.File(chat.Default), chat.ToolUse: chat.File(chat.ToolUse)}
	listed, _ := fs.Glob(fsys, chat.File("*")) // only a malformed pattern fails
	for _, file := range listed {
		files[strings.TrimSuffix(path.Base(file), ".jinja")] = file
	}
	sources := map[string]string{}
	for name, file := range files {
		data, err := readFile(fsys, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		sources[name] = string(pyjson.Unmark(data))
	}
	return sources, nil
}

// configTemplates reads the config's chat_template: one source, a list of names
// and sources, or an object of sources by name.
func configTemplates(config configFile) map[string]string {
	sources := map[string]string{}
	add := func(name, source any) {
		// Exports write each template to a file of its name, so the name must not be a path.
		if name, _ := name.(string); name != "" && !strings.ContainsAny(name, `/\:`) {
			sources[name], _ = source.(string)
		}
	}
	switch given := config.get("chat_template").(type) {
	case string:
		add(chat.Default, given)
	case *pyjson.Object:
		for name, source := range given.All() {
			add(name, source)
		}
	case []any:
		for _, item := range given {
			if named, ok := item.(*pyjson.Object); ok {
				add(named.Get("name"), named.Get("template"))
			}
		}
	}
	return sources
}
