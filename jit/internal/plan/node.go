package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A node is the planner's mutable copy of an instruction. An OpMatMul may have several pairs of
// inputs, and is then the sum of their matmuls. Its last inputs may be factors; see factors.go.
type node struct {
	op    ir.Op
	dtype ir.DType
	shape []int
	in    []*node
	attr  ir.Attr

	id        int       // position in planner.nodes
	uses      int       // how many nodes, outputs and updates use it
	parts     []*node   // the results after the first, as OpPart nodes, even if unused
	call      *CallSpec // for an OpCall that has device code
	attention *AttentionSpec
	starts    []int // for attention on a fused QKV array: the offsets of q, k and v
	factors   int   // for a matmul: how many of its inputs are factors
	offloads  bool  // for a barrier: it stands for an OpOffload
	sorted    bool  // for a scatter: the indices are sorted

	// A stored node is materialised: one kernel computes each of its elements once. Any other node is
	// inlined into its users. A stored node is written to memory only if it is a root or another
	// kernel reads it.
	stored      bool
	byChoice    bool // it is stored only because that seemed cheaper than computing it for each use
	unfusable   bool // gets a kernel of its own
	root        bool // an output or an update
	byTranspose bool // a transpose that is computed in its input's order, by a Transpose kernel
	operand     bool // a copy that is made for a matmul to read
	hadamard    bool // an OpHadamard is inlined into it

	reads   []access // for a stored node: the stored nodes that it reads
	sibling *node    // a stored node that reads the same elements, though neither reads them in order
	group   *group
	buffer  int // in Plan.Buffers, or -1
}

func (n *node) size() int  { return ir.Size(n.shape) }
func (n *node) bytes() int { return n.size() * n.dtype.Bytes() }

// These accessors panic if the op has another type of attribute.
func (n *node) constant() float64 { return float64(n.attr.(ir.Constant)) }
func (n *node) number() int       { return int(n.attr.(ir.Number)) }
func (n *node) axis() int         { return int(n.attr.(ir.Axis)) }
func (n *node) perm() []int       { return n.attr.(ir.Perm) }

// isView reports whether n only rearranges the elements of its input.
func (n *node) isView() bool {
	return n.op == ir.OpReshape || n.op == ir.OpPermute || n.op == ir.OpExpand || n.op == ir.OpSlice || n.op == ir.OpWindow
}

func (n *node) isReduction() bool { return n.op == ir.OpReduceSum || n.op == ir.OpReduceMax }
func (n *node) isScatter() bool   { return n.op == ir.OpScatter || n.op == ir.OpScatterAdd }
func (n *node) isTransfer() bool  { return wholeArrayKinds[n.op] == Transfer }
func (n *node) isAttention() bool { return n.op == ir.OpAttention || n.op == ir.OpAttentionGrad }

// wholeArrayKinds lists the ops that nothing fuses into. The slots of their kernels are simply their
// inputs and results.
var wholeArrayKinds = map[ir.Op]Kind{
	ir.OpAttention: Attention, ir.OpAttentionGrad: AttentionGrad, ir.OpScan: Scan, ir.OpScanGrad: ScanGrad,
	ir.OpChunkScan: ChunkScan, ir.OpChunkGrad: ChunkGrad, ir.OpInverse: Inverse,
	ir.OpSort: Sort, ir.OpCall: Call,
	ir.OpAllGather: Transfer, ir.OpReduceScatter: Transfer,
}

var routes = map[ir.Op]Route{ir.OpAllGather: AllGather, ir.OpReduceScatter: ReduceScatter}

func (n *node) takesWholeArrays() bool {
	_, ok := wholeArrayKinds[n.op]
	return ok
}

// flat skips the inlined reshapes above n. The result has the same elements in the same order.
func (n *node) flat() *node {
	for n.op == ir.OpReshape && !n.stored {
		n = n.in[0]
	}
	return n
}

// underViews skips the inlined views above x.
func underViews(x *node) *node {
	for x.isView() && !x.stored {
		x = x.in[0]
	}
	return x
}

// viewsOf returns x with another node under its inlined views.
func (p *planner) viewsOf(x, other *node) *node {
	if x.stored || !x.isView() {
		return other
	}
	view := *x
	view.in = []*node{p.viewsOf(x.in[0], other)}
	return p.push(view)
}

// replaceWith turns n into a reshape of x, so that n's users need not be changed.
func (n *node) replaceWith(x *node) { n.op, n.in, n.attr = ir.OpReshape, []*node{x}, nil }

// source skips barriers, and so returns the node whose kernel writes the memory of the stored node n.
func (n *node) source() *node {
	for n.op == ir.OpBarrier {
		n = n.in[0].flat()
	}
	return n
}

// push appends a node to the list that a pass is building.
func (p *planner) push(n node) *node {
	n.id, n.buffer = len(p.nodes), -1
	p.nodes = append(p.nodes, &n)
	return &n
}

// copyOf appends a stored node with n's value.
func (p *planner) copyOf(n *node) *node {
	return p.push(node{op: ir.OpCast, dtype: n.dtype, shape: n.shape, in: []*node{n}, stored: true})
}

// rewrite calls f for each node in order, and then prunes. f may change the node, and may push new
// nodes, which are inserted before it.
func (p *planner) rewrite(f func(*node)) {
	old := p.nodes
	p.nodes = make([]*node, 0, len(old))
	for _, n := range old {
		f(n)
		n.id, p.nodes = len(p.nodes), append(p.nodes, n)
	}
	p.prune()
}

// prune drops the nodes that no root depends on, and counts the uses of the rest.
func (p *planner) prune() {
	for _, n := range p.nodes {
		n.uses = 0
	}
	for _, n := range p.outputs {
		n.uses++
	}
	for _, u := range p.updates {
		u.value.uses++
	}
	for _, n := range slices.Backward(p.nodes) {
		if n.uses > 0 {
			for _, in := range n.in {
				in.uses++
			}
		}
	}
	p.nodes = slices.DeleteFunc(p.nodes, func(n *node) bool {
		return n.uses == 0 && (n.op != ir.OpPart || n.in[0].uses == 0)
	})
	for i, n := range p.nodes {
		n.id = i
	}
}
