package export

import (
	"errors"
	"fmt"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// This file finds out what a chat template writes, so that it can be written again in
// Ollama's language. It renders sample chats in which every text is a marker, and keeps
// what stands between the markers.

// A chatPart is a part of a chat that a template wraps in text of its own.
type chatPart string

const (
	startPart  chatPart = "start"
	userPart   chatPart = "user"
	answerPart chatPart = "answer"
	callPart   chatPart = "call"
	resultPart chatPart = "result" // of a tool
	endPart    chatPart = "end"
)

// A gap is a place between two parts, with all that the text there may depend on.
type gap struct {
	previous, next chatPart
	// These hold for the chat or for the message of next, in the order of gapConditions.
	holds [5]bool
}

// gapConditions are in Ollama's language: the chat offers tools, it has a system
// message, no user's message follows this one, no message at all does, and this one has an input.
var gapConditions = [5]string{"$.Tools", "$.System", "ge $i $lastUser", "$last", "$hasInput"}

// A wording is what a chat template writes. Its texts are pieces of a Go template.
type wording struct {
	tokenizer *tokenizer.Tokenizer
	bos       string // which Ollama adds itself

	gaps     map[gap]string
	contents map[chatPart]string // how each kind of part is written
	callTag  string              // what a model writes to start a call
	// dropsText is set if the text of a message with calls is not written.
	dropsText bool
	// inputSeparators are those at which a user's message is split into an instruction
	// and an input. The first that it holds counts.
	inputSeparators []string
}

// learnWording returns the wording of chats without tools or, if tools is set, of all
// chats. It fails if the template depends on more than a [gap] holds.
func learnWording(t *tokenizer.Tokenizer, bos string, tools bool) (*wording, error) {
	w := &wording{tokenizer: t, bos: bos, gaps: map[gap]string{}, contents: map[chatPart]string{}}
	required, scripts := "u", []string{"u", "uau", "uauau"}
	if tools {
		required, scripts = "uct", append(scripts, toolScripts("u")...)
		text, err := w.render(sample{script: "umt", tools: true})
		w.dropsText = err != nil || !strings.Contains(text, marker(string(answerPart)))
	}
	if _, err := w.render(sample{script: required, tools: tools}); err != nil {
		return nil, err
	}
	if token := w.decisiveToken(); token != "" {
		return nil, fmt.Errorf("it words a message that starts with %q otherwise", token)
	}
	w.learnContents(tools)
	if w.learnInputs() {
		scripts = append(scripts, "i", "iai", "uaiau")
	}
	for _, script := range append(scripts, "au") {
		for _, s := range []sample{{script, false, false}, {script, true, false}, {script, false, true}, {script, true, true}} {
			if s.tools && !tools || !s.tools && strings.Contains(script, "t") {
				continue
			}
			text, err := w.render(s)
			if err != nil {
				continue // the template refuses such chats, so no model is trained on them
			}
			// Few chats open with an answer, so that one's failure does not count.
			if err := w.learnGaps(s, text); err != nil && script != "au" {
				return nil, err
			}
		}
	}
	if tools {
		return w, w.learnCallTag()
	}
	return w, nil
}

func (w *wording) render(s sample) (string, error) { return w.tokenizer.Render(s.chat()) }

// learnContents finds out whether each kind of text is trimmed or quoted as JSON.
func (w *wording) learnContents(tools bool) {
	s := sample{script: "uau"}
	if tools {
		s = sample{script: "uauct", tools: true}
	}
	for _, part := range []chatPart{"system", userPart, answerPart, resultPart} {
		field, mark := ".Content", marker(string(part))
		s.system = part == "system"
		if s.system {
			field = "$.System"
		}
		chat, padded := s.chat(), "\t\""+mark+"\"\t"
		for i := range chat.Messages {
			chat.Messages[i].Content = strings.Replace(chat.Messages[i].Content, mark, padded, 1)
		}
		text, _ := w.tokenizer.Render(chat) // no text, no changes to it
		switch {
		case strings.Contains(text, `\"`+mark):
			w.contents[part] = compactJSON.action("(json " + field + ")")
		case strings.Contains(text, mark) && !strings.Contains(text, padded):
			w.contents[part] = `{{ template "trim" ` + field + " }}"
		case part == userPart && w.renderQuestion(mark+" ") == w.renderQuestion(mark):
			// As the template for pairs does, where the space belongs to the answer's first token.
			w.contents[part] = withoutLastSpace
		default:
			w.contents[part] = "{{ " + field + " }}"
		}
	}
}

func (w *wording) renderQuestion(content string) string {
	text, _ := w.tokenizer.Render(tokenizer.Chat{Messages: []tokenizer.Message{{Role: "user", Content: content}}, Prompt: true})
	return text
}

// decisiveToken returns an added token for which the template looks at the start of a question, or "".
func (w *wording) decisiveToken() string {
	v, user := vocab.Of(w.tokenizer), marker(string(userPart))
	plain := w.renderQuestion(user)
	for id, token := range v.Tokens {
		added := v.Kinds[id] == vocab.Control || v.Kinds[id] == vocab.UserDefined
		if added && strings.Contains(w.tokenizer.Template(), token) && w.renderQuestion(token+user) != strings.Replace(plain, user, token+user, 1) {
			return token
		}
	}
	return ""
}

// alpacaInput stands between the instruction and the input of Alpaca's prompt.
const alpacaInput = "\n\n### Input:\n"

// learnInputs reports whether the template words a question with an input otherwise,
// as that for Alpaca rows does.
func (w *wording) learnInputs() bool {
	user, input := marker(string(userPart)), marker("input")
	plain := w.renderQuestion(user)
	for _, separator := range []string{alpacaInput, "\n\n"} {
		text := w.renderQuestion(user + separator + input)
		_, after, _ := strings.Cut(text, user)
		joint, _, found := strings.Cut(after, input)
		if found && joint == alpacaInput && text != strings.Replace(plain, user, user+separator+input, 1) {
			w.inputSeparators = append(w.inputSeparators, separator)
		}
	}
	if w.inputSeparators != nil {
		w.contents[userPart] = "{{ $instruction }}{{ if $hasInput }}" + literals(alpacaInput) + "{{ $input }}{{ end }}"
	}
	return w.inputSeparators != nil
}

// written returns how the marker of a part stands in a rendered sample.
func (w *wording) written(part chatPart) string {
	if strings.Contains(w.contents[part], "(json ") {
		return `"` + marker(string(part)) + `"`
	}
	return marker(string(part))
}

// learnGaps adds the gaps of one rendered sample.
func (w *wording) learnGaps(s sample, text string) error {
	text = strings.ReplaceAll(strings.TrimPrefix(text, w.bos), alpacaInput+marker("input"), "")
	for _, g := range s.gaps(w.dropsText) {
		before, found := text, true
		switch g.next {
		case endPart:
		case callPart:
			before, text, found = w.cutCall(text)
		default:
			before, text, found = strings.Cut(text, w.written(g.next))
		}
		if !found && g.next == callPart {
			return errors.New("it does not write a call as a name and a JSON object")
		} else if !found {
			return errors.New("it leaves out messages")
		}
		piece, err := w.translate(before, g.next)
		if err != nil {
			return err
		}
		if known, ok := w.gaps[g]; ok && known != piece {
			return errors.New("its text between two messages depends on the rest of the chat")
		}
		w.gaps[g] = piece
	}
	return nil
}

// cutCall cuts text around its first call, which reaches from the name to the arguments
// or the other way round, and notes how that is written.
func (w *wording) cutCall(text string) (before, after string, found bool) {
	for _, style := range jsonStyles {
		arguments, name := style.format(sampleArguments), marker("callee")
		a, n := strings.Index(text, arguments), strings.Index(text, name)
		if a < 0 || n < 0 {
			continue
		}
		start, end := min(a, n), max(a+len(arguments), n+len(name))
		w.contents[callPart] = literals(strings.NewReplacer(
			arguments, embedded(style.action("(print .Function.Arguments)")), name, embedded("{{ .Function.Name }}"),
		).Replace(text[start:end]))
		return text[:start], text[end:], !markerPattern.MatchString(w.contents[callPart])
	}
	return "", "", false
}

// learnCallTag finds what a model writes before a call's JSON. Ollama looks for that.
func (w *wording) learnCallTag() error {
	answer, answerErr := w.render(sample{script: "uau", tools: true})
	call, callErr := w.render(sample{script: "uctau", tools: true})
	if err := errors.Join(answerErr, callErr); err != nil {
		return err
	}
	answer, _, _ = strings.Cut(answer, w.written(answerPart))
	call, _, _ = w.cutCall(call)
	shared := 0
	for shared < min(len(answer), len(call)) && answer[shared] == call[shared] {
		shared++
	}
	tag, _, _ := strings.Cut(call[shared:], "{")
	w.callTag = strings.TrimSpace(tag)
	// The tag must stand in the Modelfile as plain text.
	if strings.Contains(w.callTag, `"""`) || markerPattern.MatchString(w.callTag) {
		return errors.New("its calls do not start with a plain tag")
	}
	return nil
}

// translate turns the text of a gap into a piece of a Go template.
func (w *wording) translate(text string, next chatPart) (string, error) {
	text, err := translateTools(strings.ReplaceAll(text, "\x00", ""))
	if err != nil {
		return "", err
	}
	text = strings.ReplaceAll(text, w.written("system"), embedded(w.contents["system"]))
	if next == resultPart {
		text = strings.ReplaceAll(text, marker("source"), embedded("{{ .ToolName }}"))
	}
	if markerPattern.MatchString(text) {
		return "", errors.New("it writes messages or tools in a form that Ollama's templates cannot")
	}
	return literals(text), nil
}

// translateTools replaces the list of the two sample tools in text, if it has one, with a loop.
func translateTools(text string) (string, error) {
	var items, around [2]string
	for i, number := range []string{"1", "2"} {
		tool := sampleTool(number)
		var forms []string
		for _, form := range [][2]string{{tool.whole, "$tool"}, {tool.function, "$function"}, {tool.parameters, "$parameters"}} {
			for _, style := range jsonStyles {
				forms = append(forms, style.format(form[0]), embedded(style.action(form[1])))
			}
		}
		forms = append(forms, marker("name"+number), embedded("{{ .Function.Name }}"), marker("about"+number), embedded("{{ .Function.Description }}"))
		text = strings.NewReplacer(forms...).Replace(text)
		start, end := strings.Index(text, "\x00"), strings.LastIndex(text, "\x00")+1
		if start < 0 && i == 0 {
			return text, nil
		} else if start >= 0 {
			around[i], items[i], text = text[:start], text[start:end], text[end:]
		}
	}
	if items[0] != items[1] {
		return "", errors.New("it does not list all tools alike")
	}
	loop := "{{ range $n, $_ := $.Tools }}" + toolVariables + "{{ if $n }}" + literals(around[1]) + "{{ end }}" + literals(items[0]) + "{{ end }}"
	return around[0] + embedded(loop) + text, nil
}
