package tokenizer

import "strings"

// wordCache remembers the ids of words. Most of any text is a few thousand of them.
type wordCache struct {
	words map[string][]int32
}

func (c *wordCache) lookup(word string) ([]int32, bool) {
	ids, ok := c.words[word]
	return ids, ok
}

// store keeps the word if the widths of its tokens give their offsets.
func (c *wordCache) store(word string, symbols []symbol, widths []int32) {
	if len(word) > 256 {
		return
	}
	if c.words == nil || len(c.words) > 1<<16 {
		c.words = map[string][]int32{}
	}
	ids, at := make([]int32, len(symbols)), int32(0)
	for i, s := range symbols {
		if s.start != at || s.end != at+widths[s.id] {
			return
		}
		ids[i], at = s.id, s.end
	}
	c.words[strings.Clone(word)] = ids
}
