package plan

// hazards tracks data dependencies for a pass that moves kernels earlier. It has the position at which
// each buffer was last written and last used. Positions count from 1, so 0 means never. It ignores
// buffers beyond the length of its lists.
type hazards struct{ lastWrite, lastUse []int }

func newHazards(p *Plan) hazards {
	return hazards{make([]int, len(p.Buffers)), make([]int, len(p.Buffers))}
}

// after returns the last position that k must follow.
func (h hazards) after(k *Kernel) (position int) {
	for i, b := range k.Buffers {
		if b >= len(h.lastUse) {
			continue
		}
		position = max(position, h.lastWrite[b])
		if k.Written(i) {
			position = max(position, h.lastUse[b])
		}
	}
	return position
}

func (h hazards) record(k *Kernel, position int) {
	for i, b := range k.Buffers {
		if b >= len(h.lastUse) {
			continue
		}
		h.lastUse[b] = max(h.lastUse[b], position)
		if k.Written(i) {
			h.lastWrite[b] = position
		}
	}
}

// Constants reports for each buffer whether it is a parameter that no kernel writes.
func (p *Plan) Constants() []bool {
	uses, constant := newHazards(p), make([]bool, len(p.Buffers))
	for _, k := range p.Kernels {
		uses.record(k, 1)
	}
	for b := range p.Params {
		constant[b] = uses.lastWrite[b] == 0
	}
	return constant
}

// Written reports whether k writes Buffers[i].
func (k *Kernel) Written(i int) bool { return k.Slots[i%len(k.Slots)].Written }

func (k *Kernel) writes(buffer int) bool {
	for i, b := range k.Buffers {
		if b == buffer && k.Written(i) {
			return true
		}
	}
	return false
}
