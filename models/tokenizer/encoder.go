package tokenizer

import (
	"errors"

	"github.com/heddle-ml/heddle/models/internal/dfa"
)

// A step is one stage of encoding: it cuts out added tokens, rewrites the text or splits it.
// It feeds what remains to the rest of the steps, and BPE takes the words that come out of
// the last. The text s starts at offset at of the input, or of its latest rewrite.
type step func(e *encoder, rest []step, s string, at int)

// encoder holds the output and the scratch space of one goroutine.
type encoder struct {
	*codec
	offsets bool // fill tokens, not ids
	ids     []int32
	tokens  []Token
	err     error
	literal map[int]bool // the offsets at which the name of an added token is plain text

	rooms  []room         // for each step, by the number of those after it
	edits  []edit         // a stack, with a frame for each rewriting step that is running
	inside bool           // offset 0 of the text being fed is not the start of the input
	parts  [batchSize]int // the bounds of the parts of words
	batch  batch
	cache  wordCache
	merger merger
	long   longMerger
}

// room is the scratch space of a step.
type room struct {
	bounds dfa.Room
	draft  []byte
}

// encoder takes one from the pool, or makes one.
func (c *codec) encoder(offsets bool) *encoder {
	e, ok := c.encoders.Get().(*encoder)
	if !ok {
		e = &encoder{codec: c, rooms: make([]room, len(c.steps)), cache: newWordCache()}
	}
	e.offsets = offsets
	return e
}

// encode fills ids, after the prefix, or tokens.
func (e *encoder) encode(text string) error {
	if !isUTF8(text) {
		return errors.New("the text is not UTF-8")
	}
	e.ids, e.tokens, e.err = append(e.ids[:0], e.vocab.Prefix...), e.tokens[:0], nil
	e.feed(e.steps, text, 0)
	return e.err
}

func (e *encoder) feed(steps []step, s string, at int) {
	if s != "" {
		e.feedPieces(steps, s, at, []int{0, len(s)})
	}
}

// feedPieces feeds the pieces of s between bounds, which fit in a room. None is empty.
func (e *encoder) feedPieces(steps []step, s string, at int, bounds []int) {
	switch {
	case len(steps) > 0:
		for i, end := range bounds[1:] {
			if e.err == nil {
				steps[0](e, steps[1:], s[bounds[i]:end], at+bounds[i])
			}
		}
	case e.model.joins != nil || e.model.seams != nil:
		e.encodeParts(s, at, bounds)
	default:
		e.encodeWords(s, at, bounds)
	}
}

func (e *encoder) emit(id int32, start, end int) {
	if e.offsets {
		e.tokens = append(e.tokens, Token{id, start, end})
	} else {
		e.ids = append(e.ids, id)
	}
}
