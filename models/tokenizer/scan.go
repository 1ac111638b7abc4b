package tokenizer

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Most byte-level tokenizers split words by one of a few regular expressions.
// Those are written out here by hand, and run many times faster than regexp2.
const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	tekkenPattern = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
		`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwenPattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// A scanner returns the end of the word that starts at s[i].
type scanner func(s string, i int) int

var scanners = map[string]scanner{
	gpt2Pattern:   scanGPT2,
	tekkenPattern: scanTekken,
	llama3Pattern: func(s string, i int) int { return scanLlama3(s, i, 3) },
	qwenPattern:   func(s string, i int) int { return scanLlama3(s, i, 1) },
}

func scanning(scan scanner) step {
	return func(e *encoder, rest []step, s string, at int) {
		if len(rest) == 0 {
			e.words(s, at, scan)
			return
		}
		for i := 0; i < len(s); {
			end := scan(s, i)
			e.feed(rest, s[i:end], at+i)
			i = end
		}
	}
}

// startsWord reports whether s[i:] is an ASCII letter, or a space and one: the usual case.
func startsWord(s string, i int) bool {
	if s[i] == ' ' && i+1 < len(s) {
		i++
	}
	return asciiClass[s[i]] == letter
}

// contraction returns the size of the suffix that s, the text after an
// apostrophe, starts with, or 0.
func contraction(s string, anyCase bool) int {
	for _, suffix := range [...]string{"s", "t", "re", "ve", "m", "ll", "d"} {
		if head := s[:min(len(s), len(suffix))]; head == suffix || anyCase && strings.EqualFold(head, suffix) {
			return len(suffix)
		}
	}
	if anyCase && strings.HasPrefix(s, "ſ") { // which folds to s
		return len("ſ")
	}
	return 0
}

// leaveOne ends the run of space s[i:end] as \s+(?!\S)|\s+ does: its last
// character is left for the next word.
func leaveOne(s string, i, end int) int {
	if _, size := utf8.DecodeLastRuneInString(s[:end]); end < len(s) && end-size > i {
		return end - size
	}
	return end
}

func scanGPT2(s string, i int) int {
	if startsWord(s, i) {
		return skipLetters(s, i+1)
	}
	c, size := classAt(s, i)
	switch s[i] {
	case '\'':
		if n := contraction(s[i+1:], false); n > 0 {
			return i + 1 + n
		}
	case ' ':
		if next, size := classAt(s, i+1); next != space && next != nothing {
			return skip(s, i+1+size, next)
		}
	}
	end := skip(s, i+size, c)
	if c == space {
		return leaveOne(s, i, end)
	}
	return end
}

// scanSmolLM is scanGPT2 on a text that has first been cut around each digit.
func scanSmolLM(s string, i int) int {
	if startsWord(s, i) {
		return skipLetters(s, i+1)
	}
	switch c, size := classAt(s, i); c {
	case number:
		return i + size
	case space:
		end := skip(s, i, space)
		if next, _ := classAt(s, end); next == number {
			return end
		}
	default:
	}
	return scanGPT2(s, i)
}

func scanLlama3(s string, i, maxDigits int) int {
	if startsWord(s, i) {
		return skipLetters(s, i+1)
	}
	c, size := classAt(s, i)
	if c == letter {
		return skip(s, i+size, letter)
	}
	if c == number {
		for ; c == number && maxDigits > 0; maxDigits-- {
			i += size
			c, size = classAt(s, i)
		}
		return i
	}
	if s[i] == '\'' {
		if n := contraction(s[i+1:], true); n > 0 {
			return i + 1 + n
		}
	}
	switch next, nextSize := classAt(s, i+size); {
	case next == letter && !isNewline(s[i]):
		return skipLetters(s, i+size+nextSize)
	case c == other || s[i] == ' ' && next == other:
		end := skip(s, i+size, other)
		for end < len(s) && isNewline(s[end]) {
			end++
		}
		return end
	}
	return scanSpace(s, i)
}

// scanTekken is the scanner of Mistral's later models, whose words end where lower case does.
func scanTekken(s string, i int) int {
	c, size := classAt(s, i)
	if c == number {
		return i + size
	}
	lead := size // of the character that may come before a word
	if c == letter || isNewline(s[i]) {
		lead = 0
	}
	lowerEnd, upperEnd := scanCases(s, i+lead)
	if lowerEnd == 0 && c == other {
		lowerEnd, _ = scanCases(s, i) // a mark may be a word itself
	}
	if end := cmp.Or(lowerEnd, upperEnd); end > 0 {
		return end
	}
	if next, _ := classAt(s, i+size); c == other || s[i] == ' ' && next == other {
		return len(s) - len(strings.TrimLeft(s[skip(s, i+size, other):], "\r\n/"))
	}
	return scanSpace(s, i)
}

// scanCases returns the ends of upper*lower+ and of upper+ at s[i], each 0 if
// there is no match. Marks and letters without case count as both.
func scanCases(s string, i int) (lowerEnd, upperEnd int) {
	inLower := false
	for n, c := range s[i:] {
		upper, lower := uint32(c-'A') < 26, uint32(c-'a') < 26
		if c >= utf8.RuneSelf {
			both := unicode.In(c, unicode.Lo, unicode.Lm, unicode.M)
			upper, lower = both || unicode.In(c, unicode.Lu, unicode.Lt), both || unicode.IsLower(c)
		}
		end := i + n + utf8.RuneLen(c)
		switch {
		case lower:
			lowerEnd, inLower = end, inLower || !upper
		case upper && !inLower:
			upperEnd = end
		default:
			return lowerEnd, upperEnd
		}
	}
	return lowerEnd, upperEnd
}

// scanSpace is \s*[\r\n]+|\s+(?!\S)|\s+.
func scanSpace(s string, i int) int {
	end := skip(s, i, space)
	for j := end; j > i; j-- {
		if isNewline(s[j-1]) {
			return j
		}
	}
	return leaveOne(s, i, end)
}

func isNewline(b byte) bool { return b == '\n' || b == '\r' }
