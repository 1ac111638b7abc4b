package finetune

import (
	"fmt"
	"iter"

	"github.com/heddle-ml/heddle/models/dataset"
)

// A source is a data set with the objective's description for it.
type source struct {
	data *dataset.Dataset
	Description
	heldOut bool
}

// newSource returns nil for no data.
func (m *boundModel) newSource(o Objective, data *dataset.Dataset, heldOut bool) (*source, error) {
	if data == nil {
		return nil, nil
	}
	d, err := describeObjective(o, data)
	if context := m.model.Config().Context; d.Samples && context > 0 { // at which a text ends
		d.Longest = min(d.Longest, d.GroupRows*max(context, data.Stats().Longest))
	}
	return &source{data, d, heldOut}, err
}

// stats bounds the groups that are made of the data, as if each were one row of a data set.
func (s *source) stats() dataset.Stats {
	rows, groups := s.data.Stats(), int64(s.GroupsPerRow)
	added := int64(rows.Rows) * int64(s.Longest-rows.Longest)
	return dataset.Stats{Rows: rows.Rows * s.GroupsPerRow, Tokens: (rows.Tokens + added) * groups, Targets: (rows.Targets + added) * groups, Longest: s.Longest}
}

// flagsFor returns the flags with which no group would have more than so many tokens.
func (s *source) flagsFor(tokens int) string {
	each, prompt := tokens/s.GroupRows, s.data.Stats().Longest
	switch {
	case !s.Samples:
		return fmt.Sprintf("--max-length %d", each)
	case prompt <= each/2:
		return fmt.Sprintf("--max-tokens %d", each-prompt)
	}
	return fmt.Sprintf("--max-length %d and --max-tokens %[1]d", each/2)
}

// batches yields the numbers of s's rows in order, n at a time.
func (s *source) batches(n int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		inOrder := order{rows: s.data.Len(), batch: n}
		for i := range inOrder.perEpoch() {
			if !yield(inOrder.rowsOf(i + 1)) {
				return
			}
		}
	}
}
