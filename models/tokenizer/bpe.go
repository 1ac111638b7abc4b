package tokenizer

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

const noToken = -1

// bpe is the model of tokenizer.json.
type bpe struct {
	merges    map[uint64]merge // by pairKey
	byteLevel bool
	bytes     [256]int32       // the byte-level alphabet, or the byte fallback
	chars     map[rune]int32   // the alphabet, if not byte-level
	whole     map[string]int32 // under ignore_merges, the text of each token
	widths    []int32          // by id, the bytes of text that a token stands for
	unknown   int32
	fuse      bool
	joins     *runePairs // nil if a word may not be cut
}

type merge struct{ rank, id int32 }

func pairKey(left, right int32) uint64 { return uint64(left)<<32 | uint64(right) }

func newBPE(spec *modelSpec, v *Vocabulary) (*bpe, error) {
	m := &bpe{
		merges: make(map[uint64]merge, len(v.Merges)), byteLevel: v.ByteLevel, chars: map[rune]int32{},
		widths: make([]int32, len(v.Tokens)), unknown: noToken, fuse: spec.FuseUnk,
	}
	if spec.UnkToken != nil {
		if m.unknown = spec.id(*spec.UnkToken); m.unknown == noToken {
			return nil, fmt.Errorf("unk_token %.40q is not in the vocabulary", *spec.UnkToken)
		}
	}
	if spec.IgnoreMerges {
		m.whole = make(map[string]int32, len(spec.Vocab))
	}
	for token, id := range spec.Vocab {
		text, ok := token, true
		if m.byteLevel {
			text, ok = fromAlphabet(token)
		} else if c, size := utf8.DecodeRuneInString(token); size > 0 && size == len(token) {
			m.chars[c] = id
		}
		if m.widths[id] = int32(len(text)); ok && m.whole != nil {
			m.whole[text] = id
		}
	}
	for b := range m.bytes {
		switch m.bytes[b] = noToken; {
		case m.byteLevel:
			m.bytes[b] = spec.id(string(alphabet[b]))
		case spec.ByteFallback:
			if id := spec.id(fmt.Sprintf("<0x%02X>", b)); id != noToken {
				m.bytes[b], m.widths[id], v.Kinds[id] = id, 1, Byte
			}
		}
	}
	for rank, pair := range v.Merges {
		left, right, joined := spec.id(pair[0]), spec.id(pair[1]), spec.id(pair[0]+pair[1])
		if min(left, right, joined) == noToken {
			return nil, fmt.Errorf("merge %d, %.40q, has or makes a token that is not in the vocabulary", rank+1, pair)
		}
		m.merges[pairKey(left, right)] = merge{int32(rank), joined}
	}
	m.joins = m.findJoins(v)
	return m, nil
}

// runePairs is a set that may hold more than was put in it.
type runePairs [1 << 14]uint64

func pairBit(a, b rune) uint64 { return pairKey(a, b) * 0x9e3779b97f4a7c15 >> 44 }

func (p *runePairs) add(a, b rune)      { p[pairBit(a, b)/64] |= 1 << (pairBit(a, b) % 64) }
func (p *runePairs) has(a, b rune) bool { return p[pairBit(a, b)/64]>>(pairBit(a, b)%64)&1 != 0 }

// findJoins returns the neighbouring characters that some merge joins. A
// SentencePiece-style tokenizer hands BPE a whole text as one word; cut between
// any other two characters, it gives the same ids from parts that the cache
// knows. That holds only if every character has tokens of its own, and
// those that stand for bytes never merge.
func (m *bpe) findJoins(v *Vocabulary) *runePairs {
	if m.byteLevel || m.whole != nil {
		return nil
	}
	for b, id := range m.bytes {
		if _, isChar := m.chars[rune(b)]; id == noToken && (b >= utf8.RuneSelf || !isChar) {
			return nil
		}
	}
	joins := new(runePairs)
	for key, merge := range m.merges {
		if v.Kinds[key>>32] == Byte || v.Kinds[uint32(key)] == Byte {
			return nil
		}
		last, _ := utf8.DecodeLastRuneInString(v.Merges[merge.rank][0])
		first, _ := utf8.DecodeRuneInString(v.Merges[merge.rank][1])
		joins.add(last, first)
	}
	return joins
}

// symbol is a token within a word, in a list linked by index.
type symbol struct {
	id, start, end int32
	previous, next int32
	merge          // with the next symbol; its id is noToken if there is none
}

// merger runs BPE on one word at a time.
type merger struct {
	symbols []symbol
	queue   rankQueue
}

// run returns the tokens of word, which are valid until the next call.
func (g *merger) run(m *bpe, word string) []symbol {
	g.symbols = g.symbols[:0]
	if id, ok := m.whole[word]; ok {
		g.add(id, 0, len(word))
		return g.symbols
	}
	g.spell(m, word)
	s := g.symbols
	offer := func(i int32) {
		s[i].merge = merge{-1, noToken}
		if next := int(s[i].next); next < len(s) {
			if found, ok := m.merges[pairKey(s[i].id, s[next].id)]; ok {
				s[i].merge = found
				g.queue.push(pairKey(found.rank, i))
			}
		}
	}
	for i := range s {
		offer(int32(i))
	}
	for len(g.queue) > 0 {
		top := g.queue.pop()
		i := int32(top)
		if s[i].rank != int32(top>>32) {
			continue // one of the pair has merged since
		}
		gone := &s[s[i].next]
		s[i].id, s[i].end, s[i].next = s[i].merge.id, gone.end, gone.next
		gone.id, gone.rank = noToken, -1
		if int(gone.next) < len(s) {
			s[gone.next].previous = i
		}
		if offer(i); s[i].previous >= 0 {
			offer(s[i].previous)
		}
	}
	return slices.DeleteFunc(s, func(s symbol) bool { return s.id == noToken })
}

func (g *merger) add(id int32, start, end int) {
	i := int32(len(g.symbols))
	g.symbols = append(g.symbols, symbol{id: id, start: int32(start), end: int32(end), previous: i - 1, next: i + 1})
}

// spell lists the symbols of word before any merge.
func (g *merger) spell(m *bpe, word string) {
	for i, size := 0, 1; i < len(word); i += size {
		if !m.byteLevel {
			var c rune
			c, size = utf8.DecodeRuneInString(word[i:])
			if id, ok := m.chars[c]; ok {
				g.add(id, i, i+size)
				continue
			}
		}
		before := len(g.symbols)
		for j := i; j < i+size && m.bytes[word[j]] != noToken; j++ {
			g.add(m.bytes[word[j]], j, j+1)
		}
		if len(g.symbols) == before+size {
			continue
		}
		switch g.symbols = g.symbols[:before]; {
		case m.unknown == noToken: // the character is lost
		case m.fuse && before > 0 && g.symbols[before-1].id == m.unknown:
			g.symbols[before-1].end = int32(i + size)
		default:
			g.add(m.unknown, i, i+size)
		}
	}
}

// rankQueue is a binary heap of a rank above a position, so that the leftmost
// of equal merges comes first. Package container/heap would box each entry.
type rankQueue []uint64

func (q *rankQueue) push(x uint64) {
	h := append(*q, x)
	i := len(h) - 1
	for ; i > 0 && h[(i-1)/2] > x; i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], *q = x, h
}

func (q *rankQueue) pop() uint64 {
	h := *q
	top, last, n, i := h[0], h[len(h)-1], len(h)-1, 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && h[child+1] < h[child] {
			child++
		}
		if last <= h[child] {
			break
		}
		h[i] = h[child]
	}
	h[i], *q = last, h[:n]
	return top
}
