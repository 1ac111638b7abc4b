package export

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A servedChat is what makes llama.cpp and Ollama give a chat the ids that it has in training.
type servedChat struct {
	// llama.cpp adds these to every prompt. Training adds nothing to what a template writes.
	addBOS, addEOS, addSpace bool
	// turnedOff has the GGUF keys of those that plain text needs and chats do not.
	turnedOff []string
	// bos is what llama.cpp adds, and lead the space that the templates write in its place.
	bos, lead string

	hasChats     bool              // the tokenizer has a template that renders them
	templates    map[string]string // in Jinja, by name
	goTemplate   string            // for Ollama, or ""
	untranslated string            // what goTemplate cannot write, or ""
}

// thinkingDefault matches the line with which [tokenizer.Tokenizer.Files] records that
// variable. llama.cpp always defines it, so there the trained value must be set outright.
var thinkingDefault = regexp.MustCompile(`\{% if enable_thinking is not defined %\}(\{% set enable_thinking = \w+ %\})\{% endif %\}`)

// templates returns the chat templates by name, as a folder would hold them, with
// the variables that they were trained with.
func (e *exporter) templates() (map[string]string, error) {
	files, err := e.tokenizer.Files()
	if err != nil {
		return nil, err
	}
	templates := e.tokenizer.Templates()
	for name := range templates {
		templates[name] = thinkingDefault.ReplaceAllString(string(files[chat.File(name)]), "$1")
	}
	return templates, nil
}

func (e *exporter) servedChat() (*servedChat, error) {
	templates, err := e.templates()
	if err != nil {
		return nil, err
	}
	t, v := e.tokenizer, vocab.Of(e.tokenizer)
	s := &servedChat{addBOS: len(v.Prefix) > 0, addEOS: len(v.Suffix) > 0, addSpace: v.SpacePrefix, templates: templates}
	text, err := t.Render(sample{script: "uau"}.chat())
	if err != nil {
		text, err = t.Render(sample{script: "u"}.chat())
	}
	if err != nil { // no chats, so plain text decides
		return s, nil //nolint:nilerr // a model need not have a template
	}
	s.bos, s.addEOS, s.hasChats = t.Decode(v.Prefix), false, true
	if s.addBOS && !strings.HasPrefix(text, s.bos) {
		s.addBOS, s.bos = false, ""
		s.turnedOff = append(s.turnedOff, "add_bos_token")
	}
	// GGUF has one key for a space at the start and after every special token.
	if added := s.addSpace && addsSpaces(t, text); s.addSpace && (!added || !spacesEveryPart(t)) {
		s.addSpace = false
		if added {
			s.lead = " "
		}
		s.turnedOff = append(s.turnedOff, "add_space_prefix")
	}
	if s.lead != "" {
		for name, source := range s.templates {
			s.templates[name] = "{{ ' ' }}" + source
		}
	}
	return s, nil
}

// overrideOption returns the option that sets the keys in s.turnedOff when llama.cpp loads a GGUF.
func (s *servedChat) overrideOption(value bool) string {
	var overrides []string
	for _, key := range s.turnedOff {
		overrides = append(overrides, fmt.Sprintf("%s%s=bool:%t", tokenizerKeys, key, value))
	}
	return "--override-kv " + strings.Join(overrides, ",")
}

// modelChat returns the servedChat of a whole model, which Ollama may run too.
func (e *exporter) modelChat() (*servedChat, error) {
	s, err := e.servedChat()
	if err != nil || !s.hasChats {
		return s, err
	}
	if s.turnedOff != nil {
		e.notice("the GGUF turns off %s, so that chats get the ids that were trained; for prompts without the chat template, run llama.cpp with %s",
			strings.Join(s.turnedOff, " and "), s.overrideOption(true))
	}
	s.translate(e.tokenizer)
	return s, nil
}

// addsSpaces reports whether the tokens of text hold more spaces than text does.
func addsSpaces(t *tokenizer.Tokenizer, text string) bool {
	tokens, _ := t.Tokenize(text) // a failure leaves none
	spaces := 0
	for _, token := range tokens {
		spaces += strings.Count(vocab.Of(t).Tokens[token.ID], "▁")
	}
	return spaces > strings.Count(text, " ")+strings.Count(text, "▁")
}

// spacesEveryPart reports whether text after a special token is cut as it is at the start.
func spacesEveryPart(t *tokenizer.Tokenizer) bool {
	v := vocab.Of(t)
	special := slices.Index(v.Kinds, vocab.Control)
	return special < 0 || addsSpaces(t, v.Tokens[special]+"a")
}

// unlikeOllamas is a comment for a Jinja template. Given a Modelfile without a
// template, Ollama uses one of its own that is within 100 edits of the GGUF's.
const unlikeOllamas = "{# This model was tuned on the exact wording below. This comment is long enough to keep Ollama " +
	"from taking the template for one of its own that looks much the same, and from asking the model in that other wording. #}{{ '' }}"

// translate sets the template for Ollama, which opens with s.lead and leaves out s.bos.
// Where it cannot, it arranges for Ollama to use the Jinja template.
func (s *servedChat) translate(t *tokenizer.Tokenizer) {
	w, err := learnWording(t, s.bos, true)
	if err != nil {
		if text, _ := t.Render(sample{script: "uct", tools: true}.chat()); strings.Contains(text, marker("callee")) {
			s.untranslated = fmt.Sprintf("tool calls with this chat template (%v)", err)
			s.templates[chat.Default] = singleTemplate(s.templates) // Ollama looks for tools in the default alone
		}
		w, err = learnWording(t, s.bos, false)
	}
	if err != nil {
		s.untranslated = fmt.Sprintf("this chat template (%v)", err)
		s.templates[chat.Default] = unlikeOllamas + s.templates[chat.Default]
		return
	}
	s.goTemplate = literals(s.lead) + w.goTemplate()
}

// singleTemplate returns one template that chooses between the default and that for tools.
func singleTemplate(templates map[string]string) string {
	if templates[chat.ToolUse] == "" {
		return templates[chat.Default]
	}
	// Jinja drops the newline that ends a template, and the first one after a block.
	inner := func(name string) string { return "\n" + strings.TrimSuffix(templates[name], "\n") + "{{ '' }}" }
	return "{% if tools %}" + inner(chat.ToolUse) + "{% else %}" + inner(chat.Default) + "{% endif %}"
}

func (s *servedChat) describe(f *gguf.File) {
	f.Set(tokenizerKeys+"add_space_prefix", s.addSpace)
	f.Set(tokenizerKeys+"add_bos_token", s.addBOS)
	f.Set(tokenizerKeys+"add_eos_token", s.addEOS)
	var others []string
	for _, name := range slices.Sorted(maps.Keys(s.templates)) {
		key := vocab.GGUFTemplateKey
		if name != chat.Default {
			key, others = key+"."+name, append(others, name)
		}
		f.Set(key, s.templates[name])
	}
	if len(others) > 0 {
		f.Set(vocab.GGUFTemplateNamesKey, others)
	}
}
