package finetune

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
)

// A microBatch is groups of rows that go through the model together, packed end to end.
type microBatch struct {
	groups          []Group
	tokens, targets int
	shared          int           // the tokens that sharing prompts saves, which tokens leaves out
	least           models.Bucket // the tokens and targets that its bucket must have room for besides
}

func microBatchOf(g Group) microBatch {
	m := microBatch{groups: []Group{g}}
	for _, row := range g {
		m.tokens, m.targets = m.tokens+len(row.IDs), m.targets+row.targets()
	}
	return m
}

func (m *microBatch) add(other microBatch) {
	m.shared += other.shared
	m.groups, m.tokens, m.targets = append(m.groups, other.groups...), m.tokens+other.tokens, m.targets+other.targets
}

func (m *microBatch) pack(pairs bool) *models.Batch {
	var rows []dataset.Row
	var numbers []int
	for _, row := range slices.Concat(m.groups...) {
		rows, numbers = append(rows, row.Row), append(numbers, row.Number)
	}
	if pairs {
		return m.bucket().PackPairs(rows, numbers)
	}
	return m.bucket().Pack(rows, numbers)
}

func (m *microBatch) bucket() models.Bucket {
	return models.BucketFor(max(m.tokens, m.least.Tokens), max(m.targets, m.least.Targets))
}

func longestFirst(a, b microBatch) int { return cmp.Compare(b.tokens, a.tokens) }

// packGroups joins groups of rows into few micro-batches of at most limit tokens, by first-fit decreasing.
func packGroups(groups []microBatch, limit int) (packed []microBatch) {
	slices.SortStableFunc(groups, longestFirst)
	for _, g := range groups {
		if i := slices.IndexFunc(packed, func(m microBatch) bool { return m.tokens+g.tokens <= limit }); i >= 0 {
			packed[i].add(g)
		} else {
			packed = append(packed, join([]microBatch{g})) // a copy, since more will be added to it
		}
	}
	return packed
}

// join makes one micro-batch of groups, whatever its size.
func join(groups []microBatch) (all microBatch) {
	for _, g := range groups {
		all.add(g)
	}
	return all
}
