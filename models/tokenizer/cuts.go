package tokenizer

import (
	"unicode/utf8"

	"github.com/heddle-ml/heddle/models/internal/vocab"
)

// cutUnjoined fills bounds with from, and then with the places in s after it
// that no merge reaches across, the end being one. It returns as many as fit.
func (m *bpe) cutUnjoined(s string, from int, bounds []int) []int {
	bounds[0] = from
	previous, size := utf8.DecodeRuneInString(s[from:])
	n := 1
	for i, c := range s[from+size:] {
		bounds[n] = from + size + i
		n += 1 - m.joins.count(pack(previous, c))
		if previous = c; n == len(bounds) {
			return bounds
		}
	}
	bounds[n] = len(s)
	return bounds[:n+1]
}

// findJoins returns the neighbouring characters that some merge joins. A
// SentencePiece-style tokenizer hands BPE a whole text as one word; cut between
// any other two characters, it gives the same ids from parts that the cache
// knows. That holds only if every character has tokens of its own, and
// those that stand for bytes never merge.
func (m *bpe) findJoins(v *vocab.Vocabulary) pairFilter {
	if m.byteLevel {
		return nil
	}
	for b, id := range m.bytes {
		if _, isChar := m.chars[rune(b)]; id == noToken && (b >= utf8.RuneSelf || !isChar) {
			return nil
		}
	}
	joins := newPairFilter(len(v.Merges))
	for _, pair := range v.Merges {
		if fallbackByte(pair[0]) != pair[0] || fallbackByte(pair[1]) != pair[1] {
			return nil
		}
		last, _ := utf8.DecodeLastRuneInString(pair[0])
		first, _ := utf8.DecodeRuneInString(pair[1])
		joins.add(pack(last, first))
	}
	return joins
}

// seams holds, for a byte-level model, the last byte of one character and the first of the next,
// neither ASCII, that some merge joins. Each is taken modulo 64. A model that was not made for
// a script joins few, so its long words can be cut into characters, which the cache knows.
type seams [64]uint64

// maxSeams is what a few thousand words of one ideographic script exceed. Then most cuts fail.
const maxSeams = 256

func (m *bpe) findSeams(v *vocab.Vocabulary) *seams {
	if !m.byteLevel {
		return nil
	}
	t, n := new(seams), 0
	for _, pair := range v.Merges {
		if last, first, ok := meetingBytes(pair); ok && t.parts(last, first) == 1 {
			t[last%64] |= 1 << (first % 64)
			n++
		}
	}
	if n > maxSeams {
		return nil
	}
	for b := range 64 { // a byte that has no token is lost, and its neighbours meet
		if m.bytes[0x80+b] == noToken {
			t[b] = ^uint64(0)
		}
		if m.bytes[0xc0+b] == noToken {
			for last := range t {
				t[last] |= 1 << b
			}
		}
	}
	return t
}

// parts returns 1 if a word may be cut between two bytes, and else 0.
func (t *seams) parts(last, first byte) int {
	between := (last >> 7) &^ (last >> 6) & (first >> 7) & (first >> 6) // 10xxxxxx 11xxxxxx
	return int(uint64(between) &^ (t[last%64] >> (first % 64)) & 1)
}

// cut is cutUnjoined for a byte-level model.
func (t *seams) cut(s string, from int, bounds []int) []int {
	bounds[0] = from
	n := 1
	for i := from + 1; i < len(s); i++ {
		bounds[n] = i
		if n += t.parts(s[i-1], s[i]); n == len(bounds) {
			return bounds
		}
	}
	bounds[n] = len(s)
	return bounds[:n+1]
}
