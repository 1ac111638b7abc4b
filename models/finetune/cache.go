package finetune

import (
	"cmp"
	"context"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// This file has the part of the memory plan that makes room for generation.

// A generation is the memory that a job's engine takes in its turn. The zero value is none.
type generation struct {
	sequences, longest int // how many texts run at once, and the most tokens in one
	// cache is the size of the engine's cache, which may be from least to wanted.
	cache, least, wanted int
	// workspace is an allowance for the engine's programs, which are compiled as they are needed.
	workspace int
}

// include makes g large enough for so many texts at once, of which the longest and the mean have
// the given lengths.
func (g *generation) include(m *boundModel, sequences, mean, longest int) {
	const (
		mostSequences = 256  // more would not make a token cheaper
		page          = 64   // the tokens that the cache allots at a time
		stepTokens    = 2048 // the most that the engine computes at a time
		// These bound the temporaries for an element of a token's hidden state and for a logit.
		hiddenBytes, logitBytes = 64, 32
	)
	sequences = min(sequences, mostSequences)
	g.sequences, g.longest = max(g.sequences, sequences), max(g.longest, longest)
	g.least = max(g.least, 2*m.model.CacheBytes(longest+page))
	g.wanted = max(g.wanted, g.least, (sequences+1)*m.model.CacheBytes(mean+page))
	g.workspace = min(stepTokens, g.sequences*(g.longest+page))*m.model.Config().Hidden*hiddenBytes + g.sequences*m.vocabulary()*logitBytes
	g.cache = g.least
}

func (g *generation) engineOptions() models.EngineOptions {
	return models.EngineOptions{MaxMemory: g.cache, MaxSequences: g.sequences, MaxLength: g.longest}
}

// engineWorkspace returns what the engine takes beside its cache.
func (p *planner) engineWorkspace() int { return p.generation.workspace + p.visitBytes }

// engineExcess returns how much more memory the engine takes than the workspace of programs.
func (p *planner) engineExcess(programs []*jit.Program) int {
	return max(p.generation.cache+p.engineWorkspace()-largestWorkspace(programs), 0)
}

// measureVisits sets visitBytes for the weights as c has placed them. That is nearly all the
// workspace of the smallest forward pass.
func (p *planner) measureVisits(c memoryPlan) error {
	p.visitBytes = 0
	if !p.generates() || c.Streamed == 0 && !c.Sharded {
		return nil
	}
	ps := p.newScoring(p.boundModel, 1, 1)
	smallest, err := ps.get(models.BucketFor(1, 1))
	if err != nil {
		return err
	}
	p.visitBytes = smallest.Memory().Workspace
	return ps.close()
}

func (p *planner) generates() bool { return p.generation.sequences > 0 }

// planGeneration returns what the job's engine needs. Ranks divide the texts among them, unless
// they divide the weights.
func (j *Job) planGeneration(sharded bool) (g generation) {
	ranks := j.world.Size()
	if sharded {
		ranks = 1
	}
	for _, s := range j.sources {
		if s.Samples {
			groups := s.stats()
			sequences := min(j.batchRows*s.GroupsPerRow, groups.Rows) * s.GroupRows
			g.include(j.boundModel, ceilDiv(sequences, ranks), int(groups.Tokens)/groups.Rows, groups.Longest)
		}
	}
	if j.options.Score != nil {
		const opening = 64 // a bound on what opens the assistant's turn, which a row may lack
		rows, answer := j.heldOut.data.Stats(), opening+j.scoreOptions().MaxTokens
		if context := j.model.Config().Context; context > 0 {
			answer = min(answer, context)
		}
		g.include(j.boundModel, ceilDiv(rows.Rows, ranks), int(rows.Tokens)/rows.Rows+answer, rows.Longest+answer)
	}
	return g
}

// growCache gives the engine's cache what c leaves of the budget, up to what it can use. A resumed
// run keeps the size that it had if it can, since that decides which texts are generated together.
func (p *planner) growCache(ctx context.Context, c memoryPlan, state *checkpoint.State) error {
	g := &p.generation
	if !p.generates() {
		return nil
	}
	programs, err := p.compile(c)
	if err != nil {
		return err
	}
	size := cmp.Or(state.CacheBytes, g.wanted)
	if p.budget > 0 {
		shared := largestWorkspace(programs) + p.engineExcess(programs)
		if room := p.budget - p.needs[c] + shared - p.engineWorkspace(); state.CacheBytes == 0 || size > room {
			size = min(size, room-room/32) // a margin for the allocator's rounding
		}
	}
	for fits := false; !fits; size -= size / 4 { // other work on the device may leave less
		g.cache = max(size, g.least)
		fits, err = p.measure(ctx, c, true)
		if err != nil {
			return err
		}
		if !fits && g.cache == g.least {
			return p.refuse(ctx, c)
		}
	}
	if c.Sharded { // the engines must take the same steps
		sizes, err := dist.Gather(ctx, p.world, g.cache)
		if err != nil {
			return err
		}
		g.cache = slices.Min(sizes)
	}
	if state.Step > 0 && g.cache != state.CacheBytes {
		p.options.noticef("the cache for sampling has another size than the run began with, so its rounding will differ from an unbroken run's")
	}
	state.CacheBytes = g.cache
	return nil
}
