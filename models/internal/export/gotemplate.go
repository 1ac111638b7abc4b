package export

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// This file writes a wording in Ollama's language, which is Go's text/template.

// goTemplate returns the template. Ollama offers tools only to a template that
// mentions them, so one without a wording for calls must not.
func (w *wording) goTemplate() string {
	part := func(p chatPart) string {
		return fmt.Sprintf(`%s%s{{ $previous = %q }}`, w.gapsBefore(p), w.contents[p], p)
	}
	lines := []string{
		`{{- $previous := "start" }}{{ $lastUser := 0 }}`,
		`{{- range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $lastUser = $i }}{{ end }}{{ end }}`,
		`{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}`,
		`{{- if eq .Role "user" }}` + w.splitInput() + part(userPart),
	}
	if w.contents[callPart] == "" {
		lines = append(lines, `{{- else if eq .Role "assistant" }}`+part(answerPart))
	} else {
		hasText := "or .Content (not .ToolCalls)"
		if w.dropsText {
			hasText = "not .ToolCalls"
		}
		// Ollama takes the text under the first test of ToolCalls for the tag that starts a call.
		lines = slices.Insert(lines, 0, `{{- if and false .ToolCalls .Tools }}`+w.callTag+`{{ end }}`)
		lines = append(lines,
			`{{- else if eq .Role "assistant" }}{{ if `+hasText+` }}`+part(answerPart)+`{{ end }}`,
			`{{- range .ToolCalls }}`+part(callPart)+`{{ end }}`,
			`{{- else if eq .Role "tool" }}`+part(resultPart))
	}
	// A chat that ends in an answer asks the model to go on with it.
	lines = append(lines, `{{- end }}{{ end }}`, `{{- if ne $previous "answer" }}`+w.gapsBefore(endPart)+`{{ end }}`)

	body := strings.Join(lines, "\n")
	if strings.Contains(body, `template "trim"`) {
		body += trimDefinition
	}
	for _, style := range jsonStyles {
		if strings.Contains(body, fmt.Sprintf("template %q", style.name)) {
			body += style.definition()
		}
	}
	return body
}

// splitInput returns the actions that set $instruction, $input and $hasInput, if the wording needs them.
func (w *wording) splitInput() (actions string) {
	if w.inputSeparators != nil {
		actions = `{{ $text := .Content }}{{ $instruction := $text }}{{ $input := "" }}{{ $hasInput := false }}`
	}
	for _, separator := range w.inputSeparators {
		actions += fmt.Sprintf(`
{{- range $at := len $text }}{{ if and (not $hasInput) (eq (printf "%%.%[1]ds" (slice $text $at)) %[2]q) }}
{{- $hasInput = true }}{{ $instruction = slice $text 0 $at }}{{ $input = slice (slice $text $at) %[1]d }}{{ end }}{{ end }}`, len(separator), separator)
	}
	return actions
}

// gapsBefore returns the actions that write the gap before a kind of part.
func (w *wording) gapsBefore(next chatPart) string {
	gaps := maps.Clone(w.gaps)
	maps.DeleteFunc(gaps, func(g gap, _ string) bool { return g.next != next })
	for i := range slices.Backward(gapConditions[:]) {
		gaps = ignoring(gaps, func(g *gap) { g.holds[i] = false })
	}
	gaps = ignoring(gaps, func(g *gap) { g.previous = "" })
	return choose(gaps)
}

// ignoring merges the gaps that forget makes equal, unless their texts differ.
func ignoring(gaps map[gap]string, forget func(*gap)) map[gap]string {
	merged := map[gap]string{}
	for g, text := range gaps {
		forget(&g)
		if known, ok := merged[g]; ok && known != text {
			return gaps
		}
		merged[g] = text
	}
	return merged
}

// choose returns nested conditions that pick the text of the gap at hand. A gap that
// no sample had gets the text of a similar one.
func choose(gaps map[gap]string) string {
	texts := slices.Compact(slices.Sorted(maps.Values(gaps)))
	if len(texts) < 2 {
		return strings.Join(texts, "")
	}
	branch := func(condition string, holds func(gap) bool) string {
		yes, no := maps.Clone(gaps), maps.Clone(gaps)
		maps.DeleteFunc(yes, func(g gap, _ string) bool { return !holds(g) })
		maps.DeleteFunc(no, func(g gap, _ string) bool { return holds(g) })
		if len(yes) == 0 || len(no) == 0 {
			return ""
		}
		return fmt.Sprintf("\n{{- if %s }}%s\n{{- else }}%s{{ end }}", condition, choose(yes), choose(no))
	}
	var actions string
	for _, previous := range []chatPart{startPart, callPart, resultPart, answerPart} {
		if actions == "" {
			actions = branch(fmt.Sprintf("eq $previous %q", previous), func(g gap) bool { return g.previous == previous })
		}
	}
	for i, condition := range gapConditions {
		if actions == "" {
			actions = branch(condition, func(g gap) bool { return g.holds[i] })
		}
	}
	return actions
}

// embedded marks actions in a text for [literals].
func embedded(actions string) string { return "\x00" + actions + "\x00" }

// literals returns actions that write text, apart from what [embedded] has marked. The
// text can thus neither act in the template nor end the Modelfile's quotes.
func literals(text string) string {
	var b strings.Builder
	for i, piece := range strings.Split(text, "\x00") {
		if i%2 == 1 {
			b.WriteString(piece)
		} else if piece != "" {
			quoted := strconv.Quote(piece)
			b.WriteString(`{{ "` + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `\x22`) + `" }}`)
		}
	}
	return b.String()
}

// trimDefinition is Jinja's trim filter, which Ollama's templates lack.
const trimDefinition = `
{{- define "trim" }}{{ if . }}{{ $end := len (slice . 1) }}
{{- if le (index . 0) 32 }}{{ template "trim" slice . 1 }}
{{- else if le (index . $end) 32 }}{{ template "trim" slice . 0 $end }}
{{- else }}{{ . }}{{ end }}{{ end }}{{ end }}`

// withoutLastSpace writes a message, less a space that ends the chat.
const withoutLastSpace = `{{ $text := .Content }}{{ if and $last $text }}{{ $end := len (slice $text 1) }}` +
	`{{ if eq (slice $text $end) " " }}{{ $text = slice $text 0 $end }}{{ end }}{{ end }}{{ $text }}`

// toolVariables sets $tool, $function and $parameters to compact JSON. Ollama's own
// would have "required" before "properties", which is not the order of training data.
const toolVariables = `{{ $p := .Function.Parameters }}
{{- $parameters := printf "{%q:%s,%q:%s" "type" (json $p.Type) "properties" (json $p.Properties) }}
{{- if $p.Required }}{{ $parameters = printf "%s,%q:%s" $parameters "required" (json $p.Required) }}{{ end }}
{{- if $p.Defs }}{{ $parameters = printf "%s,%q:%s" $parameters "$defs" (json $p.Defs) }}{{ end }}
{{- $parameters = print $parameters "}" }}
{{- $function := printf "{%q:%s,%q:%s,%q:%s}" "name" (json .Function.Name) "description" (json .Function.Description) "parameters" $parameters }}
{{- $tool := printf "{%q:%q,%q:%s}" "type" "function" "function" $function }}`
