package finetune

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
)

// A pass is rows that go through the model together, laid end to end.
type pass struct {
	rows            []int // their numbers in the data set
	tokens, targets int
}

func (p *pass) add(q pass) {
	p.rows, p.tokens, p.targets = append(p.rows, q.rows...), p.tokens+q.tokens, p.targets+q.targets
}

func (p *pass) bucket() models.Bucket { return models.BucketFor(p.tokens, p.targets) }

// batch reads p's rows. It refuses a token that the model lacks, which the device
// would find only after the step had spoilt the adapter.
func (p *pass) batch(data *dataset.Dataset, vocabulary int) (*models.Batch, error) {
	rows := make([]dataset.Row, len(p.rows))
	for i, number := range p.rows {
		var err error
		if rows[i], err = data.Row(number); err != nil {
			return nil, err
		}
		if int(slices.Max(rows[i].IDs)) >= vocabulary {
			return nil, fmt.Errorf("%w: a row has a token that the model lacks; check --tokenizer and --chat-template", jit.ErrIndex)
		}
	}
	return p.bucket().Pack(rows, p.rows), nil
}

// singles returns a pass for each of rows.
func singles(data *dataset.Dataset, rows ...int) ([]pass, error) {
	passes := make([]pass, len(rows))
	for i, row := range rows {
		tokens, targets, err := data.Size(row)
		if err != nil {
			return nil, err
		}
		passes[i] = pass{[]int{row}, tokens, targets}
	}
	return passes, nil
}

func longestFirst(p, q pass) int { return cmp.Compare(q.tokens, p.tokens) }

// pack joins passes into few of at most limit tokens, by putting each, from the
// longest down, into the first that has room.
func pack(passes []pass, limit int) []pass {
	slices.SortStableFunc(passes, longestFirst)
	var packed []pass
	for _, p := range passes {
		if i := slices.IndexFunc(packed, func(q pass) bool { return q.tokens+p.tokens <= limit }); i >= 0 {
			packed[i].add(p)
		} else {
			packed = append(packed, p)
		}
	}
	return packed
}

// total joins passes into one, whatever its size.
func total(passes []pass) (all pass) {
	for _, p := range passes {
		all.add(p)
	}
	return all
}
