package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Most byte-level tokenizers split words by one of a few regular expressions.
// Those are written out here by hand, and run many times faster than regexp2.
const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwenPattern   = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// A scanner returns the end of the word that starts at s[i].
type scanner func(s string, i int) int

var scanners = map[string]scanner{
	gpt2Pattern:   scanGPT2,
	llama3Pattern: func(s string, i int) int { return scanLlama3(s, i, 3) },
	qwenPattern:   func(s string, i int) int { return scanLlama3(s, i, 1) },
}

func scanning(scan scanner) step {
	return func(e *encoder, rest []step, s string, at int) {
		for i := 0; i < len(s); {
			end := scan(s, i)
			e.feed(rest, s[i:end], at+i)
			i = end
		}
	}
}

// class sorts characters as the patterns do.
type class uint8

const (
	nothing class = iota // past the end; in asciiClass, a byte that is not ASCII
	letter               // \p{L}
	number               // \p{N}
	space                // \s
	other
)

func classOf(c rune) class {
	switch {
	case unicode.IsLetter(c):
		return letter
	case unicode.IsNumber(c):
		return number
	case unicode.IsSpace(c):
		return space
	}
	return other
}

var asciiClass = func() (classes [256]class) {
	for c := range rune(utf8.RuneSelf) {
		classes[c] = classOf(c)
	}
	return classes
}()

// classAt returns the class and size of the character at s[i].
func classAt(s string, i int) (class, int) {
	if i >= len(s) {
		return nothing, 0
	}
	if c := asciiClass[s[i]]; c != nothing {
		return c, 1
	}
	c, size := utf8.DecodeRuneInString(s[i:])
	return classOf(c), size
}

// skip returns the end of the run of class c from s[i].
func skip(s string, i int, c class) int {
	for i < len(s) {
		switch asciiClass[s[i]] {
		case c:
			i++
		case nothing:
			found, size := classAt(s, i)
			if found != c {
				return i
			}
			i += size
		default:
			return i
		}
	}
	return i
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

func scanLlama3(s string, i, maxDigits int) int {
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
		return skip(s, i+size+nextSize, letter)
	case c == other || s[i] == ' ' && next == other:
		end := skip(s, i+size, other)
		for end < len(s) && isNewline(s[end]) {
			end++
		}
		return end
	}
	return scanSpace(s, i)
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
