package backend

import "github.com/heddle-ml/heddle/jit/internal/plan"

// An Overhead counts the things for which a card's driver takes memory of its own.
type Overhead struct {
	Graphs, Nodes int // CUDA graphs, and the kernels in them
	Pinned        int // bytes of host memory that the card maps
}

// Plus returns the sum of two overheads.
func (o Overhead) Plus(other Overhead) Overhead {
	return Overhead{o.Graphs + other.Graphs, o.Nodes + other.Nodes, o.Pinned + other.Pinned}
}

// GraphsOf returns the CUDA graphs of p, which has one for the kernels between two transfers.
// A long interleaved plan has none. Its kernels are large, so it loses little.
func GraphsOf(p *plan.Plan) (o Overhead) {
	const maxInterleaved = 1 << 14
	cut := true
	for _, k := range p.Kernels {
		if !k.Moves() {
			o.Nodes++
			if cut {
				o.Graphs++
			}
		}
		cut = k.Moves()
	}
	if p.Interleaved && o.Nodes > maxInterleaved {
		return Overhead{}
	}
	return o
}
