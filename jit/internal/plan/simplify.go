package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// simplify copies the graph into nodes. It eliminates common subexpressions, folds views of views and
// of constants, and replaces empty tensors by constants, so no later pass meets an extent of 0.
func (p *planner) simplify() {
	s := newSimplifier(p)
	nodes := make([]*node, len(p.graph.Insts))
	for i, inst := range p.graph.Insts {
		n := node{op: inst.Op, dtype: inst.DType, shape: inst.Shape, attr: inst.Attr}
		for _, in := range inst.In {
			n.in = append(n.in, nodes[in])
		}
		if n.op == ir.OpOffload {
			n.op, n.offloads = ir.OpBarrier, p.HostMemory
		}
		if n.op != ir.OpLeaf {
			nodes[i] = s.make(n)
			continue
		}
		n.stored = true
		nodes[i] = p.push(n)
		p.params = append(p.params, make([]*node, max(n.number()+1-len(p.params), 0))...)
		p.params[n.number()] = nodes[i]
	}
	for _, i := range p.graph.Outputs {
		p.outputs = append(p.outputs, nodes[i])
	}
	for _, u := range p.graph.Updates {
		value := nodes[u.Value]
		if u.Param >= len(p.params) || p.params[u.Param] == nil { // written, but never read
			p.params = append(p.params, make([]*node, max(u.Param+1-len(p.params), 0))...)
			p.params[u.Param] = p.push(node{op: ir.OpLeaf, dtype: value.dtype, shape: value.shape, stored: true})
		}
		if param := p.params[u.Param]; value.size() > 0 && value.flat() != param {
			p.updates = append(p.updates, update{param, value})
		}
	}
	p.prune()
}

// A simplifier builds the new nodes of one pass, and deduplicates them.
type simplifier struct {
	*planner
	shared map[string]*node
}

func newSimplifier(p *planner) simplifier { return simplifier{p, map[string]*node{}} }

// make returns a simplified node with the value of n. The inputs of n must already be simplified.
func (s simplifier) make(n node) *node {
	if n.op != ir.OpConst {
		if simpler := s.simpler(&n); simpler != nil {
			return simpler
		}
	}
	if n.op == ir.OpBarrier || n.isTransfer() {
		return s.push(n)
	}
	inst := ir.Inst{Op: n.op, DType: n.dtype, Shape: n.shape, Attr: n.attr}
	for _, in := range n.in {
		inst.In = append(inst.In, in.id)
	}
	key := inst.AppendKey(make([]byte, 0, 64))
	if old, ok := s.shared[string(key)]; ok {
		return old
	}
	made := s.push(n)
	s.shared[string(key)] = made
	part := func(dtype ir.DType, shape []int) *node {
		return s.push(node{op: ir.OpPart, dtype: dtype, shape: shape, in: []*node{made}})
	}
	if made.isAttention() {
		made.attention = attentionSpec(made)
	}
	switch n.op {
	case ir.OpAttention:
		made.parts = []*node{part(ir.F32, n.shape[:3])}
	case ir.OpAttentionGrad:
		made.parts = []*node{part(n.dtype, n.in[1].shape), part(n.dtype, n.in[2].shape)}
	case ir.OpSort:
		made.parts = []*node{part(ir.I32, n.shape)}
	case ir.OpScan, ir.OpScanGrad:
		made.parts = scanParts(made, part)
	case ir.OpChunkScan:
		made.parts = chunkScanParts(made, part)
	case ir.OpChunkGrad:
		made.parts = []*node{part(n.dtype, n.shape), part(ir.F32, n.in[ir.ChunkGradFactors].shape)}
	case ir.OpCall:
		call := n.attr.(*ir.Call)
		made.call = s.write(call)
		for _, r := range call.Results[1:] {
			made.parts = append(made.parts, part(r.DType, r.Shape))
		}
	}
	return made
}

// simpler returns a simpler node with the value of n, or nil if there is none.
func (s simplifier) simpler(n *node) *node {
	if n.size() == 0 {
		return s.constant(n.dtype, n.shape, 0)
	}
	if len(n.in) == 0 {
		return nil
	}
	x := n.in[0]
	switch {
	case x.op == ir.OpConst && (n.isView() || n.op == ir.OpPart):
		return s.constant(n.dtype, n.shape, x.constant())
	case n.op == ir.OpEither:
		return n.either()
	case n.op == ir.OpPart:
		return x.parts[n.number()-1]
	case n.op == ir.OpMul && n.in[1].is(1), n.op == ir.OpAdd && n.in[1].is(0), n.isScatter() && n.in[1].size() == 0:
		return x
	case n.op == ir.OpMul && x.is(1), n.op == ir.OpAdd && x.is(0):
		return n.in[1]
	case n.op == ir.OpMatMul && x.size() == 0, n.isAttention() && n.in[1].size() == 0, n.isReduction() && x.size() == 0:
		return s.constant(n.dtype, n.shape, 0)
	case n.op == ir.OpReshape && (x.op == ir.OpReshape || slices.Equal(n.shape, x.shape)):
		return s.reshape(x.flat(), n.shape...)
	case n.op == ir.OpPermute && x.op == ir.OpPermute:
		perm := make([]int, len(n.perm()))
		for i, axis := range n.perm() {
			perm[i] = x.perm()[axis]
		}
		return s.permute(x.in[0], perm...)
	case n.op == ir.OpAttention:
		return s.readPagesInPlace(n)
	case n.op == ir.OpMatMul && x.dtype == ir.I8 && x.shape[len(x.shape)-1]%vectorBytes != 0:
		return s.padK(n)
	case n.op == ir.OpConcat:
		return s.simplerConcat(n)
	case n.isScatter():
		return s.simplerScatter(n)
	case n.isReduction():
		return s.simplerReduction(n)
	}
	return nil
}

func (n *node) is(v float64) bool { return n.op == ir.OpConst && n.constant() == v }
func (n *node) isZero() bool      { return n.is(0) }
