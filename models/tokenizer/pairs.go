package tokenizer

import "math/bits"

// golden is 2⁶⁴ divided by the golden ratio, a multiplier that spreads keys well.
const golden = 0x9e3779b97f4a7c15

// An id, a rank or a character fits in a field, and three fields in a uint64.
const (
	fieldBits = 21
	maxField  = 1<<fieldBits - 1
)

func pack(high, low int32) uint64 { return uint64(high)<<fieldBits | uint64(low) }

// pairFilter is a set of pairs that may hold more than was put in it.
type pairFilter [1 << 15]uint64

func (f *pairFilter) bit(a, b int32) (word *uint64, mask uint64) {
	hash := pack(a, b) * golden
	return &f[hash>>49], 1 << (hash >> 43 % 64)
}

func (f *pairFilter) add(a, b int32) {
	word, mask := f.bit(a, b)
	*word |= mask
}

func (f *pairFilter) has(a, b int32) bool {
	word, mask := f.bit(a, b)
	return *word&mask != 0
}

// noRank is the rank of a pair that does not merge.
const noRank = maxField

// mergeTable holds the merges. A new word spends its time waiting for this
// memory, so it is as small as can be, and a filter spares most vain searches.
type mergeTable struct {
	filter  pairFilter
	slots   []uint64 // left, right and rank; open-addressed, and at most half full
	results []int32  // by rank
}

func newMergeTable(merges int) *mergeTable {
	t := &mergeTable{slots: make([]uint64, 2<<bits.Len(uint(merges)))}
	for i := range t.slots {
		t.slots[i] = noRank
	}
	return t
}

// find returns the slot of a pair, or else the empty one where it belongs.
func (t *mergeTable) find(pair uint64) *uint64 {
	for i := pair * golden >> 32; ; i++ {
		if slot := &t.slots[i&uint64(len(t.slots)-1)]; *slot>>fieldBits == pair || *slot == noRank {
			return slot
		}
	}
}

// add gives the next rank to a merge.
func (t *mergeTable) add(left, right, result int32) {
	t.filter.add(left, right)
	*t.find(pack(left, right)) = pack(left, right)<<fieldBits | uint64(len(t.results))
	t.results = append(t.results, result)
}

func (t *mergeTable) rank(left, right int32) int32 {
	if !t.filter.has(left, right) {
		return noRank
	}
	return int32(*t.find(pack(left, right)) & maxField)
}
