package score

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/chat"
)

// A comparison reports whether a reply is right. Neither text has white space around it.
type comparison func(reply, answer string) bool

var comparisons = map[string]comparison{
	"exact": func(reply, answer string) bool { return reply == answer },
	"contains": func(reply, answer string) bool {
		return reply == answer || answer != "" && strings.Contains(reply, answer)
	},
	"number": sameLastNumber,
	"json": func(reply, answer string) bool {
		return json.Valid([]byte(reply)) && json.Valid([]byte(answer)) && sameJSON(decodeJSON(reply), decodeJSON(answer))
	},
}

func (c comparison) Score(_ context.Context, s Sample) (float64, error) {
	if !s.Prompt.HasAnswer {
		return 0, errors.New("the row has no answer to compare with; name its column with --answer-field")
	}
	reply, err := chat.AnswerText(s.Reply.Content, string(s.Reply.ToolCalls))
	return points(c(strings.TrimSpace(reply), strings.TrimSpace(s.Prompt.Answer))), err
}

// matching tries its pattern on the whole completion, where it can check the form of the
// reasoning, and on the content alone, where ^ and $ are the ends of the answer.
type matching struct{ pattern *regexp.Regexp }

func (m matching) Score(_ context.Context, s Sample) (float64, error) {
	return points(m.pattern.MatchString(s.Completion) || m.pattern.MatchString(strings.TrimSpace(s.Reply.Content))), nil
}

func points(right bool) float64 {
	if right {
		return 1
	}
	return 0
}

// decodeJSON returns the value of valid JSON, with its numbers as text.
func decodeJSON(text string) (v any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&v) // it is valid
	return v
}

func sameJSON(a, b any) bool {
	switch a := a.(type) {
	case json.Number:
		b, ok := b.(json.Number)
		return ok && sameNumber(string(a), string(b))
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameJSON)
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameJSON)
	}
	return a == b
}
