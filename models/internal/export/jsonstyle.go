package export

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// A jsonStyle is a way to lay JSON out, in the terms of Python's json.dumps.
type jsonStyle struct {
	name                 string
	comma, colon, indent string
}

var (
	compactJSON = jsonStyle{"compact", ",", ":", ""}
	jsonStyles  = []jsonStyle{{"spaced", ", ", ": ", ""}, compactJSON, {"indent2", ",", ": ", "  "}, {"indent4", ",", ": ", "    "}}
)

// format lays out a sample's compact JSON, whose strings hold no punctuation.
func (s jsonStyle) format(compact string) string {
	if s.indent == "" {
		return strings.NewReplacer(",", s.comma, ":", s.colon).Replace(compact)
	}
	var b bytes.Buffer
	_ = json.Indent(&b, []byte(compact), "", s.indent) // the samples are valid
	return b.String()
}

// action returns the action that lays out a value of a Go template, which is compact JSON.
func (s jsonStyle) action(value string) string {
	return fmt.Sprintf(`{{ template %q %s }}`, s.name, value)
}

// definition returns a template that lays compact JSON out in the style, a byte at a
// time. It also undoes Go's escapes of <, > and &, which Python does not write.
func (s jsonStyle) definition() string {
	newline := ""
	if s.indent != "" {
		newline = "\n"
	}
	return fmt.Sprintf(`
{{- define %q }}{{ $rest := . }}{{ $quoted := false }}{{ $line := %q }}
{{- range len . }}{{ if $rest }}{{ $c := slice $rest 0 1 }}{{ $rest = slice $rest 1 }}
{{- if eq $c "\\" }}{{ $code := printf "%%.5s" $rest }}
{{- if eq $code "u003c" "u003e" "u0026" }}{{ if eq $code "u003c" }}<{{ else if eq $code "u003e" }}>{{ else }}&{{ end }}{{ $rest = slice $rest 5 }}
{{- else }}{{ $c }}{{ slice $rest 0 1 }}{{ $rest = slice $rest 1 }}{{ end }}
{{- else if eq $c "\x22" }}{{ $c }}{{ $quoted = not $quoted }}
{{- else if $quoted }}{{ $c }}
{{- else if eq $c "," }}{{ %q }}{{ $line }}
{{- else if eq $c ":" }}{{ %q }}
{{- else if eq (printf "%%s%%.1s" $c $rest) "{}" "[]" }}{{ $c }}{{ slice $rest 0 1 }}{{ $rest = slice $rest 1 }}
{{- else if eq $c "{" "[" }}{{ $line = print $line %q }}{{ $c }}{{ $line }}
{{- else if eq $c "}" "]" }}{{ $line = slice $line 0 (len (slice $line %d)) }}{{ $line }}{{ $c }}
{{- else }}{{ $c }}{{ end }}{{ end }}{{ end }}{{ end }}`, s.name, newline, s.comma, s.colon, s.indent, len(s.indent))
}
