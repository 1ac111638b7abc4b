package dataset

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

type kind int

const (
	textRow kind = iota
	pairRow
	alpacaRow
	chatRow
	tokenRow
)

// layout is a set of columns that make a row.
type layout struct {
	kind
	columns  []string
	optional []string
	note     string // tells the user which columns were read
}

func newLayout(k kind, columns ...string) layout {
	name := [...]string{"text", "prompt and completion", "Alpaca instructions", "chat", "token ids"}[k]
	var optional []string
	switch k {
	case alpacaRow:
		optional = slices.Concat(inputColumns, systemColumns, []string{historyColumn})
	case tokenRow:
		optional = targetColumns
	}
	return layout{k, columns, optional, fmt.Sprintf("read as %s, from %s", name, quoteFew(columns))}
}

// layouts are those that the options allow, best first.
type layouts []layout

func newLayouts(o *Options) layouts {
	switch {
	case o.MessagesField != "":
		return layouts{newLayout(chatRow, o.MessagesField)}
	case o.PromptField != "" || o.CompletionField != "":
		return layouts{newLayout(pairRow, cmp.Or(o.PromptField, "prompt"), cmp.Or(o.CompletionField, "completion"))}
	case o.TextField != "":
		return layouts{newLayout(textRow, o.TextField)}
	}
	return layouts{
		newLayout(chatRow, "messages"), newLayout(chatRow, "conversations"), newLayout(pairRow, "prompt", "completion"),
		newLayout(alpacaRow, "instruction", "output"), newLayout(textRow, "text"),
		newLayout(alpacaRow, "instruction", "response"), newLayout(alpacaRow, "instruction", "answer"),
		newLayout(alpacaRow, "instruction", "completion"), newLayout(pairRow, "prompt", "response"), newLayout(tokenRow, "input_ids"),
	}
}

// named reports whether the user has named the columns.
func (ls layouts) named() bool { return len(ls) == 1 }

// fitByChance reports whether cells match a layout only because one of them is a common
// word, such as "text". Such a line may be a row of data and not a header.
func (ls layouts) fitByChance(cells []string) bool {
	return !ls.named() && !slices.ContainsFunc(ls, func(l layout) bool { return len(l.columns) > 1 && l.fits(cells) })
}

// fit reports whether a header has the columns of some layout.
func (ls layouts) fit(header []string) bool {
	return slices.ContainsFunc(ls, func(l layout) bool { return l.fits(header) })
}

func (l layout) fits(header []string) bool {
	return !slices.ContainsFunc(l.columns, func(column string) bool { return find(header, column) < 0 })
}

// choose returns the first layout for which a row has all values. Failing that, it returns
// the first for which it has some, or else the first whose columns are present but blank.
func (ls layouts) choose(fields *pyjson.Object) (layout, error) {
	var partial, unfilled *layout
	for i, l := range ls {
		if !l.fits(fields.Keys()) {
			continue
		}
		some := func(is func(any) bool) bool {
			return slices.ContainsFunc(l.columns, func(column string) bool { return is(field(fields, column)) })
		}
		switch {
		case !some(func(v any) bool { return !pyjson.Blank(v) }):
			unfilled = cmp.Or(unfilled, &ls[i])
		case some(pyjson.Missing):
			partial = cmp.Or(partial, &ls[i])
		default:
			return l, nil
		}
	}
	if l := cmp.Or(partial, unfilled); l != nil {
		return *l, nil
	}
	return layout{}, ls.refuse(fields)
}

// plainName matches the name of a column that a shell takes as it is.
var plainName = regexp.MustCompile(`^\w{1,60}$`)

// refuse returns the error for a row that fits none of the layouts.
func (ls layouts) refuse(fields *pyjson.Object) error {
	columns := fields.Keys()
	switch {
	case ls.named() && ls[0].kind == pairRow:
		return fmt.Errorf("%w; --prompt-field and --completion-field name one each", missingColumns(ls[0].columns, columns))
	case ls.named():
		return missingColumns(ls[0].columns, columns)
	}
	advice := "say which to use with --text-field, --prompt-field and --completion-field, or --messages-field"
	if len(columns) == 2 && plainName.MatchString(columns[0]) && plainName.MatchString(columns[1]) {
		advice += fmt.Sprintf(", as in --prompt-field %s --completion-field %s", columns[0], columns[1])
	}
	for column, v := range fields.All() {
		if list, _ := v.([]any); len(list) > 0 {
			if first, ok := list[0].(*pyjson.Object); ok && ls.fit(first.Keys()) {
				advice = fmt.Sprintf("the rows seem to be the list under %.60q, so save that list alone", column)
			}
		}
	}
	return fmt.Errorf("no known kind of row has the columns %s; %s", quoteFew(columns), advice)
}

func missingColumns(asked, present []string) error {
	return fmt.Errorf("the columns asked for, %s, are not all among %s", quoteFew(asked), quoteFew(present))
}

// chatColumns are those that a chat may have beside its messages.
var chatColumns = []string{"tools", "functions", "system", "system_prompt", "chat_template_kwargs"}

// reasoningColumns may hold the reasoning of a row's last answer. Names such as "rationale"
// and "analysis" are not among them, because beside a row they are as often notes about it.
var reasoningColumns = []string{"reasoning", "reasoning_content", "reasoning_trace", "thinking", "thought", "cot", "chain_of_thought"}

// oneWord matches a setting such as "on" or "high", which some data sets keep in a column named "reasoning".
var oneWord = regexp.MustCompile(`^\s*[\w-]*\s*$`)

// reasoning returns the column beside l's own that holds a row's reasoning, and its text. Both are "" if there is none.
func (l layout) reasoning(fields *pyjson.Object) (column, thought string) {
	for _, column := range reasoningColumns {
		if text, _ := field(fields, column).(string); find(l.columns, column) < 0 && !oneWord.MatchString(text) {
			return column, text
		}
	}
	return "", ""
}

// ignored returns the columns that a row fills, other than l's and the optional ones that were used.
func (l layout) ignored(fields *pyjson.Object, used []string) (columns []string) {
	for name, v := range fields.All() {
		if find(l.columns, name) < 0 && find(used, name) < 0 && !pyjson.Blank(v) {
			columns = append(columns, name)
		}
	}
	return columns
}

// firstFilled returns the first of the optional columns that a row fills and that is not one of l's own, or "".
func (l layout) firstFilled(fields *pyjson.Object, optional []string) string {
	for _, column := range optional {
		if find(l.columns, column) < 0 && !pyjson.Blank(field(fields, column)) {
			return column
		}
	}
	return ""
}
