package cuda

import (
	"sync"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// What a card's driver takes besides the memory that it is asked for. These are
// allowances, since it documents neither.
const (
	codeBytes   = 64 << 20 // for the modules, and the pages that they and the graphs leave part used
	launchBytes = 12 << 10 // for a node of a graph
)

// Footprint plays the allocations through a pool like the device's own.
func (d *device) Footprint(blocks []int, launches int) int {
	p := pool{driver: new(addressSpace), budget: new(backend.Budget), slab: d.pool.slab, exact: d.pool.exact}
	for _, n := range blocks {
		_, _ = p.alloc(n) // neither its driver nor its budget refuses
	}
	held, _ := p.budget.Held()
	if d.simulated {
		return held
	}
	return held + codeBytes + launches*launchBytes
}

// An addressSpace allocates addresses, with no memory behind them.
type addressSpace struct{ end address }

func (s *addressSpace) free(address) error { return nil }

func (s *addressSpace) alloc(n int) (address, error) {
	s.end += address(n)
	return s.end - address(n), nil
}

// A gauge follows a card's free memory. It is safe for concurrent use.
type gauge struct {
	mu           sync.Mutex
	first, taken int
}

// note returns the most by which free has been below the first that was noted.
func (g *gauge) note(free int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.first == 0 {
		g.first = free
	}
	g.taken = max(g.taken, g.first-free)
	return g.taken
}
