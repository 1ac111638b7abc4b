package tokenizer

// The merger's words lie in numbered cells. A rank and a cell's number fill a uint32.
const (
	cellBits = 32 - fieldBits
	cells    = 1 << cellBits
	block    = 16 // cells that are scanned at once; a word takes whole blocks
	noMerge  = noRank << cellBits
	border   = maxField // the id in the cell after a word, which no merge has
)

// merger runs BPE on many short words in step, one merge of each in a round. Each
// merge must wait for memory to learn the next, and so those waits overlap.
type merger struct {
	ids   [cells]int32
	links [cells]link // a ring through a word's tokens and its border
	// merges holds the rank of each cell's merge with the next, above its number.
	// The least in a word is the one to apply. It is noMerge or more if there is none.
	merges [cells]uint32
	stale  [cells]uint64 // pairs to look up, each above the number of its first cell
	slots  [cells]uint64 // what the merge table has where the search for each starts
	chosen [cells / block]uint32

	words, active []span
	used, pairs   uint // of the cells, and of stale
}

// span is a word's first cell and its border.
type span struct{ first, end uint16 }

// merge calls done with the ids of each word, which has at most maxCached bytes.
// One in which a character has no token gets none at all.
func (g *merger) merge(m *bpe, words []word, done func(w *word, ids []int32)) {
	for len(words) > 0 {
		g.words, g.used, g.pairs = g.words[:0], 0, 0
		n := 0
		for n < len(words) && g.add(m, words[n].text) {
			n++
		}
		for g.active = append(g.active[:0], g.words...); len(g.active) > 0; {
			g.rank(m.merges)
			g.join(m.merges, g.choose())
		}
		for i := range n {
			done(&words[i], g.tokens(i))
		}
		words = words[n:]
	}
}

// add takes a word, and reports whether there was room.
func (g *merger) add(m *bpe, word string) bool {
	first := g.used
	if first+uint(len(word))+block > cells {
		return false
	}
	n, ascii := m.spellASCII(g.ids[first:], word)
	if !ascii {
		n = m.spell(g.ids[first:], word)
	}
	if n == 0 {
		g.words = append(g.words, span{})
		return true
	}
	end := first + uint(n)
	for ; g.used <= end; g.used += block {
		*(*[block]uint32)(g.merges[g.used:]) = emptyBlock
	}
	copy(g.links[first:end], inOrder[first:])
	g.ids[end], g.links[first].previous, g.links[end].next = border, uint16(end), uint16(first)
	g.words = append(g.words, span{uint16(first), uint16(end)})
	if ascii {
		for i := range uint(len(word) - 1) {
			g.merges[(first+i)%cells] = m.ascii.ranks[word[i]%128][word[i+1]%128]<<cellBits | uint32(first+i)
		}
		return true
	}
	stale := g.stale[g.pairs:][:n-1]
	for i := range stale {
		stale[i] = g.pair(first+uint(i), first+uint(i)+1)
	}
	g.pairs += uint(len(stale))
	return true
}

type link struct{ previous, next uint16 }

var inOrder = func() (links [cells]link) {
	for i := range uint16(cells) {
		links[i] = link{i - 1, i + 1}
	}
	return links
}()

var emptyBlock = func() (merges [block]uint32) {
	for i := range merges {
		merges[i] = noMerge
	}
	return merges
}()

func (g *merger) pair(left, right uint) uint64 {
	return pack(g.ids[left%cells], g.ids[right%cells])<<cellBits | uint64(left)
}

// rank looks up the stale pairs. Only its last loop branches on what it reads,
// and by then that has arrived.
func (g *merger) rank(table *mergeTable) {
	n := uint(0)
	for _, pair := range g.stale[:g.pairs] {
		g.stale[n%cells] = pair
		n += uint(table.tier(pair >> cellBits).filter.count(pair >> cellBits))
	}
	for i, pair := range g.stale[:n] {
		g.slots[i] = *table.tier(pair>>cellBits).slot(pair>>cellBits, 0)
	}
	for i, pair := range g.stale[:n] {
		slot := g.slots[i]
		if slot>>fieldBits != pair>>cellBits {
			slot = *table.tier(pair >> cellBits).find(pair >> cellBits)
		}
		g.merges[pair%cells] = uint32(slot)<<cellBits | uint32(pair%cells)
	}
}

// choose drops the active words that have no merge left, and returns the next merge of the others.
func (g *merger) choose() []uint32 {
	n, active := uint(0), g.active
	for _, word := range active {
		best := uint32(noMerge)
		for i := uint(word.first); i < uint(word.end); i += block {
			m := (*[block]uint32)(g.merges[i:])
			best = min(best,
				min(min(m[0], m[1], m[2], m[3]), min(m[4], m[5], m[6], m[7])),
				min(min(m[8], m[9], m[10], m[11]), min(m[12], m[13], m[14], m[15])))
		}
		active[n], g.chosen[n] = word, best
		if best < noMerge {
			n++
		}
	}
	g.active = active[:n]
	return g.chosen[:n]
}

// join applies merges, each of which makes one token of a cell and the next.
func (g *merger) join(table *mergeTable, merges []uint32) {
	for k, chosen := range merges {
		i := uint(chosen % cells)
		previous, gone := uint(g.links[i].previous%cells), g.links[i].next%cells
		next := uint(g.links[gone].next % cells)
		g.ids[i] = table.results[chosen>>cellBits]
		g.links[i].next, g.links[next].previous = uint16(next), uint16(i)
		g.merges[previous], g.merges[i], g.merges[gone] = noMerge, noMerge, noMerge
		g.stale[2*k], g.stale[2*k+1] = g.pair(previous, i), g.pair(i, next)
	}
	g.pairs = 2 * uint(len(merges))
}

// tokens returns the ids of the kth word once it is merged. It may be called once for each.
func (g *merger) tokens(k int) []int32 {
	word := g.words[k]
	n := word.first
	for i := word.first; i != word.end; i = g.links[i%cells].next {
		g.ids[n%cells] = g.ids[i%cells]
		n++
	}
	return g.ids[word.first:n]
}
