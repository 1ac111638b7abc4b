package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// symbol is a token within a word, in a list linked by index.
type symbol struct {
	id, start, end int32
	previous, next int32
	rank           int32 // of its merge with the next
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
	long := len(s) > maxScanned
	offer := func(i int32) {
		s[i].rank = noRank
		if next := int(s[i].next); next < len(s) {
			if s[i].rank = m.merges.rank(s[i].id, s[next].id); long && s[i].rank != noRank {
				g.queue.push(candidate(s[i].rank, i))
			}
		}
	}
	for i := range s {
		offer(int32(i))
	}
	for i := g.best(long); i >= 0; i = g.best(long) {
		gone := &s[s[i].next]
		s[i].id, s[i].end, s[i].next = m.merges.results[s[i].rank], gone.end, gone.next
		gone.id, gone.rank = noToken, noRank
		if int(gone.next) < len(s) {
			s[gone.next].previous = i
		}
		if offer(i); s[i].previous >= 0 {
			offer(s[i].previous)
		}
	}
	return slices.DeleteFunc(s, func(s symbol) bool { return s.id == noToken })
}

// candidate orders merges by rank, and the leftmost of equals first.
func candidate(rank, i int32) uint64 { return uint64(rank)<<32 | uint64(i) }

// maxScanned is the most symbols among which a scan finds the next merge faster than a queue.
const maxScanned = 32

// best returns the leftmost symbol whose merge has the lowest rank, or -1.
func (g *merger) best(queued bool) int32 {
	if queued {
		for len(g.queue) > 0 {
			if top := g.queue.pop(); g.symbols[int32(top)].rank == int32(top>>32) { // or one of the pair has merged since
				return int32(top)
			}
		}
		return -1
	}
	top := candidate(noRank, 0)
	for i := range g.symbols {
		top = min(top, candidate(g.symbols[i].rank, int32(i)))
	}
	if int32(top>>32) == noRank {
		return -1
	}
	return int32(top)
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

// rankQueue is a binary heap of candidates. Package container/heap would box each entry.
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
