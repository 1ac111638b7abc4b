package tokenizer

import (
	"math/bits"
	"strings"
)

// wordCache remembers the ids of words, for most of any text is a few thousand
// of them. Nearly all are short and make few tokens, and sit whole in one slot
// of an open-addressed table: a map is slower, and takes the rest.
type wordCache struct {
	slots []slot // a power of two, at most half full
	used  int
	rest  map[string][]int32
}

type slot struct {
	key wordKey
	ids [3]int32
	n   int32
}

// wordKey is a word's bytes, padded with zeros, and in the last byte its length.
type wordKey struct{ low, high uint64 }

const (
	maxKeyed  = 15
	maxCached = 256
	maxSlots  = 1 << 18 // 8 MiB
	maxRest   = 1 << 16
)

// keyMasks[n] keeps the first n bytes of a key.
var keyMasks = func() (masks [maxKeyed + 1]wordKey) {
	for n := range masks {
		masks[n] = wordKey{1<<(8*n) - 1, 1<<(8*max(n-8, 0)) - 1}
	}
	return masks
}()

// keyOf returns the key of s[:n], which for a long word is one that no slot
// has. It reads on past the word so as not to branch on n.
func keyOf(s string, n int) wordKey {
	if len(s) < 16 {
		var padded [16]byte
		copy(padded[:], s)
		s = string(padded[:])
	}
	mask := &keyMasks[n%16]
	return wordKey{load8(s, 0) & mask.low, load8(s, 8)&mask.high | uint64(min(n, 255))<<56}
}

// home returns the index of the slot where the search for key starts.
func (c *wordCache) home(key wordKey) int {
	high, low := bits.Mul64(key.low^golden, key.high^golden>>1)
	return int(high^low) & (len(c.slots) - 1)
}

// find returns the slot that has key, or else the empty one where it belongs.
func (c *wordCache) find(key wordKey) *slot {
	for i := c.home(key); ; i = (i + 1) & (len(c.slots) - 1) {
		if s := &c.slots[i]; s.key == key || s.n == 0 {
			return s
		}
	}
}

// lookup returns the ids of word, or nil.
func (c *wordCache) lookup(word string) []int32 {
	if s := c.find(keyOf(word, len(word))); s.n > 0 {
		return s.ids[:s.n]
	}
	return c.rest[word]
}

// store keeps a word if the widths of its tokens give their offsets.
func (c *wordCache) store(word string, symbols []symbol, widths []int32) {
	if len(word) > maxCached || len(symbols) == 0 {
		return
	}
	var fresh slot
	ids, at := make([]int32, 0, 16), int32(0)
	for _, s := range symbols {
		if s.start != at || s.end != at+widths[s.id] {
			return
		}
		ids, at = append(ids, s.id), s.end
	}
	if len(word) > maxKeyed || len(ids) > len(fresh.ids) {
		if c.rest == nil || len(c.rest) == maxRest {
			c.rest = map[string][]int32{}
		}
		c.rest[strings.Clone(word)] = append([]int32(nil), ids...)
		return
	}
	if c.used++; c.used > len(c.slots)/2 {
		c.grow()
	}
	fresh.key, fresh.n = keyOf(word, len(word)), int32(len(ids))
	copy(fresh.ids[:], ids)
	*c.find(fresh.key) = fresh
}

// grow makes room: more of it, or at the limit by forgetting everything.
func (c *wordCache) grow() {
	old := c.slots
	if len(old) == maxSlots {
		clear(old)
		c.used = 1
		return
	}
	c.slots = make([]slot, max(1<<10, 4*len(old)))
	for _, s := range old {
		if s.n > 0 {
			*c.find(s.key) = s
		}
	}
}
