package plan

import "github.com/heddle-ml/heddle/internal/ir"

// Options holds the choices of planning.
type Options struct {
	// Unfused gives every op a kernel of its own, for tests to compare with.
	Unfused bool
}

// New plans g.
func New(g *ir.Graph, o Options) *Plan {
	_, _ = g, o
	panic("plan: not written yet")
}
