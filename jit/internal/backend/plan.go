package backend

import "github.com/heddle-ml/heddle/jit/internal/plan"

// Committed returns the number of the first kernel that overwrites a parameter,
// or the number of kernels. A run that gets there must not be cancelled, or it
// would leave some Vars updated and others not.
func Committed(p *plan.Plan) int {
	for i, k := range p.Kernels {
		for slot, b := range k.Buffers {
			if b < p.Params && k.Written(slot) {
				return i
			}
		}
	}
	return len(p.Kernels)
}

// Temporaries returns the buffers of p that lie in the arena.
func Temporaries(p *plan.Plan) []plan.Buffer { return p.Buffers[p.Params+p.Outputs:] }

// Arena returns the bytes that p's temporaries need. In a checked run they share no memory.
func Arena(p *plan.Plan, checked bool) int {
	if !checked {
		return p.Arena
	}
	n := 0
	for _, b := range Temporaries(p) {
		n += b.Bytes()
	}
	return n
}
