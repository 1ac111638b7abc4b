package plan

import "slices"

// arrange fixes the final order of the kernels, and the offsets of the temporaries. It forms waves
// unless they fragment the arena enough to make it noticeably larger.
func (p *planner) arrange() {
	p.plan.late = p.Waves && !p.Unfused
	best := p.plan.finished()
	if p.plan.late {
		p.plan = *p.plan.clone()
		p.formWaves()
		if waves := p.plan.finished(); waves.Arena-best.Arena <= max(best.Arena/64, arenaSlack) {
			best = waves
		}
	}
	if len(p.graph.Streamed) > 0 {
		for _, s := range p.graph.Streamed {
			b := &best.sequence.Buffers[s.Param]
			b.Group, b.Ranks = s.Group, s.Ranks
		}
		best = best.sequence.finished()
	}
	p.plan = *best
}

// finished returns the plan that runs the sequence p: with its fetches and joins, and its arenas.
func (p *Plan) finished() *Plan {
	done := p.clone()
	done.sequence = new(*p)
	lookahead := done.lookahead()
	done.fetchStreamed()
	done.joinLate(lookahead)
	done.startEarly(lookahead)
	done.place()
	if p.late {
		markLate(done.Kernels)
	}
	return done
}

// clone returns a copy of p in which the buffers, and each kernel's list of them, may be changed.
func (p *Plan) clone() *Plan {
	c := *p
	c.Buffers, c.Kernels = slices.Clone(p.Buffers), make([]*Kernel, len(p.Kernels))
	for i, k := range p.Kernels {
		c.Kernels[i] = new(*k)
		c.Kernels[i].Buffers = slices.Clone(k.Buffers)
	}
	return &c
}
