package ollama

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// TemplateKey is the key that a GGUF gains for the template in its manifest.
const TemplateKey = "ollama.template"

// These stand for the content of a system message, a question, its answer and another question.
const system, question, answer, followUp = "\ue000", "\ue001", "\ue002", "\ue003"

// Jinja translates a chat template in Go's syntax, for a GGUF that has none in Jinja. It
// learns the words around each message from sample chats, so the result takes a system
// message and alternating turns, but no tools. special returns the length of the special
// token that a text starts with, or 0, and whether that token stops generation.
func Jinja(source string, special func(text string) (length int, stops bool)) (string, error) {
	plain, err1 := render(source, "")
	instructed, err2 := render(source, system)
	if err := errors.Join(err1, err2); err != nil {
		return "", err
	}
	words, withSystem := around(plain, question, answer, followUp), around(instructed, system, question, answer, followUp)
	if words == nil {
		return "", errors.New("it does not write each message once and in order")
	}
	start, afterQuestion, between, prompt := words[0], words[1], words[2], words[3]
	systemBranch := `{{ raise_exception("this chat template takes no system message") }}`
	if withSystem != nil && slices.Equal(withSystem[2:], words[1:]) {
		systemBranch = fmt.Sprintf("{{ %q + m.content + %q }}", withSystem[0], withSystem[1])
	}
	// An answer ends with the first special token after it, if that ends a question or generation too.
	end, closing := 0, "{% if loop.last %}{{ eos_token }}{% endif %}"
	const nearby = 256 // bytes; each takes a search of the vocabulary
	for i := range between[:min(len(between), nearby)] {
		length, stops := special(between[i:])
		if length > 0 && (stops || strings.Contains(afterQuestion, between[i:i+length])) {
			end, closing = i+length, "{{ "+strconv.Quote(between[:i+length])+" }}"
		}
		if length > 0 {
			break
		}
	}
	return fmt.Sprintf(`{%% for m in messages %%}{%% if m.role == "system" and loop.first %%}%s`+
		`{%% elif m.role == "user" and loop.first %%}{{ %q + m.content }}`+
		`{%% elif m.role == "user" and messages[loop.index0 - 1].role == "system" %%}{{ m.content }}`+
		`{%% elif m.role == "user" and messages[loop.index0 - 1].role == "assistant" %%}{{ %q + m.content }}`+
		`{%% elif m.role == "assistant" and not loop.first and messages[loop.index0 - 1].role == "user" %%}{{ %q + m.content }}%s`+
		`{%% else %%}{{ raise_exception("this chat template takes only a system message and alternating turns") }}{%% endif %%}{%% endfor %%}`+
		`{%% if add_generation_prompt %%}{{ %q }}{%% endif %%}`, systemBranch, start, between[end:], afterQuestion, closing, prompt), nil
}

// around returns the text before, between and after some markers, or nil unless each is there once and in order.
func around(text string, markers ...string) (words []string) {
	for _, marker := range markers {
		before, after, found := strings.Cut(text, marker)
		if !found || strings.Contains(after, marker) {
			return nil
		}
		words, text = append(words, before), after
	}
	return append(words, text)
}

// render writes the sample chat as Ollama does. A template that does not read .Messages is run once for each question.
func render(source, instructions string) (string, error) {
	whole := strings.Contains(source, ".Messages")
	if !whole && !strings.Contains(source, ".Response") {
		source += "{{ .Response }}"
	}
	type message struct {
		Role, Content, Thinking string
		ToolCalls, Images       []any
	}
	messages := []message{{Role: "user", Content: question}, {Role: "assistant", Content: answer}, {Role: "user", Content: followUp}}
	if instructions != "" {
		messages = slices.Insert(messages, 0, message{Role: "system", Content: instructions})
	}
	const cut = "\ue004"
	runs := []map[string]any{{"System": instructions, "Prompt": question, "Response": answer}, {"System": "", "Prompt": followUp, "Response": cut}}
	if whole {
		runs = []map[string]any{{"System": instructions, "Messages": messages, "Response": "", "ThinkLevel": ""}}
	}
	text, err := execute(source, runs)
	text, _, _ = strings.Cut(text, cut)
	return text, err
}
