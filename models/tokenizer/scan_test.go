package tokenizer

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// FuzzScanners holds each scanner to the pattern that it stands for.
func FuzzScanners(f *testing.F) {
	parts := strings.Split("a|B|word|CAPS|ǅ|ʰ|我|\u0301|é|1|²|'|'s|'LL|'ſ| |  |\n|\r\n|\t|\u00a0|\u0085|.|/|@|[|`|{|🧵", "|")
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		var text strings.Builder
		for range 300 {
			text.WriteString(parts[random.IntN(len(parts))])
		}
		f.Add(text.String())
	}
	type twin struct {
		scan     scanner
		patterns []string
	}
	twins := []twin{{scanSmolLM, []string{`\p{N}`, gpt2Pattern}}}
	compiled := map[string]pattern{`\p{N}`: eachDigit}
	for expr, scan := range scanners {
		find, err := compile(expr)
		require.NoError(f, err)
		twins, compiled[expr] = append(twins, twin{scan, []string{expr}}), find
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		for _, twin := range twins {
			var want, got []string
			var steps []step
			for _, expr := range twin.patterns {
				steps = append(steps, splitting(compiled[expr], "Isolated", false))
			}
			new(encoder).feed(append(steps, func(_ *encoder, _ []step, s string, _ int) { want = append(want, s) }), text, 0)
			for i := 0; i < len(text); i += len(got[len(got)-1]) {
				got = append(got, text[i:twin.scan(text, i)])
			}
			require.Equal(t, want, got, twin.patterns)
		}
	})
}
