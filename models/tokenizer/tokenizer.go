// Package tokenizer turns text and chats into a model's token ids, and back.
package tokenizer

import (
	"encoding/json"
	"errors"
	"io/fs"
)

// Tokenizer is immutable and safe for concurrent use.
type Tokenizer struct{}

// Load reads tokenizer.json and, if present, tokenizer_config.json and chat_template.jinja.
func Load(fsys fs.FS) (*Tokenizer, error) { return nil, errors.ErrUnsupported }

// Encode returns the ids of text, with the tokens that the tokenizer puts around it, such as BOS.
func (t *Tokenizer) Encode(text string) ([]int32, error) { return nil, errors.ErrUnsupported }

// Token is an id and the bytes text[Start:End] that it stands for.
type Token struct {
	ID         int32
	Start, End int
}

// Tokenize returns the tokens of text with their offsets, and adds none.
func (t *Tokenizer) Tokenize(text string) ([]Token, error) { return nil, errors.ErrUnsupported }

// Decode returns the text of ids, special tokens included.
func (t *Tokenizer) Decode(ids []int32) string { return "" }

// Stream decodes ids one at a time.
type Stream struct{}

// NewStream returns a decoder for the ids that follow prompt.
func (t *Tokenizer) NewStream(prompt []int32) *Stream { return nil }

// Next returns the text that id completes, which may be empty.
func (s *Stream) Next(id int32) string { return "" }

// Flush returns what Next has held back.
func (s *Stream) Flush() string { return "" }

// Len returns one more than the largest id.
func (t *Tokenizer) Len() int { return 0 }

// Named returns the ids that tokenizer_config.json names: "bos_token", "eos_token" and so on.
func (t *Tokenizer) Named() map[string]int32 { return nil }

// Special reports whether id is a control token.
func (t *Tokenizer) Special(id int32) bool { return false }

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
	// ToolCalls is a JSON list of the calls that an assistant makes.
	ToolCalls json.RawMessage `json:"tool_calls,omitempty"`
}

// Chat is a conversation to render.
type Chat struct {
	Messages []Message
	Tools    json.RawMessage // a JSON list of the tools on offer
	Prompt   bool            // end by opening the assistant's turn
}

// Template returns the source of the chat template, or "" if there is none.
func (t *Tokenizer) Template() string { return "" }

// WithTemplate returns a tokenizer with another chat template: Jinja source,
// or chatml, llama3, mistral, gemma or phi3.
func (t *Tokenizer) WithTemplate(template string) (*Tokenizer, error) {
	return nil, errors.ErrUnsupported
}

// Render returns the text of a chat.
func (t *Tokenizer) Render(chat Chat) (string, error) { return "", errors.ErrUnsupported }

// EncodeChat returns the ids of the rendered chat.
func (t *Tokenizer) EncodeChat(chat Chat) ([]int32, error) { return nil, errors.ErrUnsupported }

// EndOfTurn returns the special token with which the template ends an assistant's turn.
func (t *Tokenizer) EndOfTurn() (int32, error) { return 0, errors.ErrUnsupported }

// Kind says what a token is for. The values are those of GGUF's token_type.
type Kind int32

// The kinds of token.
const (
	Normal Kind = iota + 1
	Unknown
	Control
	UserDefined
	Unused
	Byte
)

// Vocabulary describes a tokenizer for writers of other formats.
type Vocabulary struct {
	Tokens      []string    // by id; "" where no token has the id
	Kinds       []Kind      // by id
	Merges      [][2]string // by rank
	ByteLevel   bool        // otherwise SentencePiece-style
	Splitter    string      // llama.cpp's name for the pre-tokenizer, or "" if it has none
	SpacePrefix bool        // a space is put before the text
	Prefix      []int32     // what Encode puts before the text
	Suffix      []int32     // and after it
}

// Vocabulary returns a copy of the tokens and merges.
func (t *Tokenizer) Vocabulary() Vocabulary { return Vocabulary{} }
