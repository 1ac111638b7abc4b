package cuda

import (
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// The memory that a card's driver uses besides heddle's allocations. These are generous
// estimates, since NVIDIA documents none.
const (
	codeBytes   = 64 << 20 // for the modules, and the pages that they and the graphs leave part used
	launchBytes = 12 << 10 // for a node of a graph
	// Streamed jobs on an H200 took about 140 KiB for each graph, and 8 bytes for each 4 KiB that they pinned.
	graphBytes     = 160 << 10
	pageTableRatio = 512
)

// Footprint simulates the allocations in an empty pool with the rules of the device's own.
func (d *device) Footprint(blocks []int, o backend.Overhead) int {
	return d.simulate(d.pool.emptyCopy(), blocks, o)
}

// Forecast simulates them in a trimmed copy of the device's pool.
func (d *device) Forecast(blocks []int, o backend.Overhead) int {
	p := d.pool.emptyCopy()
	held, _ := d.Budget.Held()
	_ = p.budget.Take(held, func() error { return nil }) // it has no limit
	for _, s := range d.pool.slabs {
		p.slabs = append(p.slabs, &slab{s.span, slices.Clone(s.holes)})
	}
	for size, idle := range d.pool.idle {
		p.budget.Give(size * len(idle))
	}
	if w := d.workspace; w.Size > 0 {
		_ = p.free(w.Addr, w.Size) // its driver cannot fail
	}
	_ = p.trim()
	return d.simulate(p, blocks, o)
}

// emptyCopy returns an empty pool with p's rules and no memory behind it.
func (p *pool) emptyCopy() *pool {
	return &pool{driver: new(addressSpace), budget: new(backend.Budget), slab: p.slab, exact: p.exact, idle: map[int][]address{}}
}

func (d *device) simulate(p *pool, blocks []int, o backend.Overhead) int {
	for _, n := range blocks {
		_, _ = p.alloc(n) // neither its driver nor its budget refuses
	}
	held, _ := p.budget.Held()
	if d.simulated {
		return held
	}
	return held + codeBytes + o.Graphs*graphBytes + o.Nodes*launchBytes + o.Pinned/pageTableRatio
}

// An addressSpace allocates addresses, with no memory behind them.
type addressSpace struct{ end address }

func (s *addressSpace) free(address) error { return nil }

func (s *addressSpace) alloc(n int) (address, error) {
	s.end += address(n)
	return s.end - address(n), nil
}
