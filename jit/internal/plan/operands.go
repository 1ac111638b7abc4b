package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

const (
	// Limits on how often a matmul may reuse each element of an operand that is not first copied to a
	// strided matrix.
	maxOperandReuse  = 16  // for any operand
	maxPackedReuse   = 128 // for a quantised one: the width of a tile
	maxGatheredReuse = 256 // for a view that can be copied in vectors: the width of the widest tile

	// vectorBytes is the size and the alignment of a GPU's widest load.
	vectorBytes = 16
)

// reuse is how often a matmul uses each element of its input i.
func reuse(matmul *node, i int) int { return matmul.shape[len(matmul.shape)-1-i%2] }

func matrixSize(x *node) int { return ir.Size(x.shape[len(x.shape)-2:]) }

// picks reports whether n is a gather of whole matrices of a size, as when each block of tokens has its
// own expert or adapter. A matmul reads such an operand where it lies, like a view.
func (n *node) picks(matrix int) bool {
	if n.op != ir.OpGather || n.in[1].op != ir.OpExpand || matrix == 0 {
		return false
	}
	after := n.axis() + 1
	return ir.Size(n.in[1].in[0].shape[after:]) == 1 && ir.Size(n.shape[after:]) >= matrix
}

// prepareOperands copies each heavily reused operand to a strided matrix, unless it already is one.
// The copy is made just before the matmul, so it is live only briefly.
func (p *planner) prepareOperands(matmul *node) {
	for i, x := range matmul.operands() {
		if x.dtype == ir.I8 && p.KMajorInt8 {
			p.makeKMajor(matmul, i)
			continue
		}
		base, uses := x, reuse(matmul, i)
		for !base.stored && (base.isView() || base.picks(matrixSize(x))) {
			if base.op == ir.OpGather {
				uses *= max(base.size()/base.in[0].size(), 1) // each matrix is picked that often
			}
			base = base.in[0]
		}
		if !p.Unfused && (uses <= maxOperandReuse || uses <= maxPackedReuse && !base.stored) && !p.readsScattered(matmul, i) {
			continue
		}
		if p.needsOwnCopy(matmul, i) {
			matmul.in[i] = p.copyOf(x)
			continue
		}
		matmul.in[i] = p.viewOfCopy(x, matrixSize(x))
		o := newLowering(nil).operand(matmul, i)
		// A copy of overlapping windows would be many times the size of their source.
		gathers := o.Gathered() && (uses <= maxGatheredReuse || x.size() > base.size() && hasWindow(x)) || p.readsByOffsets(matmul, i, o)
		if o.Matrix == nil && !gathers {
			matmul.in[i] = p.copyOf(x)
		}
	}
}

// readsByOffsets reports whether the device reads o, an operand of matmul, by tables of offsets.
func (p *planner) readsByOffsets(matmul *node, i int, o Operand) bool {
	if !p.Tiled || o.DType != ir.F32 {
		return false
	}
	if o.Outer == Col {
		return o.Permuted() && newLowering(nil).operand(matmul, i-1).Separable()
	}
	return o.Separable()
}

// readsScattered reports whether an operand that is used many times would be computed from elements
// that are not adjacent, which takes a CPU many times as long as a copy in tiles.
func (p *planner) readsScattered(matmul *node, i int) bool {
	if !p.Tiled || reuse(matmul, i) <= maxOperandReuse {
		return false
	}
	o := newLowering(nil).operand(matmul, i)
	return o.Value.Uses.Has(K) && o.Value.Uses.Has(o.Outer) && !slices.ContainsFunc(Reachable(o.Value), func(e *Expr) bool {
		return e.Uses.Has(K) && e.Uses.Has(o.Outer) && (e.RunsAlong(K) || e.RunsAlong(o.Outer))
	})
}

// needsOwnCopy reports whether an operand needs a copy even if what it is a view of is stored.
func (p *planner) needsOwnCopy(matmul *node, i int) bool {
	base := underViews(matmul.in[i])
	if !p.Tiled || base.stored || base == matmul.in[i].flat() {
		return false
	}
	base.stored = true
	o := newLowering(nil).operand(matmul, i)
	base.stored = false
	return o.Matrix == nil && !o.Gathered() && !p.readsByOffsets(matmul, i, o)
}

// hasWindow reports whether one of the inlined views of x is a window.
func hasWindow(x *node) bool {
	for ; x.isView() && !x.stored; x = x.in[0] {
		if x.op == ir.OpWindow {
			return true
		}
	}
	return false
}

// viewOfCopy returns x as views of a stored node. If the node under x's views is not stored, it adds a
// copy.
func (p *planner) viewOfCopy(x *node, matrix int) *node {
	if x.stored {
		return x
	}
	if !x.isView() && !x.picks(matrix) {
		x = p.copyOf(x)
		x.unfusable, x.operand = true, true
		return x
	}
	view := *x
	view.in = append([]*node{p.viewOfCopy(x.in[0], matrix)}, x.in[1:]...)
	if slices.Equal(view.in, x.in) {
		return x
	}
	return p.push(view)
}
