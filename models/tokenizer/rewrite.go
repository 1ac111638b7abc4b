package tokenizer

import (
	"unicode/utf8"
	"unsafe"
)

// A rewriter changes a text by telling a draft what to replace, from left to right.
type rewriter func(d *draft) error

// edit records that bytes [from, to) of a text became [start, end) of its rewrite.
type edit struct{ from, to, start, end int }

// draft is a text being rewritten.
type draft struct {
	text    string
	first   bool // the text starts the input
	done    int
	changed bool
	out     []byte
	edits   *[]edit // nil if offsets are not wanted
}

func (d *draft) replace(from, to int, with string) {
	d.out = append(d.out, d.text[d.done:from]...)
	if d.edits != nil {
		*d.edits = append(*d.edits, edit{from, to, len(d.out), len(d.out) + len(with)})
	}
	d.out = append(d.out, with...)
	d.done, d.changed = to, true
}

// result returns the text as rewritten, which lasts until d.out is used again.
func (d *draft) result() string {
	if !d.changed {
		return d.text
	}
	d.out = append(d.out, d.text[d.done:]...)
	return unsafe.String(unsafe.SliceData(d.out), len(d.out))
}

// rewriting returns the step that rewrites its text, and gives the tokens
// their offsets in the text as it was.
func rewriting(rewrite rewriter) step {
	return func(e *encoder, rest []step, s string, at int) {
		firstToken, firstEdit, wasInside := len(e.tokens), len(e.edits), e.inside
		e.inside = wasInside || at > 0
		d := draft{text: s, first: !e.inside, out: e.rooms[len(rest)].draft[:0]}
		if e.offsets {
			d.edits = &e.edits
		}
		e.err = rewrite(&d)
		e.feed(rest, d.result(), 0)
		e.rooms[len(rest)].draft = d.out
		restore(e.tokens[firstToken:], e.edits[firstEdit:], at)
		e.edits, e.inside = e.edits[:firstEdit], wasInside
	}
}

// restore undoes edits in the offsets of tokens, and adds at. A token that
// holds part of a replacement stands for all that was replaced.
func restore(tokens []Token, edits []edit, at int) {
	n := 0 // of the edits that start at or before the byte last asked about
	origin := func(i int) (start, end int) {
		for n > 0 && edits[n-1].start > i {
			n--
		}
		for n < len(edits) && edits[n].start <= i {
			n++
		}
		if n > 0 {
			e := edits[n-1]
			if i < e.end {
				return at + e.from, at + e.to
			}
			i += e.to - e.end
		}
		return at + i, at + i + 1
	}
	for i := range tokens {
		t := &tokens[i]
		t.Start, _ = origin(t.Start)
		_, t.End = origin(t.End - 1)
	}
}

func replacing(find pattern, with string) rewriter {
	return func(d *draft) error {
		return find(d.text, func(start, end int) { d.replace(start, end, with) })
	}
}

// prepending puts prefix before the texts that it is needed for. It counts as
// part of the first character.
func prepending(prefix string, needed func(*draft) bool) rewriter {
	return func(d *draft) error {
		if d.text != "" && needed(d) {
			_, size := utf8.DecodeRuneInString(d.text)
			d.replace(0, size, prefix+d.text[:size])
		}
		return nil
	}
}
