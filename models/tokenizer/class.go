package tokenizer

import (
	"encoding/binary"
	"math/bits"
	"unicode"
	"unicode/utf8"
)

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
	if i < len(s) && s[i] < utf8.RuneSelf {
		return asciiClass[s[i]], 1
	}
	return wideClassAt(s, i)
}

func wideClassAt(s string, i int) (class, int) {
	if i >= len(s) {
		return nothing, 0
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

const ones, highBits = 0x0101010101010101, 0x8080808080808080

func load8(s string, i int) uint64 { return binary.LittleEndian.Uint64([]byte(s[i : i+8])) }

// skipLetters is skip for letters. It takes eight ASCII bytes at a time, for
// the branch that ends a word is mispredicted and costs more than the word.
func skipLetters(s string, i int) int {
	for ; i+8 <= len(s); i += 8 {
		x := load8(s, i)
		lower := x&^highBits | 0x20*ones
		// A sum sets a byte's high bit if the byte is at least 'a', or past 'z'.
		if others := (^(lower + (0x80-'a')*ones) | (lower + (0x7f-'z')*ones) | x) & highBits; others != 0 {
			if i += bits.TrailingZeros64(others) / 8; s[i] < utf8.RuneSelf {
				return i
			}
			break
		}
	}
	return skip(s, i, letter)
}
