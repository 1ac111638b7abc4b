package tokenizer

import "slices"

// Kind says what a token is for. The values are those of GGUF's token_type.
type Kind int32

// The kinds of token.
const (
	Normal      Kind = iota + 1
	Unknown          // stands for a character that has no token
	Control          // a special token
	UserDefined      // an added token that is not special
	Unused           // an id that no token has
	Byte             // one byte of a character that has no token
)

// Vocabulary describes a tokenizer for writers of other formats.
type Vocabulary struct {
	Tokens      []string    // by id, spelled as in tokenizer.json; "" if Unused
	Kinds       []Kind      // by id
	Merges      [][2]string // by rank
	ByteLevel   bool        // otherwise SentencePiece-style
	Splitter    string      // llama.cpp's name for a byte-level pre-tokenizer, or "" if it is not known
	SpacePrefix bool        // a space is put before the text
	Prefix      []int32     // what Encode puts before the text
	Suffix      []int32     // and after it
}

// Vocabulary returns a copy of the tokens and merges.
func (t *Tokenizer) Vocabulary() Vocabulary {
	v := t.vocab
	v.Tokens, v.Kinds, v.Merges = slices.Clone(v.Tokens), slices.Clone(v.Kinds), slices.Clone(v.Merges)
	v.Prefix, v.Suffix = slices.Clone(v.Prefix), slices.Clone(v.Suffix)
	return v
}
