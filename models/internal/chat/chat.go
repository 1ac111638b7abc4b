// Package chat reads messages, renders them with a chat template, and finds the
// assistant's answers in the result.
//
// A [Reader] turns messages of any format into a [Chat]. A [Template] fits that to
// what its source expects, which gives a [Conversation], and renders it as a prompt
// or as rows to train on.
//
// A template is a program, so nothing here guesses from its source. To learn how it
// behaves, the package renders probes: conversations with a marker in them, whose
// place in the output shows what the template did with that part.
package chat

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/heddle-ml/heddle/models/internal/jinja"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// marker starts and ends with characters that no text is expected to hold, and
// that no template trims. It sorts after any real key.
const marker = "\U0010FFFD" + markerName + "\U0010FFFD"

// markerName is the part of marker that survives any escaping.
const markerName = "7081heddle1807"

// Conversation is what a template is given.
type Conversation struct {
	Messages []*pyjson.Object
	Tools    any            // a list, or nil
	Vars     *pyjson.Object // more variables, or nil

	hidesClose bool // some message has hiddenClose in it
}

// with returns c with another message at i.
func (c Conversation) with(i int, message *pyjson.Object) Conversation {
	c.Messages = slices.Clone(c.Messages)
	c.Messages[i] = message
	return c
}

// first returns c with only its first n messages.
func (c Conversation) first(n int) Conversation {
	c.Messages = c.Messages[:n]
	return c
}

// Template is a chat template bound to a tokenizer's named tokens. It is safe for concurrent use.
type Template struct {
	// Closing is what follows the content of a conversation's last answer. Between
	// is what separates the content of an earlier answer from the next question.
	Closing, Between string

	program  *jinja.Template
	env      Env
	preamble Conversation // the tools or the system message without which the template fails
	tools    toolFormat
	mends    mends

	mu      sync.Mutex
	formats map[string]reasoningFormat // by the JSON of a chat's variables
}

// New compiles source.
func New(source string, env Env) (*Template, error) {
	program, err := jinja.Parse(source)
	if err != nil {
		return nil, err
	}
	t := &Template{program: program, env: env, formats: map[string]reasoningFormat{}}
	if err := t.probeTurns(); err != nil {
		return nil, err
	}
	t.probeOpenTurns()
	t.probeTools()
	t.probeHistory()
	t.probeOpenThought()
	return t, nil
}

// Render returns the text of c. With prompt, it ends by opening the assistant's turn.
// Without, a last answer is as the model would write it; see [mends].
func (t *Template) Render(c Conversation, prompt bool) (jinja.Output, error) {
	out, err := t.run(c, prompt)
	if err != nil || prompt {
		return out, err
	}
	if text := t.mend(c, out.Text); text != out.Text {
		out = jinja.Output{Text: text} // the template's generation blocks no longer fit
	}
	return out, nil
}

// run returns what the template itself makes of c.
func (t *Template) run(c Conversation, prompt bool) (jinja.Output, error) {
	vars := pyjson.NewObject("tools", c.Tools, "documents", nil)
	for name, id := range t.env.Named {
		vars.Set(name, t.env.Vocabulary.Tokens[id])
	}
	for _, kwargs := range []*pyjson.Object{t.env.Kwargs, c.Vars} {
		for name, v := range cmp.Or(kwargs, new(pyjson.Object)).All() {
			vars.Set(name, v)
		}
	}
	messages := make([]any, len(c.Messages))
	for i, message := range c.Messages {
		messages[i] = message
	}
	vars.Set("messages", messages)
	vars.Set("add_generation_prompt", prompt)
	out, err := t.program.Render(vars, t.env.Now)
	if c.hidesClose {
		out.Text = strings.ReplaceAll(out.Text, hiddenClose, thinkClose)
	}
	return out, err
}

// afterMarker returns what follows the last marker in text.
func afterMarker(text string) (string, bool) {
	i := strings.LastIndex(text, markerName)
	if i < 0 {
		return "", false
	}
	rest := strings.TrimPrefix(text[i+len(markerName):], "\U0010FFFD")
	return strings.TrimPrefix(rest, `\udbff\udffd`), true
}
