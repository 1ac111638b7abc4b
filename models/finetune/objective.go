package finetune

import (
	"context"

	"github.com/heddle-ml/heddle/models/dataset"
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

// objectiveFor returns o, or if that is nil the objective that suits data.
func objectiveFor(o Objective, data *dataset.Dataset) Objective {
	switch {
	case o != nil:
		return o
	case data.Preferences() == dataset.PairedPreferences:
		return DefaultDPO()
	case data.Preferences() == dataset.LabelledPreferences:
		return DefaultKTO()
	}
	return SFT{}
}
