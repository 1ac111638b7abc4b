package lora

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// This file holds what an adapter does to the vocabulary. It may have another size
// than the base's, and single rows of the embedding and the head may be trained.

// tokenIndices is PEFT's trainable_token_indices: the ids of the trained rows, by
// a suffix of their module's path. A plain list is for the embedding, and has the key "".
type tokenIndices map[string][]int

func (t *tokenIndices) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		return json.Unmarshal(text, (*map[string][]int)(t))
	}
	var ids []int
	err := json.Unmarshal(text, &ids)
	*t = tokenIndices{"": ids}
	return err
}

func (t tokenIndices) MarshalJSON() ([]byte, error) {
	if ids, ok := t[""]; ok {
		return json.Marshal(ids)
	}
	return json.Marshal(map[string][]int(t))
}

// tokenRowsSuffix follows a module's path in PEFT's file. Despite the name, the
// tensor holds the rows themselves.
const tokenRowsSuffix = ".token_adapter.trainable_tokens_delta"

// tokenIDs returns the tokens of some texts, without a BOS or an EOS.
func tokenIDs(tok *tokenizer.Tokenizer, texts ...string) (ids []int, _ error) {
	for _, text := range texts {
		tokens, err := tok.Tokenize(text)
		if err != nil {
			return nil, err
		}
		for _, token := range tokens {
			ids = append(ids, int(token.ID))
		}
	}
	return ids, nil
}

// trainAddedTokens makes a new adapter's config train the rows of AddTokens,
// in those of the embedding and the head that it does not train in full.
func (b *Base) trainAddedTokens(c *Config) error {
	ids, err := tokenIDs(b.Tokenizer, b.AddTokens...)
	if err != nil || len(ids) == 0 {
		return err
	}
	for id := b.Vocabulary(); id < b.Tokenizer.Len(); id++ { // all for which the embedding has to grow
		ids = append(ids, id)
	}
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	c.vocabulary = max(b.Vocabulary(), b.Tokenizer.Len())
	embeddingCopied, headCopied := c.copies(b.Embedding), c.copies(b.Head)
	if b.Tied && headCopied && !embeddingCopied {
		return fmt.Errorf("with --add-tokens, PEFT cannot load a copy of a tied head without one of the embedding; add %s to --modules-to-save", b.Embedding.Leaf())
	}
	c.TokenIndices = tokenIndices{}
	for _, m := range b.Tables() {
		if c.copies(m) {
			continue
		}
		if slices.ContainsFunc(c.Targets.names, func(suffix string) bool { return endsWith(m.Path, suffix) }) {
			return fmt.Errorf("--add-tokens trains the new rows of %s, and PEFT cannot load those beside a LoRA pair; "+
				"take it out of --modules, or move it to --modules-to-save", m.Leaf())
		}
		c.TokenIndices[m.Leaf()] = ids
	}
	if b.Tied && !embeddingCopied {
		c.TokenIndices = tokenIndices{"": ids}
	}
	return nil
}

// addTokenRows gives a the rows that its config lists. As in PEFT, a tied head shares
// those of the embedding unless it lists others.
func (b *Base) addTokenRows(a *Adapter, newVar func(param) *tensor.Var) error {
	listed := map[*weights.Module][]int{}
	for _, suffix := range slices.Sorted(maps.Keys(a.config.TokenIndices)) {
		i := slices.IndexFunc(b.Tables(), func(m *weights.Module) bool { return suffix == "" || endsWith(m.Path, suffix) })
		if i < 0 {
			return fmt.Errorf("trainable_token_indices names %.50q, which is neither the embedding nor the head", suffix)
		}
		listed[b.Tables()[i]] = a.config.TokenIndices[suffix]
	}
	shared := b.Tied && (len(listed[b.Head]) == 0 || slices.Equal(listed[b.Head], listed[b.Embedding]))
	if shared {
		listed[b.Head] = listed[b.Embedding]
	}
	for _, m := range b.Tables() {
		ids := listed[m]
		switch {
		case len(ids) == 0:
			continue
		case a.Pair(m) != nil || a.copies[m.WeightName()] != nil:
			return fmt.Errorf("trainable_token_indices covers %s, which the adapter changes in another way too", m.Path)
		case m == b.Head && shared:
			a.rows[m.Index] = a.TokenRows(b.Embedding)
			continue
		}
		slots := slices.Repeat([]int32{-1}, a.vocabulary)
		for slot, id := range ids {
			if id < 0 || id >= a.vocabulary || slots[id] >= 0 {
				return fmt.Errorf("trainable_token_indices lists %d twice, or outside the vocabulary of %d", id, a.vocabulary)
			}
			slots[id] = int32(slot)
		}
		values := newVar(fixed(peftPrefix+m.Path+tokenRowsSuffix, []int{len(ids), m.Shape[1]}, func() *tensor.Tensor { return b.initialRows(m, ids) }))
		a.rows[m.Index] = &TokenRows{ids, values, tensor.NewVar(m.Path+".slots", tensor.FromSlice(slots))}
	}
	return nil
}

