package finetune

import (
	"errors"
	"slices"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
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
	routerLoss       *routerLoss // or nil

	engine        *models.Engine // or nil until something is generated
	engineOptions models.EngineOptions
}

// newTask returns the task of an objective for some sources, which may be nil.
func newTask(m *boundModel, objective Objective, o Options, sources ...*source) *task {
	t := &task{boundModel: m, objective: objective, world: o.World, seed: o.Seed, batchRows: o.Batch, passTokens: evalTokens, routerLoss: newRouterLoss(m, o)}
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

// otherModels returns those that the loss runs beside the task's own, such as a teacher. It
// finds them by building the loss once, for the smallest micro-batch.
func (t *task) otherModels() ([]*boundModel, error) {
	s := t.sources[0]
	graph := &lossGraph{boundModel: t.boundModel, task: t, objective: t.objective, groupRows: s.GroupRows}
	built, err := graph.build(models.BucketFor(s.GroupRows, 1), models.Pass{Adapter: t.adapter, MaxLength: s.Longest, RouterLoad: t.routerLoss != nil})
	if err != nil {
		return nil, err
	}
	return built.others, nil
}

// forwardPrograms lists the programs that have no backward pass.
func (t *task) forwardPrograms() []*programs {
	return slices.DeleteFunc([]*programs{t.forward, t.scoring}, func(ps *programs) bool { return ps == nil })
}

func (t *task) close() error {
	t.closeEngine()
	err := t.routerLoss.close()
	for _, ps := range t.forwardPrograms() {
		err = errors.Join(err, ps.close())
	}
	for _, twin := range t.reference.snapshot {
		twin.Free()
	}
	return err
}
