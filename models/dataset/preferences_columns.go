package dataset

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// chosenColumns maps each name of a rejected answer to those of the chosen one. With "", the
// rejected column is enough, because the chosen answer may be in the row's ordinary columns.
var chosenColumns = map[string][]string{
	"rejected":             {"chosen", "accepted", "preferred", ""},
	"rejected_response":    {"chosen_response", ""},
	"rejected_messages":    {"chosen_messages", ""},
	"rejected_completion":  {"chosen_completion", ""},
	"rejected_output":      {"chosen_output", ""},
	"rejected_answer":      {"chosen_answer"},
	"rejected_text":        {"chosen_text"},
	"response_rejected":    {"response_chosen"},
	"completion_rejected":  {"completion_chosen"},
	"text_rejected":        {"text_chosen"},
	"dispreferred":         {"preferred"},
	"non_preferred_output": {"preferred_output"},
	"response_k":           {"response_j"},
}

var (
	// The prompt of a chosen and a rejected answer is in the first of these that a row fills.
	pairPromptColumns = []string{"prompt", "conversations", "messages", "instruction", "question", "input"}
	labelColumns      = []string{"label", "kto_tag"} // TRL's name and LLaMA-Factory's
)

// findPair returns the columns of a row's chosen and rejected answers, given a test for what
// counts as an answer. The first is "" if the row's ordinary columns hold it, and both if there is no pair.
func findPair(fields *pyjson.Object, is func(any) bool) (chosen, rejected string) {
	for rejected, value := range fields.All() {
		for _, chosen := range chosenColumns[strings.ToLower(strings.TrimSpace(rejected))] {
			if is(value) && (chosen == "" || is(field(fields, chosen))) {
				return chosen, rejected
			}
		}
	}
	return "", ""
}

// pairColumns is findPair for data that is known to hold preferences.
func (o *Options) pairColumns(fields *pyjson.Object) (chosen, rejected string) {
	if o.ChosenField+o.RejectedField != "" {
		return cmp.Or(o.ChosenField, "chosen"), cmp.Or(o.RejectedField, "rejected")
	}
	chosen, rejected = findPair(fields, isAnswer)
	if chosen == "" && (layout{columns: []string{"chosen", "rejected"}}).fits(fields.Keys()) { // with a blank, a number or a boolean
		return "chosen", "rejected"
	}
	return chosen, rejected
}

// refusePreferences returns an error for a row with a rejected answer. In a row that is of no other
// kind, the names of the columns are enough, since "True", a number or nothing may be an answer too.
func (e *encoder) refusePreferences(fields *pyjson.Object) error {
	chosen, rejected := findPair(fields, isAnswer)
	if rejected == "" && !e.layouts.fit(fields.Keys()) {
		chosen, rejected = new(Options).pairColumns(fields)
	}
	switch {
	case rejected == "":
		return nil
	case chosen == "":
		return preferenceError{fmt.Errorf("%q makes this preference data for DPO (--method dpo); to train on the other answers alone, "+
			"name their columns with --messages-field, or with --prompt-field and --completion-field", rejected), PairedPreferences}
	default:
		return preferenceError{fmt.Errorf("%q and %q make this preference data for DPO (--method dpo); to train on the better answers alone, "+
			"give --completion-field %[1]s with --prompt-field, or --messages-field %[1]s if that holds whole chats", chosen, rejected), PairedPreferences}
	}
}

// isAnswer tells text and messages from a flag or a count that has such a column's name.
func isAnswer(v any) bool {
	if text, ok := v.(string); ok {
		switch strings.ToLower(strings.TrimSpace(text)) {
		case "true", "false":
			return false
		}
	} else if _, isNumber := asText(v); isNumber {
		return false
	}
	return !pyjson.Blank(v)
}

// labelText returns a label as text in lower case.
func labelText(v any) string {
	text, _ := asText(v)
	return strings.ToLower(strings.TrimSpace(text))
}

// refuseUndesirable returns an error for a row whose answer is marked as one not to give.
// A "label" that is a class is no such mark: one that is not a boolean, stands beside plain
// text, or is itself the completion.
func refuseUndesirable(l layout, fields *pyjson.Object) error {
	if l.kind == textRow || l.kind == tokenRow {
		return nil
	}
	for _, column := range labelColumns {
		mark := labelText(field(fields, column))
		if find(l.columns, column) < 0 && (mark == "false" || mark == "0" && column == "kto_tag") {
			return preferenceError{fmt.Errorf("%q is false, which marks an answer that the model should not give: this is data for KTO (--method kto); "+
				"for supervised training keep only the rows where it is true, or rename the column if it means something else", column), LabelledPreferences}
		}
	}
	return nil
}

// labelColumn returns the column with a row's label, or "" if it has none.
func (o *Options) labelColumn(fields *pyjson.Object) string {
	columns := labelColumns
	if o.LabelField != "" {
		columns = []string{o.LabelField}
	}
	if i := slices.IndexFunc(columns, func(column string) bool { return find(fields.Keys(), column) >= 0 }); i >= 0 {
		return columns[i]
	}
	return ""
}

func readLabel(column string, value any) (desirable bool, err error) {
	switch labelText(value) {
	case "true", "1", "1.0":
		return true, nil
	case "false", "0", "0.0":
		return false, nil
	}
	return false, fmt.Errorf("%.60q must be true or false, or 1 or 0, for KTO; to learn a class, name its column with --completion-field", column)
}
