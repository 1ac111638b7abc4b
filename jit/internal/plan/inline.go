package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// inlined is what it costs to compute a node inside its user: the arithmetic, and the stored nodes
// that it reads.
type inlined struct {
	cost  int
	reads []*node
	// digits estimates the number of terms in the indices of those reads. In the worst case, a reshape
	// copies the whole index into each coordinate of its input.
	digits int
	parts  int // of the widest concatenation in it
	// transposed means that some array is not read in memory order.
	transposed bool
	// shuffled is set if the value is permuted or concatenated, other than before a broadcast.
	shuffled bool
}

// bytes is the size of the arrays that are read, which stay live until the value's last use.
func (in inlined) bytes() (n int) {
	for _, r := range in.reads {
		n += r.bytes()
	}
	return n
}

// readsOnlyInputs reports whether no kernel computes what is read.
func (in inlined) readsOnlyInputs() bool {
	return !slices.ContainsFunc(in.reads, func(r *node) bool { return r.source().op != ir.OpLeaf && !r.source().isTransfer() })
}

// largeTemporaries returns the bytes of the temporaries that are read, or 0 if that is under 8 times
// the size of n. Below that ratio, storing n instead would save little memory.
func (in inlined) largeTemporaries(n *node) (bytes int) {
	for _, r := range in.reads {
		if r.op != ir.OpLeaf {
			bytes += r.bytes()
		}
	}
	if bytes < 8*n.bytes() {
		return 0
	}
	return bytes
}

// inline returns the cost of inlining n, and marks inputs of n as stored until that is within the
// limits. An input is stored if n would read too many arrays or need too large an index. It is also
// stored if n would keep several large temporaries live for a few elements of each, as the sum of a
// chunked loss would keep every chunk's logits.
func inline(n *node, costs map[*node]inlined) inlined {
	for {
		sum := inlined{cost: opCost(n.op), digits: 1, transposed: n.op == ir.OpPermute && transposes(n)}
		sum.shuffled = n.op == ir.OpConcat || n.op == ir.OpPermute &&
			!slices.IsSorted(slices.DeleteFunc(slices.Clone(n.perm()), func(axis int) bool { return n.in[0].shape[axis] == 1 }))
		if n.op == ir.OpConcat {
			sum.parts = len(n.in)
		}
		var widest *node
		for i, x := range n.in {
			in := inlined{reads: []*node{x}}
			if !x.stored {
				in = costs[x]
				if widest == nil || len(in.reads) > len(costs[widest].reads) {
					widest = x
				}
			}
			sum.parts = max(sum.parts, in.parts)
			sum.transposed = sum.transposed || in.transposed
			sum.shuffled = sum.shuffled || in.shuffled && n.op != ir.OpExpand
			ownIndex := n.op == ir.OpGather || n.op == ir.OpConcat // each input is read at a different index
			if ownIndex || !slices.Contains(n.in[:i], x) {
				sum.cost += in.cost
			}
			switch {
			case ownIndex:
				sum.digits += in.digits
			case n.op == ir.OpReshape:
				sum.digits = max(in.digits*len(x.shape), 1)
			default:
				sum.digits = max(sum.digits, in.digits)
			}
			for _, r := range in.reads {
				if !slices.Contains(sum.reads, r) {
					sum.reads = append(sum.reads, r)
				}
			}
		}
		keepsAlive := slices.IndexFunc(n.in, func(x *node) bool {
			own := costs[x].largeTemporaries(x)
			return !x.stored && costs[x].cost > 0 && own > 0 && 2*sum.largeTemporaries(x) > 3*own
		})
		if sum.digits > maxDigits/4 && !n.stored { // a transposition can add more than a reshape does
			sum.digits = largestIndex(n)
		}
		switch {
		case keepsAlive >= 0:
			n.in[keepsAlive].flat().stored = true
			costs[n.in[keepsAlive]] = inlined{reads: []*node{n.in[keepsAlive].flat()}}
		case widest != nil && (len(sum.reads) > maxReads || sum.digits > maxDigits && !n.stored):
			widest.stored = true
		default:
			return sum
		}
	}
}

// largestIndex computes the exact value that inlined.digits estimates. Most reshapes only split or
// merge axes, which leaves the index no larger.
func largestIndex(n *node) int {
	l, largest := newLowering(nil), 1
	l.value(n, l.variable(Col, n.size()))
	for _, x := range l.indices {
		largest = max(largest, x.treeSize())
	}
	return largest
}

func opCost(op ir.Op) int {
	switch op {
	case ir.OpRandom, ir.OpHadamard:
		return 8
	case ir.OpExp, ir.OpLog, ir.OpSqrt, ir.OpRsqrt, ir.OpSin, ir.OpCos, ir.OpTanh, ir.OpSigmoid, ir.OpDiv, ir.OpRem:
		return 4
	case ir.OpConst, ir.OpIota, ir.OpReshape, ir.OpPermute, ir.OpExpand, ir.OpSlice, ir.OpWindow, OpLoad, OpIndex, OpAccumulator:
		return 0
	}
	return 1
}

// visitInlined calls visit once for each node that computing n evaluates or reads.
func visitInlined(n *node, visit func(*node)) {
	seen := map[*node]bool{}
	for stack := slices.Clone(n.in); len(stack) > 0; {
		x := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if !seen[x] {
			seen[x] = true
			visit(x)
			if !x.stored {
				stack = append(stack, x.in...)
			}
		}
	}
}

func storedInputs(n *node) (reads []*node) {
	visitInlined(n, func(x *node) {
		if x.stored {
			reads = append(reads, x)
		}
	})
	return reads
}

func inlinedCost(n *node) (cost int) {
	visitInlined(n, func(x *node) {
		if !x.stored {
			cost += opCost(x.op)
		}
	})
	return cost
}
