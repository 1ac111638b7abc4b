package tokenizer

import (
	"math/bits"
	"slices"
	"unicode/utf8"
)

// wholeTable holds the words that are one token, as most new words are. They need no merging.
type wholeTable struct {
	slots []uint32  // open-addressed, at most half full: part of a word's hash, above its id plus one
	keys  []wordKey // by id
	texts []string  // by id
}

// newWholeTable takes the text of each id, or "" for those that it leaves out.
func newWholeTable(texts []string) *wholeTable {
	t := &wholeTable{make([]uint32, 2<<bits.Len(uint(len(texts)))), make([]wordKey, len(texts)), texts}
	for id, text := range texts {
		if text == "" {
			continue
		}
		t.keys[id] = keyOf(text, 0, len(text))
		hash := t.keys[id].hash()
		i := hash
		for *t.slot(i) != 0 {
			i++
		}
		*t.slot(i) = tagOf(hash) | uint32(id+1)
	}
	return t
}

func (t *wholeTable) slot(i uint64) *uint32 { return &t.slots[i&uint64(len(t.slots)-1)] }

func tagOf(hash uint64) uint32 { return uint32(hash>>32) &^ maxField }

// find returns the token that a word is, or noToken.
func (t *wholeTable) find(key wordKey, word string) int32 {
	hash := key.hash()
	for i := hash; *t.slot(i) != 0; i++ {
		id := *t.slot(i) ^ tagOf(hash) - 1
		if id < maxField && t.keys[id] == key && (len(word) <= maxKeyed || t.texts[id] == word) {
			return int32(id)
		}
	}
	return noToken
}

// fetch brings what find will read of words into the CPU's cache, in loops so short that many loads wait at once.
func (t *wholeTable) fetch(words []word) {
	for i := range words {
		hash := words[i].key.hash()
		words[i].fetched = *t.slot(hash) ^ tagOf(hash) - 1
	}
	for i := range words {
		id := words[i].fetched
		if id >= maxField {
			id = 0
		}
		if int(id) < len(t.keys) {
			words[i].fetched = uint32(t.keys[id].low)
		}
	}
}

// keepMerged clears the texts, which are by id, that merging does not make their token.
func (m *bpe) keepMerged(texts []string) {
	var words []word
	for id, text := range texts {
		if texts[id] = ""; text != "" && len(text) <= maxCached && utf8.ValidString(text) {
			words = append(words, word{text: text, fetched: uint32(id)})
		}
	}
	new(merger).merge(m, words, func(w *word, ids []int32) {
		if slices.Equal(ids, []int32{int32(w.fetched)}) {
			texts[ids[0]] = w.text
		}
	})
}
