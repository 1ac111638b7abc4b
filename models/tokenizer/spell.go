package tokenizer

import "unicode/utf8"

// asciiTable gives the first step of merging an ASCII word without a search.
type asciiTable struct {
	ids   [256]int32 // noToken beyond ASCII
	ranks [utf8.RuneSelf][utf8.RuneSelf]uint32
}

func (t *asciiTable) fill(m *bpe) {
	for b := range t.ids {
		t.ids[b] = noToken
		if id := [2]int32{}; b < utf8.RuneSelf && m.spell(id[:], string(rune(b))) == 1 {
			t.ids[b] = id[0]
		}
	}
	for a := range t.ranks {
		for b := range t.ranks[a] {
			if t.ranks[a][b] = noRank; min(t.ids[a], t.ids[b]) != noToken {
				t.ranks[a][b] = uint32(m.merges.rank(t.ids[a], t.ids[b]))
			}
		}
	}
}

// spellASCII is spell, for a word of ASCII characters that have a token each.
func (m *bpe) spellASCII(ids []int32, word string) (n int, ok bool) {
	ids, all := ids[:len(word)], int32(0)
	for i := range ids {
		ids[i] = m.ascii.ids[word[i]]
		all |= ids[i]
	}
	return len(word), all != noToken
}

// spell fills ids, which has room for one more than word's bytes, with the tokens
// that merging starts from. It returns their count, or 0 if a character has none.
func (m *bpe) spell(ids []int32, word string) (n int) {
	for i := 0; i < len(word); {
		c, end := rune(word[i]), i+1
		if c >= utf8.RuneSelf {
			c, end = decodeRune(word, i)
			end += i
			if s := m.shortcuts.find(c, word, i, end); s != nil {
				ids[n], ids[n+1] = s.ids[0], s.ids[1]
				n, i = n+int(s.n), end
				continue
			}
		}
		if !m.byteLevel {
			if id, ok := m.chars[c]; ok {
				ids[n] = id
				n, i = n+1, end
				continue
			}
		}
		for ; i < end; n, i = n+1, i+1 {
			if ids[n] = m.bytes[word[i]]; ids[n] == noToken {
				return 0
			}
		}
	}
	return n
}

// decodeRune returns the character at s[i], which is UTF-8 and not ASCII, and its size. Unlike utf8's, it is inlined.
func decodeRune(s string, i int) (c rune, size int) {
	if c = rune(s[i])<<6 | rune(s[i+1]&63); s[i] < 0xe0 {
		return c & 0x7ff, 2
	}
	if c = c<<6 | rune(s[i+2]&63); s[i] < 0xf0 {
		return c & 0xffff, 3
	}
	return (c<<6 | rune(s[i+3]&63)) & 0x1fffff, 4
}
