package chat

import (
	"strings"

	"github.com/heddle-ml/heddle/models/internal/vocab"
)

// mends lists the ways in which a template writes a chat that ends with an answer otherwise
// than the model meets it while it generates that answer.
type mends struct {
	// afterAnswer and afterCalls are set if turns have no closing, as in GLM. The model stops
	// by writing the token that opens the next turn, and the last answer lacks that.
	afterAnswer, afterCalls string
	// history is set if the final answer to a question makes the template drop the reasoning
	// before that question's tool calls, as gpt-oss's does. The answer's prompt still has it.
	history bool
	// openThought is set if the last answer follows a <think> that nothing closes unless the answer
	// has reasoning, as in Nemotron Nano 2. The model would learn to answer inside its thoughts.
	openThought bool
}

// mend returns text, which is c as the template writes it without a prompt, as the model would meet it.
func (t *Template) mend(c Conversation, text string) string {
	n := len(c.Messages)
	if n == 0 || c.Messages[n-1].Get("role") != "assistant" {
		return text
	}
	if t.mends.openThought {
		text = t.closeThought(c, text)
	}
	if c.Messages[n-1].Get("tool_calls") != nil {
		return text + t.mends.afterCalls
	}
	if t.mends.history && n > 1 && c.Messages[n-2].Get("role") == "tool" {
		text = t.afterOwnPrompt(c, text)
	}
	return text + t.mends.afterAnswer
}

// afterOwnPrompt replaces all that comes before the last answer in text by that answer's prompt.
func (t *Template) afterOwnPrompt(c Conversation, text string) string {
	const anchor = "9052anchor"
	last := len(c.Messages) - 1
	anchored := c.with(last-1, c.Messages[last-1].With("content", anchor))
	afterAnchor := func(c Conversation, prompt bool) string {
		out, _ := t.run(c, prompt) // a failure gives no text
		_, after, _ := strings.Cut(out.Text, anchor)
		return after
	}
	opening := afterAnchor(anchored.first(last), true)
	answer, follows := strings.CutPrefix(afterAnchor(anchored, false), opening)
	prompt, err := t.run(c.first(last), true)
	if err != nil || opening == "" || !follows {
		return text
	}
	return prompt.Text + answer
}

// closeThought closes the reasoning that the last answer's prompt opens in text, if nothing else does.
func (t *Template) closeThought(c Conversation, text string) string {
	prompt, _ := t.run(c.first(len(c.Messages)-1), true) // a failure gives no text
	answer, follows := strings.CutPrefix(text, prompt.Text)
	opens := reasoningFormat{prefill: tagsBefore(prompt.Text)}.opening() != ""
	if !follows || !opens || strings.Contains(answer, thinkClose) {
		return text
	}
	return prompt.Text + thinkClose + "\n\n" + answer
}

// probeOpenThought sets openThought.
func (t *Template) probeOpenThought() {
	c := t.probe(probeAnswer())
	text := t.rendered(c)
	t.mends.openThought = t.closeThought(c, text) != text
}

// probeOpenTurns sets afterAnswer if the template ends no turn. It comes after probeTurns.
func (t *Template) probeOpenTurns() {
	if between, extends := strings.CutPrefix(t.Between, t.Closing); extends && !t.hasSpecialToken(t.Closing) {
		t.mends.afterAnswer = t.throughSpecialToken(between)
		t.Closing += t.mends.afterAnswer
	}
}

// probeOpenCalls sets afterCalls if the template ends no turn. It needs the form of a call.
func (t *Template) probeOpenCalls() {
	if t.mends.afterAnswer == "" {
		return
	}
	c := t.callProbe(t.tools.noContent, t.probeArguments(), 1)
	alone := t.rendered(c)
	c.Messages = append(c.Messages, probeResult("7"))
	if rest, extends := strings.CutPrefix(t.rendered(c), alone); extends {
		t.mends.afterCalls = t.throughSpecialToken(rest)
	}
}

// throughSpecialToken returns the special token that text starts with, with any white space before it, or "".
func (t *Template) throughSpecialToken(text string) (prefix string) {
	rest := strings.TrimLeft(text, " \n")
	for id, kind := range t.env.Vocabulary.Kinds {
		if token := t.env.Vocabulary.Tokens[id]; kind == vocab.Control && strings.HasPrefix(rest, token) {
			prefix = max(prefix, text[:len(text)-len(rest)+len(token)])
		}
	}
	return prefix
}

// probeHistory sets history. It comes after probeTools.
func (t *Template) probeHistory() {
	c := t.callProbe(t.tools.noContent, t.probeArguments(), 1)
	last := len(c.Messages) - 1
	c = c.with(last, t.findSlot(c, "").put(c.Messages[last], reasoning{text: probeThought}, ""))
	c.Messages = append(c.Messages, probeResult("7"))
	prompt, _ := t.Render(c, true) // a failure gives no text
	c.Messages = append(c.Messages, probeAnswer())
	t.mends.history = strings.Contains(prompt.Text, probeThought) && !strings.Contains(t.rendered(c), probeThought)
}
