package tokenizer

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/internal/vocab"
)

type object = map[string]any

var folders = []string{"llama3", "qwen3", "metaspace", "legacy", "smollm"}

func load(t testing.TB, folder string) *Tokenizer {
	t.Helper()
	tok, err := Load(os.DirFS("testdata/" + folder))
	require.NoError(t, err)
	return tok
}

func readSpec(t testing.TB, folder string) (spec object) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + folder + "/tokenizer.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &spec))
	return spec
}

// patched returns a folder's tokenizer.json alone, with parts of it or of its model replaced.
func patched(t testing.TB, folder string, patch object) fstest.MapFS {
	t.Helper()
	spec := readSpec(t, folder)
	model := spec["model"].(object)
	if fields, ok := patch["model"].(object); ok {
		maps.Copy(model, fields)
	}
	maps.Copy(spec, patch)
	spec["model"] = model
	data, err := json.Marshal(spec)
	require.NoError(t, err)
	return fstest.MapFS{"tokenizer.json": {Data: data}}
}

func encode(t testing.TB, tok *Tokenizer, text string) []int32 {
	t.Helper()
	ids, err := tok.Encode(text)
	require.NoError(t, err)
	return append([]int32{}, ids...)
}

func TestAgreesWithTokenizers(t *testing.T) {
	var golden struct {
		Texts []string
		Cases []struct {
			Name, Folder string
			Patch        object
			IDs          [][]int32
			Decoded      []string
			Offsets      [][2]int // of the third text, which is ASCII
		}
	}
	data, err := os.ReadFile("testdata/golden.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &golden))
	for _, c := range golden.Cases {
		t.Run(c.Name, func(t *testing.T) {
			tok, err := Load(patched(t, c.Folder, c.Patch))
			require.NoError(t, err)
			for range 2 { // the second time from the cache
				for i, text := range golden.Texts {
					assert.Equal(t, c.IDs[i], encode(t, tok, text), "%q", text)
					assert.Equal(t, c.Decoded[i], tok.Decode(c.IDs[i]))
				}
				tokens, err := tok.Tokenize(golden.Texts[2])
				require.NoError(t, err)
				var offsets [][2]int
				for _, token := range tokens {
					offsets = append(offsets, [2]int{token.Start, token.End})
				}
				assert.Equal(t, c.Offsets, offsets)
			}
		})
	}
}

func TestATextLeavesNothingForTheNext(t *testing.T) {
	for _, folder := range folders {
		used := load(t, folder).encoder(false)
		for _, words := range []int{1000, 1, 100, 3, 0, 70} {
			text := strings.Repeat("the 12 tins ", words)
			fresh := load(t, folder).encoder(false)
			require.NoError(t, errors.Join(used.encode(text), fresh.encode(text)))
			assert.True(t, slices.Equal(fresh.ids, used.ids), "%s, %d words", folder, words)
		}
	}
}

func TestMergesInBothSpellings(t *testing.T) {
	var lines []string
	for _, pair := range readSpec(t, "llama3")["model"].(object)["merges"].([]any) {
		lines = append(lines, pair.([]any)[0].(string)+" "+pair.([]any)[1].(string))
	}
	joined, err := Load(patched(t, "llama3", object{"model": object{"merges": lines}}))
	require.NoError(t, err)
	paired, text := load(t, "llama3"), "the weaver weighed threads"
	assert.Equal(t, encode(t, paired, text), encode(t, joined, text))
	assert.Len(t, paired.vocab.Merges, len(lines))
	assert.Equal(t, paired.vocab.Merges, joined.vocab.Merges)
}

func TestOffsetsAreInTheTextAsGiven(t *testing.T) {
	const text = "cafe\u0301 x" // NFC makes it a byte shorter
	tokens, err := load(t, "qwen3").Tokenize(text)
	require.NoError(t, err)
	last := tokens[len(tokens)-1]
	assert.Equal(t, "x", text[last.Start:last.End])
	assert.Equal(t, len("cafe\u0301"), tokens[len(tokens)-3].End)
}

func TestStream(t *testing.T) {
	for _, folder := range folders {
		tok := load(t, folder)
		ids := encode(t, tok, "a 龘 🦉 b")
		stream, text := tok.NewStream(nil), ""
		for _, id := range ids {
			piece := stream.Next(id)
			assert.True(t, utf8.ValidString(piece) && !strings.Contains(piece, "\ufffd"), "%s: %q", folder, piece)
			text += piece
		}
		assert.Equal(t, tok.Decode(ids), text+stream.Flush(), folder)
	}

	tok := load(t, "legacy")
	word := encode(t, tok, "the")[1:]
	assert.Equal(t, "the", tok.NewStream(nil).Next(word[0]))
	assert.Equal(t, " the", tok.NewStream(word).Next(word[0]), "a word that follows a prompt keeps its space")

	tok = load(t, "smollm")
	owl := encode(t, tok, "🦉")
	assert.Equal(t, "\ufffd", tok.Decode(owl[:len(owl)-1]))
	assert.Empty(t, tok.Decode([]int32{-1, 1 << 20}), "an embedding may have more rows than there are tokens")
}

func TestVocabulary(t *testing.T) {
	for folder, splitter := range map[string]string{"llama3": "llama-bpe", "qwen3": "qwen2", "smollm": "smollm"} {
		v := load(t, folder).vocab
		assert.True(t, v.ByteLevel)
		assert.Equal(t, splitter, v.Splitter)
	}
	assert.Equal(t, []vocab.Kind{vocab.Normal, vocab.Control, vocab.Control, vocab.UserDefined}, load(t, "qwen3").vocab.Kinds[399:403])

	tok := load(t, "legacy")
	v := tok.vocab
	assert.Equal(t, []vocab.Kind{vocab.Unknown, vocab.Control, vocab.Control, vocab.Control, vocab.Control, vocab.Byte}, v.Kinds[:6])
	assert.True(t, v.SpacePrefix && !v.ByteLevel)
	assert.Equal(t, []int32{1}, v.Prefix)
	assert.Equal(t, map[string]int32{"unk_token": 0, "bos_token": 1, "eos_token": 2}, tok.Named())
	assert.Same(t, &tok.vocab, vocab.Of(tok))
}

func TestConcurrentUse(t *testing.T) {
	tok, text := load(t, "legacy"), strings.Repeat("the night ferry sold 7 naïve maps. ", 50)
	want := encode(t, tok, text)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			ids, err := tok.Encode(text)
			assert.NoError(t, err)
			assert.Equal(t, want, ids)
		})
	}
	group.Wait()
}

