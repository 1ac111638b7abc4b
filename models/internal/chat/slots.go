package chat

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// A reasoningSlot is where a template takes reasoning: a key of the message, or one of these.
type reasoningSlot string

const (
	noSlot     reasoningSlot = ""
	inlineSlot reasoningSlot = "content" // in <think> tags before the content
	partSlot   reasoningSlot = "part"    // in a part of the type "thinking", as Mistral's templates do
)

// slots lists where templates take reasoning, best first.
var slots = []reasoningSlot{
	"reasoning_content", "thinking", "reasoning", "thought", "thoughts", "think", "reasoning_text", "thinking_content",
	"analysis", "cot", "chain_of_thought", "rationale", "scratchpad", partSlot, inlineSlot,
}

// put returns message with r in the slot.
func (s reasoningSlot) put(message *pyjson.Object, r reasoning, opening string) *pyjson.Object {
	content := text(message, "content")
	switch {
	case s == inlineSlot && r.block(opening) != "":
		return message.With("content", r.block(opening)+content)
	case s == noSlot || r.text == "":
		return message
	case s == partSlot:
		parts := []any{pyjson.NewObject("type", "thinking", "thinking", r.text)}
		if content != "" {
			parts = append(parts, pyjson.NewObject("type", "text", "text", content))
		}
		return message.With("content", parts)
	}
	return message.With(string(s), r.text)
}

// reasoningFormat is how a template treats reasoning. Its variables may change that.
type reasoningFormat struct {
	answer, call reasoningSlot // for a turn without tool calls, and for one with them
	// joinContent says that a calling turn may have reasoning or content, but not both.
	// Such a template, as gpt-oss's is, writes the two in the same place.
	joinContent bool
	// prefill is the tags at the end of the generation prompt: an opening tag, an empty block or none.
	prefill string
	// before and after are the marks around the reasoning of a calling turn, if the template has
	// no place for any other's and they are not <think> tags, as in Gemma 4's earlier templates.
	before, after string
	// turnedOff says that enable_thinking is not set, and that setting it would change the chat's text.
	turnedOff bool
}

// block returns r as it is written into an answer for which the template has no place for it.
func (f reasoningFormat) block(r reasoning) string {
	if f.before != "" && r.text != "" {
		return f.before + r.text + f.after
	}
	return r.block(f.opening())
}

// opening returns the prefill if it leaves the reasoning open for the model to write.
func (f reasoningFormat) opening() string {
	if strings.Contains(f.prefill, thinkClose) {
		return ""
	}
	return f.prefill
}

var (
	trailingTags = regexp.MustCompile(`(<think>\s*|(<think>\s*)?</think>\s*)$`)
	leadingTags  = regexp.MustCompile(`^\s*(<think>\s*)?</think>\s*`)
)

// tagsBefore returns the opening tag or the empty block that s ends with, or "".
func tagsBefore(s string) string { return trailingTags.FindString(s[max(0, len(s)-64):]) }

// maxFormats bounds the formats that a template remembers, because each row may have variables of its own.
const maxFormats = 256

// reasoningFormatFor returns how the template treats c's reasoning, or the zero format if c has none.
func (t *Template) reasoningFormatFor(c Chat) reasoningFormat {
	if !slices.ContainsFunc(c.Messages, func(m Message) bool { return m.reasoning.block("") != "" }) {
		return reasoningFormat{}
	}
	key, err := asText(cmp.Or(c.Vars, new(pyjson.Object)))
	t.mu.Lock()
	f, known := t.formats[key]
	t.mu.Unlock()
	if known {
		return f
	}
	f = t.probeReasoning(c.Vars)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil && len(t.formats) < maxFormats {
		t.formats[key] = f
	}
	return f
}

// probeReasoning finds how the template treats reasoning when it has the given variables.
func (t *Template) probeReasoning(vars *pyjson.Object) (f reasoningFormat) {
	answer := t.probe(probeAnswer())
	call := t.callProbe(t.tools.noContent, t.probeArguments(), 1)
	answer.Vars, call.Vars = vars, vars
	last := len(answer.Messages) - 1
	if prompt, err := t.Render(answer.first(last), true); err == nil {
		f.prefill = tagsBefore(prompt.Text)
	}
	f.answer, f.call = t.findSlot(answer, f.opening()), t.findSlot(call, f.opening())

	both := call.Messages[last].With("content", "Fine")
	_, errContent := t.Render(call.with(last, both), false)
	_, errBoth := t.Render(call.with(last, f.call.put(both, reasoning{text: "Hm"}, "")), false)
	f.joinContent = errContent == nil && errBoth != nil

	if f.answer == noSlot || f.answer == inlineSlot {
		f.before, f.after = t.probeMarks(call, f.call)
	}
	if f.before != "" {
		f.answer = noSlot
	}
	f.turnedOff = t.thinkingIsOff(answer)
	return f
}

