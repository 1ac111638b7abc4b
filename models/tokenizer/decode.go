package tokenizer

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// decoder is the decoder of tokenizer.json, worked out for each token.
type decoder struct {
	pieces    []string // by id; may hold part of a character
	lead      string   // is dropped from the start of a text
	byteLevel bool     // a broken character becomes one U+FFFD, not one for each byte
}

func newDecoder(spec *fileSpec, tokens []string) (*decoder, error) {
	root, d := spec.Decoder, &decoder{pieces: slices.Clone(tokens)}
	for _, token := range spec.AddedTokens {
		d.pieces[token.ID] = token.Content // as normalised
	}
	each := func(f func(string) string) {
		for id, piece := range d.pieces {
			d.pieces[id] = f(piece)
		}
	}
	if root == nil {
		d.lead = " "
		each(func(s string) string { return " " + s })
	}
	fused := false
	return d, root.each(func(p *part) error {
		switch {
		case p.Type == "ByteLevel" && !fused:
			d.byteLevel, fused = true, true
			each(func(s string) string { text, _ := fromAlphabet(s); return text })
		case p.Type == "Replace" && !fused && p.Pattern.String != "" && len(p.Content) <= len(p.Pattern.String):
			each(func(s string) string { return strings.ReplaceAll(s, p.Pattern.String, p.Content) })
		case p.Type == "Metaspace" && !fused && p.Replacement != "":
			each(func(s string) string { return strings.ReplaceAll(s, p.Replacement, " ") })
			if p.scheme() != "never" {
				d.lead = " "
			}
		case p.Type == "ByteFallback" && !fused:
			each(fallbackByte)
		case p.Type == "WordPiece" && !fused:
			d.lead = " "
			each(func(s string) string { return decodeWordPiece(s, p.Prefix, p.Cleanup) })
		case p.Type == "Fuse":
			fused = true
		case p.Type == "Strip" && fused && p.Start == 1 && p.Stop == 0:
			d.lead = p.Content
		default:
			return fmt.Errorf("the decoder %.40q is not supported, or not with these settings", p.Type)
		}
		return nil
	})
}

// fallbackByte returns the byte that a token such as <0x0A> stands for, or any other token as it is.
func fallbackByte(token string) string {
	if len(token) == len("<0x0A>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
		if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
			return string([]byte{byte(b)})
		}
	}
	return token
}

// Decode returns the text of ids, special tokens included. Ids that no token
// has are skipped, and bytes that form no character become U+FFFD.
func (t *Tokenizer) Decode(ids []int32) string {
	s := t.NewStream(nil)
	for _, id := range ids {
		s.add(id)
	}
	return s.Flush()
}

// Piece returns the bytes that a token adds to a text, which may be part of a character. It is "" for an id that no token has.
func (t *Tokenizer) Piece(id int32) string {
	if uint(id) >= uint(len(t.decoder.pieces)) {
		return ""
	}
	return t.decoder.pieces[id]
}

// Stream decodes ids one at a time, as a model produces them.
type Stream struct {
	decoder *decoder
	started bool
	held    []byte
}

// NewStream returns a decoder for the ids that follow prompt, which may be
// nil. The prompt decides whether a first space is part of the text.
func (t *Tokenizer) NewStream(prompt []int32) *Stream {
	return &Stream{decoder: t.decoder, started: len(prompt) > 0}
}

// Next returns the text that id completes, which is empty in the middle of a character.
func (s *Stream) Next(id int32) string {
	s.add(id)
	return s.take(false)
}

// Flush returns what Next has held back.
func (s *Stream) Flush() string { return s.take(true) }

func (s *Stream) add(id int32) {
	if uint(id) >= uint(len(s.decoder.pieces)) {
		return
	}
	piece := s.decoder.pieces[id]
	if !s.started && piece != "" {
		piece, s.started = strings.TrimPrefix(piece, s.decoder.lead), true
	}
	s.held = append(s.held, piece...)
}

func (s *Stream) take(all bool) string {
	var text strings.Builder
	for len(s.held) > 0 && (all || utf8.FullRune(s.held)) {
		c, size := utf8.DecodeRune(s.held)
		for s.decoder.byteLevel && size < len(s.held) && !utf8.FullRune(s.held[:size+1]) {
			size++
		}
		text.WriteRune(c)
		s.held = s.held[size:]
	}
	return text.String()
}
