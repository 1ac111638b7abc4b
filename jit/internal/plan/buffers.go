package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// assignBuffers gives a buffer to each node that must reach memory.
func (p *planner) assignBuffers() {
	for _, n := range slices.Concat(p.params, p.outputs) {
		p.plan.Buffers = append(p.plan.Buffers, Buffer{DType: n.dtype, Size: n.size()})
		n.firstWriter().buffer = len(p.plan.Buffers) - 1
	}
	p.plan.Params, p.plan.Outputs = len(p.params), len(p.outputs)

	readers := map[*node][]*node{}
	for _, g := range p.groups {
		for _, n := range g.members {
			for _, r := range n.reads {
				readers[r.node.source()] = append(readers[r.node.source()], n)
			}
		}
	}
	for _, u := range p.updates {
		if n := u.value.firstWriter(); mayOverwrite(n, u.param, readers[u.param]) {
			n.buffer = u.param.buffer
			continue
		}
		commit := p.copyOf(u.value) // a final kernel copies the new value into the Var
		commit.buffer = u.param.buffer
		p.groups = append(p.groups, newGroup(commit))
	}
	for _, n := range p.nodes {
		switch {
		case n.op == ir.OpBarrier:
			n.buffer = n.source().buffer
		case n.isScatter():
			n.buffer = n.firstWriter().buffer
		case n.group != nil && n.buffer < 0 && escapes(n, readers[n]):
			n.buffer = len(p.plan.Buffers)
			p.plan.Buffers = append(p.plan.Buffers, Buffer{DType: n.dtype, Size: n.size()})
		}
	}
}

// firstWriter returns the node that first writes n's buffer. A scatter modifies its input in place.
func (n *node) firstWriter() *node {
	if n.isScatter() {
		return n.in[0]
	}
	return n
}

// escapes reports whether n's kernel must write it to memory.
func escapes(n *node, readers []*node) bool {
	return n.root || n.group.members[0].takesWholeArrays() ||
		slices.ContainsFunc(readers, func(r *node) bool { return r.group != n.group })
}

// mayOverwrite reports whether n can be written over param in place. No later kernel may read param,
// and n's own kernel may read only the element that it replaces.
func mayOverwrite(n, param *node, readers []*node) bool {
	g := n.group
	for _, reader := range readers {
		if reader.group.position > g.position {
			return false
		}
		for _, r := range reader.reads {
			if reader.group == g && r.node.source() == param && (r.pattern != samePoint || g.perRow(n)) {
				return false
			}
		}
	}
	return true
}