// probeMarks returns what the template writes around the reasoning of c's last message, if
// that starts a line and comes before the rest of the turn, and is not in <think> tags.
func (t *Template) probeMarks(c Conversation, slot reasoningSlot) (before, after string) {
	last := len(c.Messages) - 1
	plain, thoughtful := t.rendered(c), t.rendered(c.with(last, slot.put(c.Messages[last], reasoning{text: probeThought}, "")))
	start := strings.LastIndexByte(plain[:commonPrefix(plain, thoughtful)], '\n') + 1
	block, ends := strings.CutSuffix(thoughtful[start:], plain[start:])
	before, after, found := strings.Cut(block, probeThought)
	if !ends || !found || strings.Contains(block, thinkClose) {
		return "", ""
	}
	return before, after
}

// thinkingIsOff reports whether nobody has set enable_thinking, and setting it would change c's text.
func (t *Template) thinkingIsOff(c Conversation) bool {
	const name = "enable_thinking"
	vars := cmp.Or(c.Vars, new(pyjson.Object))
	if vars.Get(name) != nil || cmp.Or(t.env.Kwargs, new(pyjson.Object)).Get(name) != nil {
		return false
	}
	on := c
	on.Vars = vars.With(name, true)
	return t.rendered(on) != t.rendered(c)
}

const probeThought = "9052thought"

// findSlot returns the first slot from which the template writes the reasoning of c's last message.
func (t *Template) findSlot(c Conversation, opening string) reasoningSlot {
	last := len(c.Messages) - 1
	for _, slot := range slots {
		out, err := t.Render(c.with(last, slot.put(c.Messages[last], reasoning{text: probeThought}, opening)), false)
		if err != nil || !strings.Contains(out.Text, probeThought) {
			continue
		}
		turn := out.Text[max(0, strings.LastIndex(out.Text, question)):]
		printsParts := slot == partSlot && strings.Contains(turn, "type")
		addsTags := slot == inlineSlot && (strings.Count(turn, thinkOpen) > 1 || strings.Count(turn, thinkClose) > 1)
		losesCall := c.Messages[last].Get("tool_calls") != nil && !strings.Contains(turn, markerName)
		followsCall := slot == inlineSlot && strings.Contains(turn[:max(0, strings.Index(turn, probeThought))], markerName)
		if !printsParts && !addsTags && !losesCall && !followsCall {
			return slot
		}
	}
	return noSlot
}

// insertReasoning writes r into a row that ends with its answer, for a template that does not write it.
// Conversation c is the row's, without r.
func (t *Template) insertReasoning(row *Row, c Conversation, r reasoning, f reasoningFormat) {
	a, last := &row.Answers[len(row.Answers)-1], len(c.Messages)-1
	// The answer's start can lie within a tag, if the prefill and the turn begin with the same bytes.
	at := a.Start
	for n := len(f.prefill); n > 0; n-- {
		if strings.HasSuffix(row.Text[:a.Start], f.prefill[:n]) {
			at -= n
			break
		}
	}
	if content := text(c.Messages[last], "content"); content != "" {
		if m, found, err := t.renderMarked(c.with(last, c.Messages[last].With("content", marker+content))); err == nil && found {
			at = commonPrefix(row.Text, m.text)
		}
	}
	// The block replaces the empty one that some templates write.
	from, to := at-len(tagsBefore(row.Text[:at])), at+len(leadingTags.FindString(row.Text[at:]))
	block := f.block(r)
	row.Text = row.Text[:from] + block + row.Text[to:]
	if a.Start >= from {
		a.Start = from + len(f.opening())
	}
	grown := len(block) - (to - from)
	a.ContentEnd, a.End, a.Limit = max(a.ContentEnd, to)+grown, max(a.End, to)+grown, max(a.Limit, to)+grown
}