// initialRows returns F32 rows of the embedding or the head for some tokens. A new
// token starts as the mean of the tokens that spelled its text before, so that new
// tokens differ from the start and no logit stands out.
func (b *Base) initialRows(m *weights.Module, ids []int) *tensor.Tensor {
	var rows []*tensor.Tensor
	for _, id := range ids {
		parts := []int{id}
		if id >= b.OriginalTokenizer.Len() {
			text := b.Tokenizer.Decode([]int32{int32(id)})
			parts, _ = tokenIDs(b.OriginalTokenizer, text) // a failure leaves the row zero
		}
		parts = slices.DeleteFunc(parts, func(id int) bool { return id >= m.Shape[0] })
		sum := tensor.Zeros(tensor.F32, 1, m.Shape[1])
		for _, part := range parts {
			sum = sum.Add(m.Weight.Rows(part, part+1).Cast(tensor.F32))
		}
		rows = append(rows, sum.MulConst(1/float64(max(len(parts), 1))))
	}
	return tensor.Concat(0, rows...)
}

// initialTable returns the initial value of a full copy of the embedding or the head.
func (b *Base) initialTable(m *weights.Module, vocabulary int) *tensor.Tensor {
	old := min(b.OriginalTokenizer.Len(), m.Shape[0])
	end := min(b.Tokenizer.Len(), vocabulary)
	if b.Tokenizer.Len() == b.OriginalTokenizer.Len() || end <= old {
		return padTo(m.Weight.Whole(), 0, vocabulary)
	}
	var ids []int
	for id := old; id < end; id++ {
		ids = append(ids, id)
	}
	parts := []*tensor.Tensor{m.Weight.Rows(0, old).Cast(tensor.F32), b.initialRows(m, ids)}
	if end < m.Shape[0] { // the base has spare rows
		parts = append(parts, m.Weight.Rows(end, m.Shape[0]).Cast(tensor.F32))
	}
	return tensor.Concat(0, parts...)
}

// storedVocabulary returns the vocabulary of an adapter's file. PEFT records it only
// in the shapes of the embedding and the head, which it saves if they were resized.
func (b *Base) storedVocabulary(s *Saved) int {
	for _, m := range b.Tables() {
		for _, suffix := range tableSuffixes {
			if t, ok := s.Tensors[peftPrefix+m.Path+suffix]; ok && len(t.Shape) == 2 && t.Shape[0] > 0 && t.Shape[0] <= weights.MaxSize {
				return t.Shape[0]
			}
		}
	}
	size := b.Vocabulary()
	for _, ids := range s.Config.TokenIndices {
		for _, id := range ids {
			if id < b.Vocabulary()+len(ids) { // or the list leaves new rows out, which is refused later
				size = max(size, id+1)
			}
		}
	}
	return size
}

// checkVocabulary refuses an adapter that has no values for some of its rows. PEFT
// would draw those at random.
func (b *Base) checkVocabulary(a *Adapter) error {
	for _, m := range b.Tables() {
		size := a.Weight(m).Shape[0]
		covered := size
		if r := a.TokenRows(m); r != nil {
			for _, id := range r.IDs {
				if id >= size {
					covered++
				}
			}
		}
		if covered != a.vocabulary {
			return fmt.Errorf("its vocabulary has %d tokens, but %s has %d rows; save it in PEFT with save_embedding_layers=True", a.vocabulary, m.Path, covered)
		}
	}
	return nil
}
