package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A scatter that updates a Var works on a copy of it, which costs nothing if it can be written
// over the Var: if no later kernel reads the old value. This file sees to that where the new
// rows are computed from old ones, as the recurrent states of some sequences are. Otherwise
// changing a few rows would copy all of them, twice.

// updatedArray returns the Var's value that the scatter n replaces, or nil.
func (p *planner) updatedArray(n *node) *node {
	if !n.isScatter() || !n.root {
		return nil
	}
	array := n.in[0].in[0].flat()
	if !slices.Contains(p.updates, update{array, n}) {
		return nil
	}
	return array
}

// readsOverwritten reports whether the indices, and the values, of a scatter read elements of the array
// that its kernel may have overwritten. A kernel that goes by index writes each element once,
// so its values may read the very element that they replace.
func (p *planner) readsOverwritten(n, array *node) (indices, values bool) {
	l := newLowering(nil)
	s, size := l.scatter(n), around(n.shape, n.axis())
	var replaced *Index
	if p.SortScatters && s.ByIndex(size[0], size[2]) {
		_, target := l.checked(s.Target.In[0], s.Extent)
		replaced = l.join([]*Index{l.variable(Row, size[0]), target, l.variable(Col, size[2])}, size...)
	}
	reads := func(e *Expr, except *Index) bool {
		return slices.ContainsFunc(Reachable(e), func(e *Expr) bool { return e.Op == OpLoad && l.slots[e.Slot] == array && e.Index != except })
	}
	return reads(s.Target, nil), reads(s.Value, replaced)
}

// storeScatterOperands stores the operands of a scatter that conflict with the Var that it updates.
func (p *planner) storeScatterOperands(n *node) {
	array := p.updatedArray(n)
	if array == nil || n.in[2].size() >= n.size() {
		return
	}
	indices, values := p.readsOverwritten(n, array)
	if indices {
		unexpanded(n.in[1]).stored = true
	}
	if values {
		unexpanded(n.in[2]).stored = true
	}
}

// unexpanded returns what n broadcasts, or else n without its reshapes.
func unexpanded(n *node) *node {
	if x := n.flat(); x.op == ir.OpExpand && !x.stored {
		return x.in[0].flat()
	}
	return n.flat()
}

// scatterAfterReaders makes each scatter that only updates a Var wait for the kernels that read the old value.
func (p *planner) scatterAfterReaders() {
	copies := map[*node]*node{} // by the array
	for _, u := range p.updates {
		n := u.value
		if p.updatedArray(n) == nil {
			continue
		}
		if indices, values := p.readsOverwritten(n, u.param); !indices && !values { // then its own reads do not count
			n.reads = slices.DeleteFunc(n.reads, func(r access) bool { return r.node == u.param })
		}
		if len(n.group.users) == 0 {
			copies[u.param] = n.in[0]
		}
	}
	for _, g := range p.groups {
		for _, n := range g.members {
			for _, r := range n.reads {
				// No kernel depends on these scatters, so only two that read each other's arrays could make a cycle.
				if c := copies[r.node.source()]; c != nil && c != n && (!n.isScatter() || n.id < c.id) {
					g.users = append(g.users, c)
				}
			}
		}
	}
}
