package serve

import (
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/heddle-ml/heddle/models"
)

// A choice collects the tokens of one answer.
type choice interface {
	// add reports whether the token has ended the answer.
	add(models.Token) bool
	// take returns what has been added since the last call, as a chunk's choice or a whole response's. It
	// returns nil if that is nothing, as it is for a token that may begin a stop string or a tool call.
	take(chunk bool) object
}

// orNull returns nil for the empty text.
func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// finiteLogProb returns a number that JSON can hold. OpenAI writes -9999 for a token that is all but impossible.
func finiteLogProb(x float32) float32 {
	if math.IsNaN(float64(x)) {
		return -9999
	}
	return max(x, -9999)
}

// tokenText returns a token's text or, as OpenAI writes a part of a character, "bytes:" and its escaped bytes.
func tokenText(piece string) string {
	if utf8.ValidString(piece) {
		return piece
	}
	text := []byte("bytes:")
	for i := range len(piece) {
		text = fmt.Appendf(text, `\x%02x`, piece[i])
	}
	return string(text)
}
