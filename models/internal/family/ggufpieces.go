package family

import (
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A Piece is a tensor of llama.cpp that holds some elements of each expert, or each head, of a module.
type Piece struct {
	Name  string // without .weight or .bias
	Shape []int
	// Cut picks the piece's elements. Of a stack of experts it takes any range of the first axis.
	Cut func(*tensor.Tensor) *tensor.Tensor
}

// Pieces returns those of a tensor of m with the given shape: its weight, or for experts also
// their bias or their LoRA pair's B. It returns nil if [GGUF.Parts] and [GGUF.Conversion] describe m.
func (g *GGUF) Pieces(m *weights.Module, shape []int) []Piece {
	switch {
	case slices.Contains(g.fusedExperts, m):
		return []Piece{{fusedExpertsName(m), shape, func(w *tensor.Tensor) *tensor.Tensor { return separateProjections(m).Apply(w, 1) }}}
	case m.Kind == weights.Experts:
		return expertPieces(m, shape)
	case g.latent != nil && m.Leaf() == "kv_b_proj":
		l := g.latent
		heads := func(w *tensor.Tensor) []*tensor.Tensor {
			return w.Reshape(l.Heads, -1, l.KVRank).Split(1, l.PlainSize, l.ValueSize)
		}
		return []Piece{ // llama.cpp multiplies each query by the first, and each head's result by the second
			{inBlock(m.Block, "attn_k_b"), []int{l.Heads, l.KVRank, l.PlainSize}, func(w *tensor.Tensor) *tensor.Tensor { return heads(w)[0].T() }},
			{inBlock(m.Block, "attn_v_b"), []int{l.Heads, l.ValueSize, l.KVRank}, func(w *tensor.Tensor) *tensor.Tensor { return heads(w)[1] }},
		}
	}
	return nil
}

// expertPieces separates the gate and up projections, whose outputs are the second axis.
func expertPieces(m *weights.Module, shape []int) (pieces []Piece) {
	names := strings.Split(strings.TrimSuffix(m.Leaf(), "_proj"), "_")
	rows := shape[1] / len(names)
	for i, name := range names {
		cut := func(w *tensor.Tensor) *tensor.Tensor {
			return separateProjections(m).Apply(w, 1).Slice(1, i*rows, (i+1)*rows)
		}
		pieces = append(pieces, Piece{inBlock(m.Block, "ffn_"+name+"_exps"), slices.Concat([]int{shape[0], rows}, shape[2:]), cut})
	}
	return pieces
}

func fusedExpertsName(m *weights.Module) string {
	return inBlock(m.Block, "ffn_gate_up_exps")
}

// separateProjections puts the outputs of the gate before those of the up projection. They
// alternate in the stacks that have no Parts.
func separateProjections(m *weights.Module) weights.Swap {
	if m.Parts != nil || m.Leaf() != "gate_up_proj" {
		return weights.Swap{}
	}
	return weights.Swap{A: m.Shape[1] / 2, B: 2, Run: 1}
}

// joinHeads makes kv_b_proj of its two pieces.
func joinHeads(pieces []*tensor.Tensor) *tensor.Tensor {
	return tensor.Concat(1, pieces[0].T(), pieces[1]).Reshape(-1, pieces[1].Dim(2))
}
