package export

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/vocab"
)

// This file describes a tokenizer in GGUF's keys, as llama.cpp reads them.

const tokenizerKeys = vocab.GGUFPrefix

func (e *exporter) describeTokenizer(f *gguf.File) {
	v, size := vocab.Of(e.tokenizer), e.model.Vocabulary(e.adapter)
	tokens, kinds := make([]string, size), make([]int32, size)
	for id := range size {
		tokens[id], kinds[id] = fmt.Sprintf("[PAD%d]", id), int32(vocab.Unused)
		if id < len(v.Tokens) && v.Tokens[id] != "" {
			tokens[id], kinds[id] = v.Tokens[id], int32(v.Kinds[id])
		}
	}
	if v.WordPiece {
		e.differs("a WordPiece tokenizer is written as SentencePiece, so llama.cpp would cut text differently")
	}
	if v.ByteLevel {
		if v.Splitter == "" || v.SpacePrefix {
			e.differs("llama.cpp does not know this tokenizer's pre-tokenizer, and would cut text differently")
		}
		merges := make([]string, len(v.Merges))
		for i, pair := range v.Merges {
			merges[i] = pair[0] + " " + pair[1]
		}
		f.Set(tokenizerKeys+"model", "gpt2")
		f.Set(tokenizerKeys+"pre", cmp.Or(v.Splitter, "gpt-2"))
		f.Set(tokenizerKeys+"merges", merges)
	} else {
		f.Set(tokenizerKeys+"model", "llama")
		f.Set(tokenizerKeys+"pre", "default")
		f.Set(tokenizerKeys+"scores", mergeScores(tokens, v.Merges))
	}
	f.Set(tokenizerKeys+"tokens", tokens)
	f.Set(tokenizerKeys+"token_type", kinds)
	e.describeSpecialTokens(f, v, size)
}

// mergeScores turns ranks of merges into SentencePiece's scores: the token of an
// earlier merge scores higher, and one that no merge makes scores lowest.
func mergeScores(tokens []string, merges [][2]string) []float32 {
	ranks := map[string]int{}
	for rank, pair := range slices.Backward(merges) {
		ranks[pair[0]+pair[1]] = rank + 1
	}
	scores := make([]float32, len(tokens))
	for id, token := range tokens {
		scores[id] = -float32(cmp.Or(ranks[token], len(merges)+1))
	}
	return scores
}

// describeSpecialTokens gives tokens llama.cpp's roles, three of which stop generation.
func (e *exporter) describeSpecialTokens(f *gguf.File, v *vocab.Vocabulary, size int) {
	set := func(role string, id int32) {
		if id >= 0 && int(id) < size {
			f.Set(tokenizerKeys+role+"_token_id", int(id))
		}
	}
	named := e.tokenizer.Named()
	if len(v.Prefix) > 0 {
		named["bos_token"] = v.Prefix[0]
	}
	for _, role := range [][2]string{{"bos", "bos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}} {
		if id, ok := named[role[1]]; ok {
			set(role[0], id)
		}
	}
	stopRoles := []string{"eos", "eot", "eom"}
	for i, id := range e.model.Generation(e.adapter).Stop {
		if i < len(stopRoles) {
			set(stopRoles[i], id)
		} else {
			e.notice("GGUF holds three stop tokens, so token %d stops generation only through the Modelfile", id)
		}
	}
}
