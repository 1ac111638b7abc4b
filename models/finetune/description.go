package finetune

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// A Description says what an [Objective] needs. The zero value suits one that trains on
// the data's rows as they are.
type Description struct {
	// Name is recorded as the run's method, and Settings as what else decides its result.
	// A run resumes only with the same ones.
	Name     string
	Settings map[string]any

	// GroupRows is the number of rows in each group, and GroupsPerRow the most groups that
	// one row of the data gives. For both, 0 means 1.
	GroupRows, GroupsPerRow int
	// Longest is the most tokens in a group, if that is more than in the data's longest row.
	Longest int

	// These are set if Groups calls [Batch.Sample], [Batch.LogProbs] or [Batch.Reference].
	Samples, LogProbs, Reference bool
	// LongestScored is the most tokens in a row that Groups gives to [Batch.LogProbs] or
	// [Batch.Reference]. 0 means as many as in a group.
	LongestScored int

	// SharedPrompt says that each group is two answers to one prompt, which is then computed once if the
	// model allows. [Batch.LogProbs] and [Batch.Reference] take such pairs too, and LongestScored counts both rows.
	SharedPrompt bool

	// SameOrder gives every epoch the steps of the first, and NoDropout turns the adapter's dropout off.
	SameOrder, NoDropout bool
	// Maximize names the metric by which the best held-out result is chosen, in place of the loss.
	Maximize string
}

// describeObjective returns o's description with the defaults filled in.
func describeObjective(o Objective, data *dataset.Dataset) (Description, error) {
	d, err := o.Describe(data)
	if err != nil {
		return d, err
	}
	if d.GroupRows < 0 || d.GroupsPerRow < 0 {
		return d, fmt.Errorf("the objective's GroupRows and GroupsPerRow are %d and %d, but must be 0 or more", d.GroupRows, d.GroupsPerRow)
	}
	if d.SharedPrompt && d.GroupRows != 2 {
		return d, fmt.Errorf("the objective sets SharedPrompt, so its GroupRows must be 2 and not %d", d.GroupRows)
	}
	d.Name = cmp.Or(d.Name, fmt.Sprintf("%T", o))
	d.GroupRows, d.GroupsPerRow, d.Longest = max(d.GroupRows, 1), max(d.GroupsPerRow, 1), max(d.Longest, data.Stats().Longest)
	d.LongestScored = cmp.Or(max(d.LongestScored, 0), d.Longest)
	return d, nil
}

// scoredRows returns how many rows are scored together.
func (d Description) scoredRows() int {
	if d.SharedPrompt {
		return 2
	}
	return 1
}

// runsPolicy reports whether Groups needs the update of the step before.
func (d Description) runsPolicy() bool { return d.LogProbs || d.Samples }

const methodSetting = "--method"

// settings returns what a checkpoint records of the objective.
func (d Description) settings() []checkpoint.Setting {
	list := []checkpoint.Setting{{Name: methodSetting, Value: d.Name}}
	for _, name := range slices.Sorted(maps.Keys(d.Settings)) {
		list = append(list, checkpoint.Setting{Name: name, Value: fmt.Sprint(d.Settings[name])})
	}
	return list
}
