// Package printable escapes whatever could drive a terminal. All that comes from a
// file, a model or a server is shown through it.
package printable

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// drives reports whether a terminal might act on r instead of showing it.
func drives(r rune) bool {
	return unicode.IsControl(r) && r != '\n' && r != '\t' || unicode.Is(unicode.Bidi_Control, r)
}

// Text spells out such characters as Go would, and keeps line breaks and tabs.
func Text(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if drives(r) || !utf8.ValidString(char) {
			char = strings.Trim(strconv.QuoteToASCII(char), `"`)
		}
		b.WriteString(char)
		text = text[size:]
	}
	return b.String()
}

var spacing = strings.NewReplacer("\n", `\n`, "\t", `\t`)

// Line is [Text] for what must stay on one line.
func Line(text string) string { return spacing.Replace(Text(text)) }

// JSON escapes the controls that encoding/json leaves as they are.
func JSON(line []byte) []byte {
	var escaped []byte
	for _, r := range string(line) {
		if drives(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}
