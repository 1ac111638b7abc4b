package score

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/big"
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
	"number": func(reply, answer string) bool { return sameNumber(lastNumber(reply), lastNumber(answer)) },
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

// number matches a decimal, with commas between thousands and an exponent. A hyphen
// straight after a word, a digit or a bracket is no minus sign, as in "3-5" and "COVID-19".
var number = regexp.MustCompile(`((?:^|[^\pL\d)\]])[-−][$€£]?)?((?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?|\B\.\d+)([eE][-+]?\d{1,3}\b)?`)

// lastNumber returns the last number in a text as Go would write it, or "".
func lastNumber(text string) string {
	all := number.FindAllStringSubmatch(text, -1)
	if all == nil {
		return ""
	}
	last := all[len(all)-1]
	digits := strings.ReplaceAll(last[2], ",", "") + last[3]
	if last[1] != "" {
		return "-" + digits
	}
	return digits
}

// sameNumber compares exactly, since a float64 would take two long integers for the same.
func sameNumber(a, b string) bool {
	x, okX := new(big.Rat).SetString(a)
	y, okY := new(big.Rat).SetString(b)
	return okX && okY && x.Cmp(y) == 0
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
