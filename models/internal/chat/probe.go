package chat

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/vocab"
)

// The probes are made of this question and this tool.
const question, toolName = "Hello", "probe7081"

func probeTool() *pyjson.Object {
	x := pyjson.NewObject("type", "string", "description", "A value.")
	return pyjson.NewObject("name", toolName, "description", "A tool.",
		"parameters", pyjson.NewObject("type", "object", "properties", pyjson.NewObject("x", x), "required", []any{"x"}))
}

func probeAnswer() *pyjson.Object { return pyjson.NewObject("role", "assistant", "content", "Fine") }

// probe returns a conversation in which the given messages follow a question.
func (t *Template) probe(messages ...*pyjson.Object) Conversation {
	c := t.preamble
	c.Messages = slices.Concat(c.Messages, []*pyjson.Object{pyjson.NewObject("role", "user", "content", question)}, messages)
	return c
}

// probeTurns finds what a conversation needs for the template to render it, and how turns end.
func (t *Template) probeTurns() error {
	answer := pyjson.NewObject("role", "assistant", "content", marker)
	tools, system := WrapFunctions([]any{probeTool()}), []*pyjson.Object{pyjson.NewObject("role", "system", "content", "Be brief.")}
	preambles := []Conversation{{}, {Tools: tools}, {Tools: []any{probeTool()}}, {Messages: system}, {Messages: system, Tools: tools}}
	var firstErr error
	for _, preamble := range preambles {
		t.preamble = preamble
		out, err := t.Render(t.probe(answer), false)
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		var found bool
		t.Closing, found = afterMarker(out.Text)
		if !found {
			return errors.New("the template does not write the assistant's messages")
		}
		t.Between = t.Closing
		// Some templates take one exchange only.
		if out, err := t.Render(t.probe(answer, pyjson.NewObject("role", "user", "content", question)), false); err == nil {
			after, _ := afterMarker(out.Text)
			t.Between, _, _ = strings.Cut(after, question)
		}
		return nil
	}
	return firstErr
}

// toolFormat is what a template wants of tools, calls and results.
type toolFormat struct {
	// offered is the tools of a probe with a call. It is nil unless the template writes calls only when it has tools.
	offered any
	// noContent is the content of a message that has only calls. It is "" unless
	// the template wants None, which most would print.
	noContent any
	// objectArguments says that the template would quote JSON text a second time, or fail on it.
	// textArguments says that it would print an object as Python does, or fail on it.
	objectArguments, textArguments bool
	// These say that the template writes a tool's result of that type.
	objectResults, listResults bool
	wrapped                    bool // a tool's schema must be under "function"
	contentWithCalls           bool // the last turn's content is written beside its calls
	contentAfterResults        bool // an earlier turn's is written after the results of its calls, as in Gemma 4
	needsIDs                   bool // the template fails, or misnames results, unless each is linked to its call
	// missingClosing is what the template fails to write at the end of a calling turn.
	// DeepSeek-R1's, for one, ends the turn only if it has several calls.
	missingClosing string
}

const probeJSON = `{"x": "` + markerName + `"}`

func probeObject() *pyjson.Object { return pyjson.NewObject("x", markerName) }

func probeResult(content any) *pyjson.Object {
	return pyjson.NewObject("role", "tool", "name", toolName, "tool_call_id", "call12345", "content", content)
}

// probeArguments returns arguments that hold markerName, in a form that the template takes.
func (t *Template) probeArguments() any {
	if t.tools.textArguments {
		return probeJSON
	}
	return probeObject()
}

// callProbe returns a conversation that ends with a turn of n calls.
func (t *Template) callProbe(content, arguments any, n int) Conversation {
	call := pyjson.NewObject("id", "call12345", "type", "function", "function", pyjson.NewObject("name", toolName, "arguments", arguments))
	c := t.probe(pyjson.NewObject("role", "assistant", "content", content, "tool_calls", slices.Repeat([]any{call}, n)))
	if c.Tools == nil {
		c.Tools = t.tools.offered
	}
	return c
}

// rendered returns the text of c, or "" if the template fails on it.
func (t *Template) rendered(c Conversation) string {
	out, _ := t.Render(c, false)
	return out.Text
}

// writesJSON reports whether the template writes the probe's object in c, and not as Python prints it.
func (t *Template) writesJSON(c Conversation) bool {
	text := t.rendered(c)
	return strings.Contains(text, markerName) && !strings.Contains(text, "{'x': ")
}

