package tokenizer

// A step is one stage of encoding: it cuts out added tokens, rewrites the text
// or splits it. It feeds what remains to the rest of the steps, and BPE takes
// the words that come out of the last. The text s starts at offset at.
type step func(e *encoder, rest []step, s string, at int)

// encoder holds the output and the scratch space of one goroutine.
type encoder struct {
	*codec
	offsets bool // fill tokens, not ids
	ids     []int32
	tokens  []Token
	err     error

	edits  []edit // a stack, with a frame for each rewriting step that is running
	inside bool   // offset 0 of the text being fed is not the start of the input
	cache  wordCache
	batch  batch
	merger merger
}

func (e *encoder) feed(steps []step, s string, at int) {
	switch {
	case s == "":
	case len(steps) == 0:
		e.word(s, at)
	default:
		steps[0](e, steps[1:], s, at)
	}
}

func (e *encoder) emit(id int32, start, end int) {
	if e.offsets {
		e.tokens = append(e.tokens, Token{id, start, end})
	} else {
		e.ids = append(e.ids, id)
	}
}

// word encodes a piece that no step splits further.
func (e *encoder) word(s string, at int) {
	if e.model.joins != nil {
		e.words(s, at, e.model.scanJoined)
	} else {
		e.merge(s, at)
	}
}

// words encodes the words that scan finds in s. It takes them in batches, one
// loop for each stage, so that the CPU waits for many slots of the cache at once.
func (e *encoder) words(s string, at int, scan scanner) {
	b := &e.batch
	for i := 0; i < len(s); {
		n := 0
		for b.starts[0] = i; n < len(b.keys) && i < len(s); n++ {
			end := scan(s, i)
			b.keys[n] = keyOf(s[i:], end-i)
			b.starts[n+1], i = end, end
		}
		for j, key := range b.keys[:n] {
			b.found[j] = e.cache.slots[e.cache.home(key)]
		}
		for j, key := range b.keys[:n] {
			switch found := &b.found[j]; {
			case found.key != key:
				e.merge(s[b.starts[j]:b.starts[j+1]], at+b.starts[j])
			case e.offsets:
				e.emitCached(found.ids[:found.n], at+b.starts[j])
			default: // copying all and keeping some spares a branch that is hard to predict
				e.ids = append(e.ids, found.ids[0], found.ids[1], found.ids[2])
				e.ids = e.ids[:len(e.ids)-len(found.ids)+int(found.n)]
			}
		}
	}
}

type batch struct {
	starts [batchSize + 1]int
	keys   [batchSize]wordKey
	found  [batchSize]slot
}

const batchSize = 64

// merge emits the tokens that BPE makes of word.
func (e *encoder) merge(word string, at int) {
	if ids := e.cache.lookup(word); ids != nil {
		e.emitCached(ids, at)
		return
	}
	symbols := e.merger.run(e.model, word)
	e.cache.store(word, symbols, e.model.widths)
	for _, symbol := range symbols {
		e.emit(symbol.id, at+int(symbol.start), at+int(symbol.end))
	}
}

func (e *encoder) emitCached(ids []int32, at int) {
	if !e.offsets {
		e.ids = append(e.ids, ids...)
		return
	}
	for _, id := range ids {
		end := at + int(e.model.widths[id])
		e.tokens, at = append(e.tokens, Token{id, at, end}), end
	}
}
