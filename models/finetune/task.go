package finetune

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models/dataset"
)

// A task is an objective with the model that it trains or evaluates.
type task struct {
	*boundModel
	objective Objective
	world     *dist.World
	batchRows int // of the data, in one call of Groups
	// forward gives the objective's losses on held-out data, and is nil if there is none.
	forward *programs
}

func newTask(m *boundModel, objective Objective, o Options, heldOut *source) *task {
	t := &task{boundModel: m, objective: objective, world: o.World, batchRows: o.Batch}
	if heldOut != nil {
		t.forward = newForward(m, objective, heldOut.GroupRows, heldOut.stats())
	}
	return t
}

// forwardPrograms lists the programs that have no backward pass.
func (t *task) forwardPrograms() []*programs {
	return slices.DeleteFunc([]*programs{t.forward}, func(ps *programs) bool { return ps == nil })
}

func (t *task) close() (err error) {
	for _, ps := range t.forwardPrograms() {
		err = errors.Join(err, ps.close())
	}
	return err
}

// objectiveFor returns o, or if that is nil the objective that suits data.
func objectiveFor(o Objective, _ *dataset.Dataset) Objective {
	if o == nil {
		return SFT{}
	}
	return o
}

// A source is a data set with the objective's description for it.
type source struct {
	data *dataset.Dataset
	Description
	heldOut bool
}

// newSource returns nil for no data.
func newSource(o Objective, data *dataset.Dataset, heldOut bool) (*source, error) {
	if data == nil {
		return nil, nil //nolint:nilnil // held-out data is optional
	}
	d, err := describeObjective(o, data)
	return &source{data, d, heldOut}, err
}

func (s *source) stats() dataset.Stats { return s.groupStats(s.data) }

// A Batch is the rows of the data for one step, or for one part of an evaluation.
type Batch struct {
	Data *dataset.Dataset
	Rows []int // their numbers in Data
	// Step counts from 1. For held-out data it is the number of steps before the evaluation.
	Step    int
	HeldOut bool

	task    *task
	source  *source
	reports map[string]float64
}

// Report adds a figure to the step's metrics. An evaluation gives the mean over its
// batches, weighted by their rows.
func (b *Batch) Report(name string, value float64) { b.reports[name] = value }

// A draw is what the objective has made of a batch.
type draw struct {
	step   int
	groups []microBatch // each with one group
	tally  tally        // of the figures that it has reported
}

// draw asks the objective for the groups of some rows, and checks them.
func (t *task) draw(ctx context.Context, s *source, step int, rows []int) (*draw, error) {
	b := &Batch{Data: s.data, Rows: rows, Step: step, HeldOut: s.heldOut, task: t, source: s, reports: map[string]float64{}}
	groups, err := t.objective.Groups(ctx, b)
	if err != nil {
		return nil, err
	}
	if most := len(rows) * s.GroupsPerRow; len(groups) == 0 || len(groups) > most {
		return nil, fmt.Errorf("the objective made %d groups of %d rows, and its description allows from 1 to %d", len(groups), len(rows), most)
	}
	d := &draw{step: step}
	d.groups, err = t.check(groups, s.GroupRows, s.Longest)
	for name, value := range b.reports {
		d.tally.addMetric(name, mean{value * float64(len(rows)), len(rows)})
	}
	return d, err
}

// check returns a micro-batch for each group. It refuses groups that the memory plan has
// not allowed for, and a token that the model lacks. The device would find that token only
// after the step had changed the adapter.
func (t *task) check(groups []Group, groupRows, longest int) ([]microBatch, error) {
	checked := make([]microBatch, len(groups))
	for i, g := range groups {
		for _, row := range g {
			if len(row.IDs) == 0 || len(row.IDs) != len(row.Targets) {
				return nil, fmt.Errorf("the objective made a row with %d IDs and %d Targets, but a row needs as many of each, and at least one", len(row.IDs), len(row.Targets))
			}
			if slices.Min(row.IDs) < 0 || int(slices.Max(row.IDs)) >= t.base.Vocabulary(t.lora) {
				return nil, fmt.Errorf("%w: a row has a token that the model lacks; check --tokenizer and --chat-template", jit.ErrIndex)
			}
		}
		checked[i] = microBatchOf(g)
		if len(g) != groupRows || checked[i].tokens > longest {
			return nil, fmt.Errorf("the objective made a group of %d rows and %d tokens, and its description has groups of %d rows and at most %d tokens",
				len(g), checked[i].tokens, groupRows, longest)
		}
	}
	return checked, nil
}
