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
	if joins := e.model.joins; joins != nil {
		start, previous := 0, rune(0)
		for i, c := range s {
			if i > 0 && !joins.has(previous, c) {
				e.merge(s[start:i], at+start)
				start = i
			}
			previous = c
		}
		s, at = s[start:], at+start
	}
	e.merge(s, at)
}

// merge emits the tokens that BPE makes of s.
func (e *encoder) merge(s string, at int) {
	ids, known := e.cache.lookup(s)
	if !known {
		symbols := e.merger.run(e.model, s)
		e.cache.store(s, symbols, e.model.widths)
		for _, symbol := range symbols {
			e.emit(symbol.id, at+int(symbol.start), at+int(symbol.end))
		}
		return
	}
	for _, id := range ids {
		if e.offsets {
			end := at + int(e.model.widths[id])
			e.tokens, at = append(e.tokens, Token{id, at, end}), end
		} else {
			e.ids = append(e.ids, id)
		}
	}
}
