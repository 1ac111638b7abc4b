package plan

import "slices"

// arrange fixes the final order of the kernels, and the offsets of the temporaries. It forms waves
// unless they fragment the arena enough to make it noticeably larger. It decides that as if all
// were on the device, since waves affect how matmuls are tiled, and so their rounding.
func (p *planner) arrange() {
	p.plan.late = p.Waves && !p.Unfused
	best := p.plan.finished(false)
	if p.plan.late {
		p.plan = *p.plan.clone()
		p.formWaves()
		if waves := p.plan.finished(false); waves.Arena-best.Arena <= max(best.Arena/64, arenaSlack) {
			best = waves
		}
	}
	for _, s := range p.graph.Streamed {
		b := &best.sequence.Buffers[s.Param]
		b.Group, b.Ranks = s.Group, s.Ranks
	}
	if len(p.graph.Streamed) > 0 || slices.ContainsFunc(best.Kernels, func(k *Kernel) bool { return k.restores != nil }) {
		best = best.sequence.finished(true)
	}
	p.plan = *best
}

// finished returns the plan that runs the sequence p, with its joins and its arenas. Unless moving
// is set, it neither offloads temporaries nor fetches parameters.
func (p *Plan) finished(moving bool) *Plan {
	done := p.clone()
	done.sequence = new(*p)
	lookahead := done.lookahead()
	done.regather(lookahead)
	if moving {
		done.offload()
		done.fetchStreamed()
	}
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
