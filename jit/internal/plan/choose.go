package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// Limits on inlining. A cost counts arithmetic ops, once for each path that leads to them, so it also
// bounds the size of the code.
const (
	maxRepeatedCost = 3    // for a value that a broadcast repeats
	maxPositionCost = 16   // for an integer or a mask that depends on its position alone
	maxOverlap      = 6    // slices or windows that may read an element, even if computing it costs nothing
	maxSharedParts  = 8    // of a concatenation that several nodes use
	maxSharedCost   = 256  // for a value that several nodes use
	maxTiledCost    = 32   // the same, with Options.Tiled
	maxCost         = 1024 // for any value
	maxReads        = 32   // arrays that one stored node may read
	maxDigits       = 64   // terms in the indices into those arrays
)

// usage describes how a node is used, directly or through views.
type usage struct {
	shared   bool    // more than once
	repeated bool    // by a broadcast, or by slices or windows that overlap
	sliced   float64 // how many slices and windows an element is in, on average
	matrix   int     // the elements of one matrix, if a matmul uses it as a batch of them
	operand  bool    // by a matmul that reuses it enough to want it in memory
	matmul   *node   // the last seen of those that use it as their large operand
	summed   bool    // along a middle axis, after elementwise ops at most
	reduced  bool    // along any axis, likewise
}

// overlapping reports whether the slices and windows read most elements more than once.
func (d *usage) overlapping() bool { return d.sliced > 1.5 }

// chooseStored decides which of the remaining nodes are stored. Arithmetic is nearly free compared
// with memory traffic. So a value is recomputed at each use, also in the backward pass, unless that
// reads more bytes than loading the value would.
func (p *planner) chooseStored() {
	usages := p.usages()
	costs := map[*node]inlined{}
	p.rewrite(func(n *node) {
		if n.op == ir.OpMatMul {
			p.prepareOperands(n)
		}
		p.storeScatterOperands(n)
		if n.op == ir.OpExpand && !usages[n].operand && worthReordering(n, costs[n.in[0]]) {
			n.in[0].flat().stored = true
			costs[n.in[0]] = inlined{reads: []*node{n.in[0].flat()}}
		}
		in := inline(n, costs)
		if !n.stored && !n.isView() && n.op != ir.OpConst {
			n.stored = p.Unfused || !n.picks(usages[n].matrix) && worthStoring(n, usages[n], in)
			n.byChoice = n.stored && n.op.IsElementwise() && !usages[n].operand && !usages[n].repeated
			if d := usages[n]; p.Tiled && (d.shared || d.overlapping()) && len(in.reads) > 0 && n.size() > 1 {
				// The pieces of a column sum cut across a shuffle's axes, so its tiles would be tiny.
				// A reduction along rows reads a concatenation in short pieces.
				n.unfusable = d.shared && (d.summed && in.shuffled || d.reduced && in.parts > 0)
				n.stored = n.stored || n.unfusable || in.cost > maxTiledCost || d.overlapping() && in.cost > 0
			}
		}
		costs[n] = in
	})
}

func worthStoring(n *node, d usage, in inlined) bool {
	switch {
	case in.cost > maxCost || d.shared && in.cost > maxSharedCost:
		return true
	case d.shared && in.parts > maxSharedParts:
		return true // or each step of a loop that slices it would have code of its own for all the parts
	case d.operand && n.dtype == ir.I8 && in.readsOnlyInputs():
		return false // weights, which each matmul may want in another order
	case d.operand:
		return 5*in.bytes() > 3*n.bytes() // otherwise it is quantised, and each matmul dequantises it
	case len(in.reads) == 0 && n.dtype.Class() != ir.F32 && in.cost <= maxPositionCost:
		return false
	case d.sliced > maxOverlap && len(in.reads) > 0:
		return true
	case n.size() == 1:
		return d.shared && len(in.reads) > 4 // recomputing a scalar is cheap unless it reads many arrays
	}
	return d.repeated && in.cost > maxRepeatedCost || d.shared && in.readsMoreThan(n)
}

// worthReordering reports whether a broadcast reads a small transposed array so many times that a
// contiguous copy is faster. The weights of a depthwise convolution are an example.
func worthReordering(expand *node, in inlined) bool {
	const manyTimes, smallBytes = 64, 1 << 20
	x := expand.in[0]
	return in.transposed && !x.flat().stored && expand.size() >= manyTimes*x.size() && x.bytes() <= smallBytes
}

// addMatMul records a skinny matmul that uses the node as its large operand. It is faster to store
// that once than to compute it for each of several that run together.
func (d *usage) addMatMul(n *node) {
	if n != nil {
		d.operand = d.operand || d.matmul != nil && d.matmul != n && inOneLayer(d.matmul.id, n.id)
		d.matmul = n
	}
}

func (p *planner) usages() map[*node]usage {
	usages := make(map[*node]usage, len(p.nodes))
	for _, n := range slices.Backward(p.nodes) {
		own := usages[n]
		own.shared = own.shared || n.uses > 1
		own.repeated = own.repeated || own.overlapping()
		usages[n] = own
		for i, in := range n.in {
			d := usages[in]
			if !n.stored && (n.isView() || i == 0 && n.picks(own.matrix)) {
				d.matrix = max(d.matrix, own.matrix)
				d.shared, d.repeated, d.operand = d.shared || own.shared, d.repeated || own.repeated, d.operand || own.operand
				d.addMatMul(own.matmul)
				times := own.sliced
				if n.op == ir.OpSlice || n.op == ir.OpWindow {
					times = max(times, 1)
				}
				d.sliced += times * float64(n.size()) / float64(in.size())
			}
			d.repeated = d.repeated || n.op == ir.OpExpand || i >= len(n.operands()) && in.size() < n.size()
			if n.op == ir.OpMatMul && i < len(n.operands()) {
				if in.size() >= n.size()*maxOperandReuse {
					d.addMatMul(n)
				}
				d.operand, d.matrix = d.operand || in.dtype == ir.I8 || reuse(n, i) > maxOperandReuse && !p.needsOwnCopy(n, i), max(d.matrix, matrixSize(in))
			}
			d.summed = d.summed || n.isReduction() && n.inner() > 1 || own.summed && !n.stored && in.size() == n.size()
			d.reduced = d.reduced || n.isReduction() || own.reduced && !n.stored && in.size() == n.size()
			usages[in] = d
		}
	}
	return usages
}
