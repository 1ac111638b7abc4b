package models

import (
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// Two answers to a prompt need its keys and values only once. Each query of attention sees one
// interval of keys, so a pair is laid out as the first answer backwards, the prompt, and the second
// answer. A token of the first answer then sees from itself to the prompt's end, and any other
// token from the prompt's start to itself.

// SharesPrompts reports whether m can run the batches of [Bucket.PackPairs] with rows of up to so many
// tokens. It cannot if it has recurrent layers, a shorter sliding window, or RoPE that goes by a row's length.
func (m *Model) SharesPrompts(longest int) bool {
	return m.inner().Architecture().IgnoresLayout(longest)
}

// SharedTokens returns how many tokens [Bucket.PackPairs] saves on two rows. They are the first
// that both have, as long as they predict no target.
func SharedTokens(a, b dataset.Row) (n int) {
	for n+1 < min(len(a.IDs), len(b.IDs)) && a.IDs[n] == b.IDs[n] && !a.Targets[n+1] && !b.Targets[n+1] {
		n++
	}
	return n
}

// PackPairs is like [Bucket.Pack] for rows that come in pairs, and holds the [SharedTokens] of each pair
// once. Those get the dropout masks of the second row. It needs a model that [Model.SharesPrompts].
func (b Bucket) PackPairs(rows []dataset.Row, numbers []int) *Batch {
	if len(rows)%2 != 0 {
		panic(&tensor.ShapeError{Op: "PackPairs", Reason: "the number of rows must be even"})
	}
	return b.pack(rows, numbers, true)
}

// PairPlaceholders is [Bucket.Placeholders] for the batches of [Bucket.PackPairs].
func (b Bucket) PairPlaceholders() *Batch {
	batch := b.Placeholders()
	batch.backwards = tensor.Placeholder(tensor.I32, b.Tokens)
	return batch
}

// visible returns the interval of keys that each token sees.
func (b *Batch) visible() (start, end *tensor.Tensor) {
	index := tensor.Arange(b.bucket.Tokens)
	start, end = index.Sub(b.positions), index.AddConst(1)
	if b.backwards == nil {
		return start, end
	}
	shift := b.positions.Mul(b.backwards)
	return start.Add(shift), end.Add(shift)
}
