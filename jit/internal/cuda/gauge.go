package cuda

import "sync"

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
