package tokenizer

import "github.com/heddle-ml/heddle/models/internal/dfa"

// Encoding words one by one would be mostly waiting for memory. So they come in
// batches, and each stage is a loop over all of them, whose waits overlap.
const batchSize = dfa.RoomSize

// batch is the scratch space of encoder.encodeWords.
type batch struct {
	entries [batchSize]uint16 // of each word, in the cache
	missed  [batchSize]uint16 // the words whose entries take a search
	fresh   []word            // those that are new to the cache, each once
}

// A word is a piece of text that BPE takes by itself.
type word struct {
	text    string
	key     wordKey
	entry   uint16
	fetched uint32
}

// encodeWords emits the tokens of the words between bounds in s, which starts at offset at.
func (e *encoder) encodeWords(s string, at int, bounds []int) {
	e.learn(e.lookUp(s, bounds))
	entries := e.batch.entries[:len(bounds)-1]
	for i := 0; i < len(entries); i++ {
		if !e.offsets {
			var n int
			e.ids, n = e.cache.appendIDs(e.ids, entries[i:])
			if i += n; i == len(entries) {
				break
			}
		}
		e.emitWord(s[bounds[i]:bounds[i+1]], at+bounds[i], e.cache.idsOf(entries[i]))
	}
}

// lookUp finds or makes the entries of words, and returns those that it made.
func (e *encoder) lookUp(s string, bounds []int) []word {
	e.cache.reserve()
	fresh := e.batch.fresh[:0]
	for _, i := range e.cache.guess(s, bounds, &e.batch) {
		start, end := bounds[i], bounds[i+1]
		if e.batch.entries[i] = 0; end-start <= maxCached {
			key := keyOf(s, start, end)
			number, isNew := e.cache.intern(key, s[start:end])
			if e.batch.entries[i] = number; isNew {
				fresh = append(fresh, word{text: s[start:end], key: key, entry: number})
			}
		}
	}
	e.batch.fresh = fresh
	return fresh
}

// learn gives the entries of fresh words their ids.
func (e *encoder) learn(fresh []word) {
	e.model.whole.fetch(fresh)
	others := fresh[:0]
	for _, w := range fresh {
		if id := e.model.whole.find(w.key, w.text); id != noToken {
			e.cache.set(w.entry, []int32{id})
		} else {
			others = append(others, w)
		}
	}
	e.merger.merge(e.model, others, func(w *word, ids []int32) { e.cache.set(w.entry, ids) })
}

// emitWord emits the ids that the cache has for a word, if their widths give their offsets. Otherwise it merges the word.
func (e *encoder) emitWord(word string, at int, ids []int32) {
	before, end := len(e.tokens), at
	for _, id := range ids {
		start := end
		end += int(e.model.widths[id])
		e.tokens = append(e.tokens, Token{id, start, end})
	}
	if end-at == len(word) {
		return
	}
	e.tokens = e.tokens[:before]
	for _, s := range e.long.run(e.model, word) {
		e.emit(s.id, at+int(s.start), at+int(s.end))
	}
}
