package dfa

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// published holds the patterns of real tokenizers.
var published = map[string]string{
	"GPT-2":   `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`,
	"Llama 3": `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
	"GPT-4o": `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
		`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
	"Tekken": `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
		`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
	"DeepSeek's scripts": `[一-龥぀-ゟ゠-ヿ]+`,
	"DeepSeek's words": "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|" +
		" ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
}

func randomText(random *rand.Rand, length int) string {
	parts := strings.Split("a|a|b|B|word|CAPS|ǅ|ʰ|我|𝒜|\u0301|é|1|²|'|'s|'LL|'ſ| | |  |\n|\r\n|\t|\u00a0|\u0085|.|/|[|\x00|🧵", "|")
	var text strings.Builder
	for range length {
		text.WriteString(parts[random.IntN(len(parts))])
	}
	return text.String()
}

func randomExpression(random *rand.Rand, depth int) string {
	pick := func(list string) string {
		items := strings.Split(list, "~")
		return items[random.IntN(len(items))]
	}
	var expr strings.Builder
	for range 1 + random.IntN(3) {
		if depth > 0 && random.IntN(4) == 0 {
			expr.WriteString(pick("(~(?:") + randomExpression(random, depth-1) + ")")
		} else {
			expr.WriteString(pick(`a~b~ ~.~\s~\S~\d~\p{L}~\P{Ll}~[^a\s]~[a-c\n]~\u6211~(?i:b)`))
		}
		expr.WriteString(pick("~~~~?~*~+~??~*?~+?~{2}~{1,3}") + pick(`~~~~~~(?!a)~(?!\S)`))
	}
	if random.IntN(2) == 0 {
		expr.WriteString("|" + randomExpression(random, depth))
	}
	return expr.String()
}

func matches(s *Searcher, text string) (found [][2]int) {
	s.Search(text, func(start, end int) { found = append(found, [2]int{start, end}) })
	return found
}

// requireBacktrackingsMatches holds a searcher to regexp2, which shares no code with it.
func requireBacktrackingsMatches(t *testing.T, s *Searcher, expr, text string) {
	t.Helper()
	re := regexp2.MustCompile(expr)
	re.MatchTimeout = time.Second
	var want [][2]int
	chars := []rune(text)
	if err := re.FindRunesMatches(chars, 0, func(m regexp2.MatchView) bool {
		start, length, _ := m.GroupRange(0)
		want = append(want, [2]int{len(string(chars[:start])), len(string(chars[:start+length]))})
		return true
	}); err != nil {
		t.Logf("backtracking gives no answer for %q", expr)
		return
	}
	require.Equal(t, want, matches(s, text), "%q on %q", expr, text)
	requirePieces(t, text, expr)
}

// searchedPieces divides text by searching it for each expression in turn.
func searchedPieces(t *testing.T, text string, searchers []*Searcher) (pieces []string) {
	if text == "" {
		return nil
	} else if len(searchers) == 0 {
		return []string{text}
	}
	done := 0
	for _, m := range append(matches(searchers[0], text), [2]int{len(text), len(text)}) {
		require.True(t, done == m[0] || !searchers[0].Covers())
		pieces = append(pieces, searchedPieces(t, text[done:m[0]], searchers[1:])...)
		pieces, done = append(pieces, searchedPieces(t, text[m[0]:m[1]], searchers[1:])...), m[1]
	}
	return pieces
}

// requirePieces holds a cutter to the searchers, and reports whether there is one.
func requirePieces(t *testing.T, text string, exprs ...string) bool {
	t.Helper()
	c := NewCutter(exprs...)
	if c == nil {
		return false
	}
	var searchers []*Searcher
	for _, expr := range exprs {
		searchers = append(searchers, NewSearcher(expr))
	}
	for _, text := range []string{text, text[:strings.LastIndexByte(text, ' ')+1], strings.Repeat(text, 2*RoomSize/max(len(text), 50))} {
		var got []string
		c.Cut(text, new(Room), func(bounds []int) {
			for i, end := range bounds[1:] {
				got = append(got, text[bounds[i]:end])
			}
		})
		require.Equal(t, searchedPieces(t, text, searchers), got, "%q on %q", exprs, text)
	}
	return true
}

func TestPublishedPatterns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, expr := range published {
		s := NewSearcher(expr)
		require.NotNil(t, s, name)
		require.NotNil(t, NewCutter(expr), name)
		assert.Equal(t, !strings.HasPrefix(name, "DeepSeek"), s.Covers(), name)
		for _, length := range []int{0, 1, 2, 3, 10, 5000} {
			requireBacktrackingsMatches(t, s, expr, randomText(random, length))
		}
	}
}

func TestPublishedChains(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, exprs := range [][]string{
		{`\p{N}`, published["GPT-2"]},
		{`\p{N}{1,3}`, published["DeepSeek's scripts"], published["DeepSeek's words"]},
	} {
		assert.True(t, requirePieces(t, randomText(random, 20000), exprs...), exprs)
	}
}

func TestEveryByteAPiece(t *testing.T) {
	for _, unit := range []string{"1", "1²", "²", "11²", "我"} {
		assert.True(t, requirePieces(t, strings.Repeat(unit, 3*RoomSize), `.`))
	}
}

func TestRandomChains(t *testing.T) {
	random, counts := rand.New(rand.NewPCG(1, 2)), [2]int{}
	outer := []string{`\p{N}`, `a{1,2}`, `\s+`, `[a-z]\p{L}*|\n`, `\p{Han}+?`}
	for i := range 400 {
		exprs := []string{outer[i%len(outer)], randomExpression(random, 1)}
		for i := range counts {
			if requirePieces(t, randomText(random, 200), exprs[i:]...) {
				counts[i]++
			}
		}
	}
	assert.Greater(t, counts[0], 50)
	assert.Greater(t, counts[1], 50)
}

func TestWhatOnePassCannotCut(t *testing.T) {
	for _, exprs := range [][]string{{}, {`a*`}, {`a*b|a`}, {`a+b`}, {`ab`, `c`}, {`a`, `^`}} {
		assert.Nil(t, NewCutter(exprs...), exprs)
	}
}

func TestRandomExpressions(t *testing.T) {
	random, compiled := rand.New(rand.NewPCG(1, 2)), 0
	for range 200 {
		expr := randomExpression(random, 1)
		if s := NewSearcher(expr); s != nil {
			compiled++
			requireBacktrackingsMatches(t, s, expr, randomText(random, 60))
		}
	}
	assert.Greater(t, compiled, 80)
}

func TestClassWithinAClass(t *testing.T) {
	assert.Equal(t, [][2]int{{0, 2}, {3, 6}, {7, 9}}, matches(NewSearcher(` ?[^(\s|[.,])]+`), "ab, [](cd"))
}

func TestWhatIsLeftToOtherEngines(t *testing.T) {
	for _, expr := range []string{
		``, `a*`, `(a?)+b`, `(?!a)`, `^a`, `a$`, `\ba`, `\w`, `\h`, `\xe9`, `(a)\1`, `a++`, `a{,2}`, `a(?=b)`, `(?<!a)b`, `a(?!bc)`,
		`(?m:.)`, `[a&&b]`, `[[:alpha:]]`, `[a[^b]]`, `[]a]`, `[\S]`, `(a`, `[ab]*a[ab]{16}`, `a{600}`,
	} {
		assert.Nil(t, NewSearcher(expr), expr)
	}
}

func TestSearchGivesUpOnQuadraticWork(t *testing.T) {
	for length, gaveUp := range map[int]bool{maxReads: false, 3 * maxReads: true} {
		found := 0
		assert.Equal(t, gaveUp, !NewSearcher(`a*b|a`).Search(strings.Repeat("a", length), func(_, _ int) { found++ }))
		assert.Equal(t, gaveUp, found < length)
	}
}

// FuzzCompile takes any expression, on which engines may differ, and a seed for one on which they must not.
func FuzzCompile(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, expr := range published {
		f.Add(expr, random.Uint64(), randomText(random, 40))
	}
	f.Fuzz(func(t *testing.T, expr string, seed uint64, text string) {
		if !utf8.ValidString(text) || len(text) > 1000 {
			return
		}
		requirePieces(t, text, expr)
		random := rand.New(rand.NewPCG(seed, 0))
		requirePieces(t, text, randomExpression(random, 0), expr)
		expr = randomExpression(random, 2)
		if s := NewSearcher(expr); s != nil {
			requireBacktrackingsMatches(t, s, expr, text)
		}
	})
}
