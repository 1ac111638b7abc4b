package finetune

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
)

// A task is an objective with the model that it trains or evaluates.
type task struct {
	*boundModel
	objective Objective
	sources   []*source // that of training first
	world     *dist.World
	sharded   bool // whether the ranks must run the same programs
	seed      uint64
	// batchRows counts the data's rows in one call of Groups, and passTokens the most tokens in a step's micro-batch.
	batchRows, passTokens int

	// pairs is set if the two rows of each group hold their prompt once.
	pairs bool

	// forward gives the objective's losses on held-out data, and scoring the log-probabilities of
	// rows. Each is nil if it is not needed.
	forward, scoring *programs
	reference        reference
	routers          *routerLoss // or nil

	engine        *models.Engine // or nil until something is generated
	engineOptions models.EngineOptions
}

// newTask returns the task of an objective for some sources, which may be nil.
func newTask(m *boundModel, objective Objective, o Options, sources ...*source) *task {
	t := &task{boundModel: m, objective: objective, world: o.World, seed: o.Seed, batchRows: o.Batch, passTokens: evalTokens, routers: newRouterLoss(m, o)}
	t.sources = slices.DeleteFunc(sources, func(s *source) bool { return s == nil })
	longestScored, scoredRows := 0, 1
	t.pairs = o.RouterLoss == 0 // which counts every token of every row
	for _, s := range t.sources {
		t.pairs = t.pairs && s.SharedPrompt && m.model.SharesPrompts(max(s.Longest, s.LongestScored))
		if s.heldOut {
			t.forward = t.newForward(m, objective, s.GroupRows, s.stats())
		}
		if s.LogProbs || s.Reference {
			longestScored, scoredRows = max(longestScored, s.LongestScored), s.scoredRows()
		}
	}
	if longestScored > 0 {
		t.scoring = t.newScoring(m, scoredRows, longestScored)
	}
	return t
}

// forwardPrograms lists the programs that have no backward pass.
func (t *task) forwardPrograms() []*programs {
	return slices.DeleteFunc([]*programs{t.forward, t.scoring}, func(ps *programs) bool { return ps == nil })
}

func (t *task) close() error {
	t.closeEngine()
	err := t.routers.close()
	for _, ps := range t.forwardPrograms() {
		err = errors.Join(err, ps.close())
	}
	for _, v := range t.reference.snapshot {
		v.Free()
	}
	return err
}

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

// A source is a data set with the objective's description for it.
type source struct {
	data *dataset.Dataset
	Description
	heldOut bool
}

// newSource returns nil for no data.
func (m *boundModel) newSource(o Objective, data *dataset.Dataset, heldOut bool) (*source, error) {
	if data == nil {
		return nil, nil //nolint:nilnil // held-out data is optional
	}
	d, err := describeObjective(o, data)
	if context := m.model.Config().Context; d.Samples && context > 0 { // at which a text ends
		d.Longest = min(d.Longest, d.GroupRows*max(context, data.Stats().Longest))
	}
	return &source{data, d, heldOut}, err
}

func (s *source) stats() dataset.Stats { return s.groupStats(s.data) }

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

// A Batch is the rows of the data for one step, or for one part of an evaluation.
type Batch struct {
	Data *dataset.Dataset
	Rows []int // their numbers in Data
	// Step counts from 1. For held-out data it is the number of steps before the evaluation.
	Step    int
	HeldOut bool

	task     *task
	source   *source
	reports  map[string]float64
	episodes []*Episode
}

// Report adds a figure to the step's metrics. An evaluation gives the mean over its
// batches, weighted by their rows.
func (b *Batch) Report(name string, value float64) { b.reports[name] = value }

// A groupedBatch is what the objective has made of a batch.
type groupedBatch struct {
	step    int
	groups  []microBatch // each with one group
	tally   tally        // of the figures that it has reported
	samples []sampleLine
}

// An objectiveError is a failure of the objective's Groups or of a scorer. It comes between
// two steps, so the run can be saved.
type objectiveError struct{ error }

func (e objectiveError) Unwrap() error { return e.error }

// makeGroups asks the objective for the groups of some rows, and checks them.
func (t *task) makeGroups(ctx context.Context, s *source, step int, rows []int) (*groupedBatch, error) {
	b := &Batch{Data: s.data, Rows: rows, Step: step, HeldOut: s.heldOut, task: t, source: s, reports: map[string]float64{}}
	groups, err := t.objective.Groups(ctx, b)
	if err != nil {
		return nil, objectiveError{err}
	}
	if most := len(rows) * s.GroupsPerRow; len(groups) == 0 || len(groups) > most {
		return nil, fmt.Errorf("the objective made %d groups of %d rows, and its description allows from 1 to %d", len(groups), len(rows), most)
	}
	d := &groupedBatch{step: step}
	d.groups, err = t.check(groups, s.GroupRows, s.Longest)
	for name, value := range b.reports {
		d.tally.addMetric(name, mean{value * float64(len(rows)), len(rows)})
	}
	for _, e := range b.episodes {
		d.samples = append(d.samples, b.sampleLine(e))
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
		if m := &checked[i]; t.pairs {
			m.shared = models.SharedTokens(g[0].Row, g[1].Row)
			m.tokens -= m.shared
		}
	}
	return checked, nil
}
