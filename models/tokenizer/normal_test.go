package tokenizer

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInertCharactersChangeNoText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := strings.Split("e|a longer run of plain letters|é|\u0301|\u0323|我|\uf900|ﬁ|가|\u1100|\u1161|\u11a8|\u09c7|\u09be|🧵|\U0001d15e", "|")
	for name, form := range forms {
		rewrite := normalizing(form.Form, form.inert())
		for c := range rune(1 << 16) {
			pieces := []string{parts[random.IntN(len(parts))], string(c)}
			for range random.IntN(4) {
				pieces = append(pieces, parts[random.IntN(len(parts))])
			}
			text := strings.Join(pieces, "")
			d := draft{text: text}
			require.NoError(t, rewrite(&d))
			if got, want := d.result(), form.String(text); got != want {
				t.Fatalf("%s of %+q is %+q, not %+q", name, text, want, got)
			}
		}
	}
}