// probeTools fills t.tools.
func (t *Template) probeTools() {
	f := &t.tools
	answered := t.probe(probeAnswer())
	names := func(tools []any) bool {
		answered.Tools = tools
		return strings.Contains(t.rendered(answered), toolName)
	}
	wrapped := WrapFunctions([]any{probeTool()})
	f.wrapped = names(wrapped) && !names([]any{probeTool()})

	if !t.probeNoContent(wrapped) {
		f.offered, f.noContent = nil, ""
		return
	}
	object, text := t.callProbe(f.noContent, probeObject(), 1), t.callProbe(f.noContent, probeJSON, 1)
	takesText := strings.Contains(t.rendered(text), probeJSON)
	f.objectArguments = strings.Contains(t.rendered(object), markerName) && !takesText
	f.textArguments = takesText && !t.writesJSON(object)

	t.probeOpenCalls()

	c := t.callProbe(f.noContent, t.probeArguments(), 1)
	last := len(c.Messages) - 1
	call := c.Messages[last].Get("tool_calls").([]any)[0].(*pyjson.Object)
	linked, unlinked := c.with(last, c.Messages[last]), c.with(last, c.Messages[last].With("tool_calls", []any{call.With("id", nil).WithoutNulls()}))
	linked.Messages = append(linked.Messages, probeResult("7"))
	unlinked.Messages = append(unlinked.Messages, pyjson.NewObject("role", "tool", "content", "7"))
	f.needsIDs = t.rendered(linked) != "" && t.rendered(unlinked) == "" || t.namesResultsByID()

	const content, result = "9052content", "9052result"
	spoken := c.with(last, c.Messages[last].With("content", content))
	f.contentWithCalls = strings.Contains(t.rendered(spoken), content)
	spoken.Messages = append(spoken.Messages, probeResult(result))
	_, afterResult, _ := strings.Cut(t.rendered(spoken), result)
	f.contentAfterResults = strings.Contains(afterResult, content)

	var noArguments any = new(pyjson.Object) // so that only the result holds the marker
	if f.textArguments {
		noArguments = "{}"
	}
	writesResult := func(result any) bool {
		c := t.callProbe(f.noContent, noArguments, 1)
		c.Messages = append(c.Messages, probeResult(result))
		return t.writesJSON(c)
	}
	f.objectResults, f.listResults = writesResult(probeObject()), writesResult([]any{probeObject()})

	f.missingClosing = t.probeMissingClosing()
}

// namesResultsByID reports whether the template writes with a result the name of the call that has its id, as Gemma 4's does.
func (t *Template) namesResultsByID() bool {
	c := t.callProbe(t.tools.noContent, t.probeArguments(), 1)
	mentions := func(id string) int {
		answered := c
		answered.Messages = append(slices.Clip(c.Messages), pyjson.NewObject("role", "tool", "tool_call_id", id, "content", "7"))
		return strings.Count(t.rendered(answered), toolName)
	}
	other := mentions("call54321")
	return other > 0 && mentions("call12345") > other
}

// probeMissingClosing returns what the template fails to write at the end of a turn with one call.
func (t *Template) probeMissingClosing() string {
	one, _ := afterMarker(t.rendered(t.callProbe(t.tools.noContent, t.probeArguments(), 1)))
	two, _ := afterMarker(t.rendered(t.callProbe(t.tools.noContent, t.probeArguments(), 2)))
	closing := strings.TrimSpace(t.Closing)
	if more, extends := strings.CutPrefix(two, one); extends && !strings.Contains(one, closing) && strings.Contains(more, closing) {
		return more
	}
	if !t.hasSpecialToken(one) {
		return t.Closing
	}
	return ""
}

// probeNoContent sets the tools and the content with which the template writes a call, and reports whether it does.
func (t *Template) probeNoContent(tools []any) bool {
	for _, offered := range []any{nil, tools} {
		for _, content := range []any{"", nil} {
			t.tools.offered, t.tools.noContent = offered, content
			for _, arguments := range []any{probeObject(), probeJSON} {
				if strings.Contains(t.rendered(t.callProbe(content, arguments, 1)), markerName) {
					return true
				}
			}
		}
	}
	return false
}

func (t *Template) hasSpecialToken(text string) bool {
	for id, kind := range t.env.Vocabulary.Kinds {
		if kind == vocab.Control && strings.Contains(text, t.env.Vocabulary.Tokens[id]) {
			return true
		}
	}
	return false
}
