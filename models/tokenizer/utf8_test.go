package tokenizer

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestDecodeRune(t *testing.T) {
	for want := range unicode.MaxRune + 1 {
		if c, size := decodeRune(" "+string(want), 1); !utf16.IsSurrogate(want) && (c != want || size != utf8.RuneLen(want)) {
			t.Fatalf("%U is read as %U, of %d bytes", want, c, size)
		}
	}
}

// Each byte of the text is replaced by every other, and the text is cut there.
func TestIsUTF8(t *testing.T) {
	text := "我一\u1000\ud7ff\u0800\ue800\uffff\u1000\u1800" + strings.Repeat("a", 40) + "é🧵\ufffd我我我"
	for i := range len(text) {
		require.Equal(t, utf8.ValidString(text[:i]), isUTF8(text[:i]))
		for b := range 256 {
			s := text[:i] + string([]byte{byte(b)}) + text[i+1:]
			require.Equal(t, utf8.ValidString(s), isUTF8(s), "%q", s)
		}
	}
}
