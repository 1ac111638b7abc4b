package models

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// A Bucket is the padded size of a batch. All batches of a bucket have the same
// shapes, so one compiled program serves them.
type Bucket struct {
	Tokens  int // of all the rows together
	Targets int // those of the tokens that have a loss
}

// BucketFor returns the smallest bucket for rows with so many tokens and targets
// in all. Its tokens are a multiple of 64 up to 256 and of 128 up to 2048, and then have
// eight sizes from one power of two to the next. Its targets are one to four quarters of them.
func BucketFor(tokens, targets int) Bucket {
	n := max(tokens, targets, 1)
	power := 1 << bits.Len(uint(n-1))
	step := max(64, min(power/4, 128), power/16)
	quarter := (n + step - 1) / step * step / 4
	return Bucket{4 * quarter, (max(targets, 1) + quarter - 1) / quarter * quarter}
}

// dense reports whether there is a slot for a target at every token. Then the tokens
// that predict something need not be gathered.
func (b Bucket) dense() bool { return b.Targets == b.Tokens }

// A Batch is rows laid end to end and padded to a bucket. Each token of padding
// is a row of its own, without a target.
type Batch struct {
	bucket Bucket
	// Of each token: its id and position, and the length and number of its row.
	ids, positions, lengths, numbers *tensor.Tensor
	backwards                        *tensor.Tensor // 1 for a token that lies before its prompt, or nil; see [Bucket.PackPairs]
	// Of each target: the token before it, its id, and 1 or for padding 0.
	predictors, labels, weights *tensor.Tensor

	rowEnds []int // among the targets
	longest int   // the most tokens in a row, or 0 for placeholders
	slots   []int // of the targets that are not padding
}

// Placeholders returns a batch without values, to compile a program with.
func (b Bucket) Placeholders() *Batch {
	ints := func(n int) *tensor.Tensor { return tensor.Placeholder(tensor.I32, n) }
	return &Batch{
		bucket: b,
		ids:    ints(b.Tokens), positions: ints(b.Tokens), lengths: ints(b.Tokens), numbers: ints(b.Tokens),
		predictors: ints(b.Targets), labels: ints(b.Targets), weights: tensor.Placeholder(tensor.F32, b.Targets),
	}
}

// Pack lays rows end to end. Their numbers are their indices in the data set, and
// seed their dropout masks; nil counts from 0. Pack panics if the rows do not fit, or
// if they and their numbers, or a row's ids and targets, are not equally many.
func (b Bucket) Pack(rows []dataset.Row, numbers []int) *Batch { return b.pack(rows, numbers, false) }

func (b Bucket) pack(rows []dataset.Row, numbers []int, pairs bool) *Batch {
	ragged := func(row dataset.Row) bool { return len(row.Targets) != len(row.IDs) }
	if numbers != nil && len(numbers) != len(rows) || slices.ContainsFunc(rows, ragged) {
		panic(&tensor.ShapeError{Op: "Pack", Reason: "each row needs one number, and as many Targets as IDs"})
	}
	ids, positions, rowNumbers := make([]int32, b.Tokens), make([]int32, b.Tokens), make([]int32, b.Tokens)
	lengths, backwards := slices.Repeat([]int32{1}, b.Tokens), make([]int32, b.Tokens)
	predictors, labels, weights := make([]int32, b.Targets), make([]int32, b.Targets), make([]float32, b.Targets)
	var rowEnds, slots []int
	token, target, longest := 0, 0, 0
	for i, row := range rows {
		number, tokens, isBackwards, firstSlot := i, slices.All(row.IDs), pairs && i%2 == 0, len(slots)
		if numbers != nil {
			number = numbers[i]
		}
		shared := 0
		if isBackwards {
			tokens, shared = slices.Backward(row.IDs), SharedTokens(row, rows[i+1])
		}
		for position, id := range tokens {
			if position < shared { // the next row starts with these
				break
			}
			predicts := position+1 < len(row.IDs) && row.Targets[position+1]
			if token == b.Tokens || predicts && target == b.Targets {
				panic(&tensor.ShapeError{Op: "Pack", Reason: fmt.Sprintf("the rows do not fit the bucket %+v", b)})
			}
			ids[token], positions[token], lengths[token], rowNumbers[token] = id, int32(position), int32(len(row.IDs)), int32(number)
			if predicts {
				predictors[target], labels[target], weights[target] = int32(token), row.IDs[position+1], 1
				slots = append(slots, target)
			}
			if isBackwards {
				backwards[token] = 1
			}
			token++
			if predicts || b.dense() {
				target++
			}
		}
		if isBackwards {
			slices.Reverse(slots[firstSlot:])
		}
		rowEnds, longest = append(rowEnds, target), max(longest, len(row.IDs))
	}
	batch := &Batch{
		bucket: b, rowEnds: rowEnds, longest: longest, slots: slots,
		ids: tensor.FromSlice(ids), positions: tensor.FromSlice(positions),
		lengths: tensor.FromSlice(lengths), numbers: tensor.FromSlice(rowNumbers),
		predictors: tensor.FromSlice(predictors), labels: tensor.FromSlice(labels), weights: tensor.FromSlice(weights),
	}
	if pairs {
		batch.backwards = tensor.FromSlice(backwards)
	}
	return batch
}

// Tensors returns b's tensors, in the same order for every batch: the inputs to
// compile a program with, and to run it on. A graph need not use them all.
func (b *Batch) Tensors() []*tensor.Tensor {
	tensors := []*tensor.Tensor{b.ids, b.positions, b.lengths, b.numbers, b.predictors, b.labels, b.weights}
	if b.backwards != nil {
		tensors = append(tensors, b.backwards)
	}
	return tensors
}

// IsTarget returns a Bool for each element of [Model.Losses], which is false for padding.
func (b *Batch) IsTarget() *tensor.Tensor { return b.weights.Greater(tensor.Zeros(tensor.F32)) }

// PerTarget lays values out as [Model.Losses] does, with 0 for padding. It panics unless
// there is one value for each target of each row of a packed batch.
func (b *Batch) PerTarget(values []float32) *tensor.Tensor {
	if len(values) != len(b.slots) {
		panic(&tensor.ShapeError{Op: "PerTarget", Reason: fmt.Sprintf("there are %d values for %d targets", len(values), len(b.slots))})
	}
	padded := make([]float32, b.bucket.Targets)
	for i, slot := range b.slots {
		padded[slot] = values[i]
	}
	return tensor.FromSlice(padded)
}

// RowLosses sums the values of [Model.Losses] for each row of a packed batch.
func (b *Batch) RowLosses(losses []float32) []float64 {
	sums, start := make([]float64, len(b.rowEnds)), 0
	for row, end := range b.rowEnds {
		for _, loss := range losses[start:end] {
			sums[row] += float64(loss)
		}
		start = end
	}
	return sums
}
