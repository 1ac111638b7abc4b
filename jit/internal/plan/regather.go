package plan

// regather makes a kernel that reads the all-gather of a parameter long after its last use read
// another all-gather of it. A backward pass thus keeps no gathered weight from the forward pass.
// Long means that a sixteenth of all such bytes have been gathered since, or lookahead if that is
// more. So a block of a deep model is gathered once for its recomputation and its backward pass.
func (p *Plan) regather(lookahead int) {
	type gathered struct {
		transfer        *Kernel
		buffer, lastUse int // its newest copy, and the clock when that was last read
	}
	gathers, sizes := map[int]*gathered{}, map[int]int{} // by the first result, and by the parameter
	for _, k := range p.Kernels {
		if k.Kind == Transfer && k.Route == AllGather && k.Buffers[0] < p.Params {
			gathers[k.Buffers[1]], sizes[k.Buffers[0]] = &gathered{transfer: k, buffer: k.Buffers[1]}, p.Buffers[k.Buffers[1]].Bytes()
		}
	}
	if len(gathers) == 0 {
		return
	}
	constant, total := p.Constants(), 0
	for param, bytes := range sizes {
		if !constant[param] {
			return // a later all-gather might see the new value
		}
		total += bytes
	}

	var kernels []*Kernel
	long, clock := max(total/16, lookahead), 0 // the clock counts the bytes that have been gathered
	for _, wave := range splitWaves(p.Kernels) {
		for _, k := range wave {
			for i, b := range k.Buffers {
				g := gathers[b]
				switch {
				case g == nil:
					continue
				case k == g.transfer:
					clock += p.Buffers[b].Bytes()
				case clock-g.lastUse > long:
					again := *g.transfer
					g.buffer, p.Buffers = len(p.Buffers), append(p.Buffers, p.Buffers[b])
					again.Buffers, again.Beside = []int{again.Buffers[0], g.buffer}, false
					kernels, clock = append(kernels, &again), clock+p.Buffers[b].Bytes()
				}
				k.Buffers[i], g.lastUse = g.buffer, clock
			}
		}
		kernels = append(kernels, wave...)
	}
	p.Kernels = kernels
}
