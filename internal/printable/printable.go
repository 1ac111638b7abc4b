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
func Text(text string) string { return escape(text, drives) }

// Line spells out all that would not show too, as a name in a message needs.
func Line(text string) string {
	return escape(text, func(r rune) bool { return !unicode.IsGraphic(r) })
}

func escape(text string, needsIt func(rune) bool) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if needsIt(r) || !utf8.ValidString(char) {
			char = strings.Trim(strconv.QuoteToASCII(char), `"`)
		}
		b.WriteString(char)
		text = text[size:]
	}
	return b.String()
}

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
