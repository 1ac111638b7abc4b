package tokenizer

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// normalize returns a character and its marks in a normal form. Package norm
// breaks a run of more than 30 marks with U+034F, which tokenizers does not,
// so such a run is done here by the plain algorithm of UAX #15.
func normalize(form norm.Form, s string) string {
	if normal := form.String(s); !strings.Contains(normal, norm.GraphemeJoiner) {
		return normal
	}
	decompose := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		decompose = norm.NFKD
	}
	var chars []rune
	for _, c := range s {
		chars = append(chars, []rune(decompose.String(string(c)))...)
	}
	class := func(c rune) uint8 { return norm.NFD.PropertiesString(string(c)).CCC() }
	for start := 0; start < len(chars); {
		end := start
		for end < len(chars) && class(chars[end]) != 0 {
			end++
		}
		slices.SortStableFunc(chars[start:end], func(a, b rune) int { return cmp.Compare(class(a), class(b)) })
		start = end + 1
	}
	if form == decompose {
		return string(chars)
	}
	out, starter := chars[:0], -1
	for _, c := range chars {
		if last := len(out) - 1; starter >= 0 && (last == starter || class(out[last]) < class(c)) {
			if pair := []rune(norm.NFC.String(string([]rune{out[starter], c}))); len(pair) == 1 {
				out[starter] = pair[0]
				continue
			}
		}
		if class(c) == 0 {
			starter = len(out)
		}
		out = append(out, c)
	}
	return string(out)
}
