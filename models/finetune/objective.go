package finetune

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/tensor"
)

// An Objective knows rows and losses. The job knows steps, micro-batches, ranks, memory
// and checkpoints, so every objective gets those.
//
// An objective keeps no state from step to step. That is why a resumed run ends as an
// unbroken one does.
type Objective interface {
	// Describe returns what a job must know before it starts, or an error if the
	// objective cannot train on data. It is called for held-out data too.
	Describe(data *dataset.Dataset) (Description, error)

	// Groups turns a batch of the data into the rows that go through the model. It is
	// called on every rank, and must return the same on all. It may be called more than
	// once for a step, and ahead of the step unless it runs the model that is being trained.
	Groups(ctx context.Context, b *Batch) ([]Group, error)

	// Loss builds the graph of a micro-batch's losses. It is called once for each size
	// of micro-batch, and not for each step, so whatever changes must be a value of a [Row].
	//
	// The losses and each metric are floats of the shape [targets] or [groups, n]. A step
	// reports their means over all its micro-batches, and minimises that of the losses.
	// Padding is left out of the means, but must be finite. metrics may be nil.
	Loss(out *Outputs) (losses *tensor.Tensor, metrics Metrics)
}

// Metrics are figures to report beside the loss, by name.
type Metrics map[string]*tensor.Tensor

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

// A Group is rows that share a micro-batch, so that a loss can compare them.
type Group []Row

// A Row is a sequence of tokens, with what the loss needs to know of it.
type Row struct {
	dataset.Row
	// Number seeds the row's dropout masks. The number of its row in the data will do.
	Number int
	// Values are for [Outputs.Value]. TargetValues, with an element for each of the
	// row's targets, are for [Outputs.TargetValue].
	Values       map[string]float32
	TargetValues map[string][]float32
}

// targets counts the tokens that are predicted, which the first never is.
func (r Row) targets() (n int) {
	for i, isTarget := range r.Targets {
		if isTarget && i > 0 {
			n++
		}
	}
	return n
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

// DefaultLR returns the heddle command's peak learning rate for an objective, for an adapter or
// for all weights. Preferences and rewards need far lower rates than imitation does.
func DefaultLR(o Objective, full bool) float64 {
	adapter, all := 2e-4, 2e-5
	if _, ok := o.(interface{ needsLowLR() }); ok { // which holds for a pointer too, and for a type that embeds one
		adapter, all = 1e-5, 1e-6
	}
	if full {
		return all
	}
	return adapter
}

func (DPO) needsLowLR()  {}
func (KTO) needsLowLR()  {}
func (GRPO) needsLowLR() {}

// settings returns what a checkpoint records of the objective.
func (d Description) settings() []checkpoint.Setting {
	list := []checkpoint.Setting{{Name: methodSetting, Value: d.Name}}
	for _, name := range slices.Sorted(maps.Keys(d.Settings)) {
		list = append(list, checkpoint.Setting{Name: name, Value: fmt.Sprint(d.Settings[name])})
	}
	return list
}

const methodSetting = "--method"

// groupStats bounds the groups that are made of data, as if each were one row of a data set.
func (d Description) groupStats(data *dataset.Dataset) dataset.Stats {
	s, groups := data.Stats(), int64(d.GroupsPerRow)
	added := int64(s.Rows) * int64(d.Longest-s.Longest)
	return dataset.Stats{Rows: s.Rows * d.GroupsPerRow, Tokens: (s.Tokens + added) * groups, Targets: (s.Targets + added) * groups, Longest: d.Longest}
}