// FuzzEncode holds the offsets, the cache and the two outputs to one another.
func FuzzEncode(f *testing.F) {
	var toks []*Tokenizer
	for _, folder := range folders {
		toks = append(toks, load(f, folder))
	}
	f.Add("the café's 12 tins<s>  e\u0301\n<think>\x00")
	f.Add(strings.Repeat("a few words, 1 digit; ", 100))
	f.Add("\xff")
	f.Fuzz(func(t *testing.T, text string) {
		for i, tok := range toks {
			tokens, err := tok.Tokenize(text)
			if !utf8.ValidString(text) {
				require.ErrorContains(t, err, "UTF-8")
				continue
			}
			require.NoError(t, err)
			ids, end := append([]int32{}, tok.vocab.Prefix...), 0
			for _, token := range tokens {
				require.True(t, token.Start <= end && end <= token.End && token.Start < token.End, "%v", tokens)
				ids, end = append(ids, token.ID), token.End
			}
			require.Equal(t, len(text), end)
			require.Equal(t, ids, encode(t, tok, text))
			if folders[i] == "llama3" {
				require.Equal(t, text, tok.Decode(ids[1:]))
			}
		}
	})
}

// The first two splits share a cutter, the third has its own, and the fourth has none.
func TestSplitsInOnePassAsInSeveral(t *testing.T) {
	with := func(suffix string) *Tokenizer {
		var parts []object
		for _, expr := range []string{`\p{N}{1,3}`, ` ?\p{L}+|\s+(?!\S)`, `we`, `e+d`} {
			parts = append(parts, object{"type": "Split", "pattern": object{"Regex": expr + suffix}, "behavior": "Isolated"})
		}
		parts = append(parts, object{"type": "ByteLevel", "use_regex": false})
		tok, err := Load(patched(t, "smollm", object{
			"added_tokens": nil, "pre_tokenizer": object{"type": "Sequence", "pretokenizers": parts},
		}))
		require.NoError(t, err)
		return tok
	}
	chained, plain := with(""), with(`|\b\B`) // which matches nothing, and takes backtracking
	require.Len(t, chained.steps, len(plain.steps)-1)
	text := strings.Repeat("the weaver  weeded 12345 threads,   7é我", batchSize)
	assert.Equal(t, encode(t, plain, text), encode(t, chained, text))
}
