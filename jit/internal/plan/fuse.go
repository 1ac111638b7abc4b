package plan

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A group is the stored nodes that one kernel computes.
type group struct {
	kind    Kind
	members []*node // in order
	size    int     // points
	rows    int     // if it has reductions, else 0
	inner   int     // if it has reductions, their node.inner

	users    []*node // the stored nodes that read a member, in any group
	code     int     // roughly the number of expressions
	cost     int     // the largest cost of a member at one point; members share most arithmetic
	seen     int     // the last search of createsCycle that visited it
	position int     // in the schedule
}

// perRow reports whether a member has one element for each row.
func (g *group) perRow(n *node) bool { return g.rows > 0 && n.size() == g.rows }

// An access is one stored node's read of another.
type access struct {
	node    *node
	pattern pattern
	inner   int // for rowOfPoint: the size of the axis after the reduced one
}

// A pattern says which element the reader loads to compute its element i.
type pattern uint8

const (
	anywhere   pattern = iota
	samePoint          // element i
	rowOfPoint         // the row of element i, as builder.rowOf finds it
)

// Limits on a fused kernel, which keep its arguments and its code in bounds.
const (
	maxSlots = 96
	maxCode  = 2048
)

// fuse gives each stored node a group, and merges groups. Merging with a producer saves writing and
// reading a value (vertical fusion). Merging with another reader of the same array saves reading it
// twice (horizontal fusion).
func (p *planner) fuse() {
	f := fuser{Options: p.Options, readers: map[*node][]*node{}}
	overwrites := map[*node]*node{}
	for _, u := range p.updates {
		overwrites[u.value] = u.param
	}
	for _, n := range p.nodes {
		switch {
		case !n.stored || n.op == ir.OpLeaf || n.op == ir.OpBarrier:
		case n.op == ir.OpPart:
			n.group = n.in[0].group
			n.group.members = append(n.group.members, n)
		default:
			p.groups = append(p.groups, newGroup(n))
			if !p.Unfused && !n.unfusable && n.group.kind == Map {
				f.mergeNeighbours(n, overwrites[n])
			}
		}
	}
	p.groups = slices.DeleteFunc(p.groups, func(g *group) bool { return g.members == nil })
}

// newGroup returns a group of n alone, and records what n reads and in which pattern.
func newGroup(n *node) *group {
	g := &group{members: []*node{n}, size: n.size()}
	n.group = g
	if n.isReduction() {
		g.size, g.rows, g.inner = n.in[0].size(), n.size(), n.inner()
	}
	l := newLowering(nil)
	l.point = l.variable(Col, g.size)
	switch {
	case n.op == ir.OpMatMul:
		g.kind = MatMul
		for i := range n.operands() {
			l.operand(n, i)
		}
		l.factors(n)
	case n.byTranspose:
		g.kind = Transpose
		l.value(n.in[0], l.point)
	case n.isScatter():
		g.kind = Scatter
		l.scatter(n)
		l.loads = append(l.loads, load{node: n.in[0]})
	case n.takesWholeArrays():
		g.kind = wholeArrayKinds[n.op]
		for _, in := range n.in {
			l.loads = append(l.loads, load{node: in.flat()})
		}
	default:
		l.compute(n, l.point)
	}
	g.code = len(l.byKey)
	for _, e := range l.byKey {
		if g.kind == Map && e.Uses.Has(Col) {
			g.cost += opCost(e.Op)
		}
	}
	for _, ld := range l.loads {
		a := access{node: ld.node}
		if g.kind == Map {
			a = l.accessOf(ld, g.size)
		}
		if slices.Contains(n.reads, a) {
			continue
		}
		n.reads = append(n.reads, a)
		if from := ld.node.source().group; from != nil {
			from.users = append(from.users, n)
		}
	}
	return g
}

// accessOf finds the pattern of a load by a node of the given size.
func (l *lowering) accessOf(ld load, size int) access {
	repeats := size / ld.node.size()
	switch {
	case repeats*ld.node.size() != size:
		return access{node: ld.node}
	case repeats == 1 && ld.at == l.point:
		return access{node: ld.node, pattern: samePoint}
	}
	inner := 1
	if walk := ld.at.Along(Col); walk.Stride == 1 && walk.Run > 0 {
		inner = walk.Run
	}
	if repeats > 1 && ld.at == l.rowOf(l.point, repeats, inner) {
		return access{ld.node, rowOfPoint, inner}
	}
	return access{node: ld.node}
}

type fuser struct {
	Options
	readers  map[*node][]*node // for each node, those so far that read it with the pattern samePoint
	searches int
}

// mergeNeighbours merges the new group of n with every producer and sibling that it can. If n updates
// a Var, that Var is overwritten, and its readers count as siblings.
func (f *fuser) mergeNeighbours(n, overwritten *node) {
	var producers, siblings []*node
	addSiblings := func(shared *node) {
		const recent = 4
		others := f.readers[shared]
		siblings, f.readers[shared] = append(siblings, others[max(len(others)-recent, 0):]...), append(others, n)
	}
	for _, a := range n.reads {
		if a.node.group != nil && a.pattern != anywhere {
			producers = append(producers, a.node)
		}
		if a.pattern == samePoint {
			addSiblings(a.node)
		}
	}
	if overwritten != nil {
		addSiblings(overwritten)
	}
	if n.sibling != nil && n.sibling.group != nil {
		siblings = append(siblings, n.sibling)
	}
	// Try the newest first, since merging with it is least likely to create a cycle.
	newestFirst := func(a, b *node) int { return cmp.Compare(b.id, a.id) }
	slices.SortFunc(producers, newestFirst)
	slices.SortFunc(siblings, newestFirst)
	// A matmul with a short K does little but write its result. It has too few loads in flight for
	// an epilogue, which a longer one hides better.
	if i := slices.IndexFunc(producers, func(x *node) bool { return x.op == ir.OpMatMul && !x.hasShortK() }); i > 0 && producers[0].hasShortK() {
		producers[0], producers[i] = producers[i], producers[0]
	}
	for i, other := range slices.Concat(producers, siblings) {
		a, b := other.group, n.group
		switch {
		case a == b || other.unfusable:
		case a.kind == MatMul && (i >= len(producers) || len(b.members) > 1):
			// Tensor cores idle during an epilogue, so it takes only direct consumers of the matmul.
		case a.kind == MatMul && b.rows > 0 && (b.inner > 1 || !f.holdsRows(a.members[0], b.size/b.rows)):
		case a.kind == MatMul && a.members[0].hasShortK() && n.gathers():
			// An epilogue has few loads in flight, and this one has no main loop to hide them.
		case a.kind == MatMul && f.MaxEpilogue > 0 && b.cost > f.MaxEpilogue:
		case a.kind == MatMul && a.members[0].in[0].dtype == ir.I8 && other.uses > 1:
			// The result is stored anyway, and usually goes on to a kernel that quantises its rows,
			// where more arithmetic is free.
		case a.rows > 0 && b.rows > 0 && i < len(producers) && !n.isReduction() && b.perRow(n):
			// Merging two reductions that share only a consumer would lose parallelism.
		default:
			f.merge(a, b)
		}
	}
}

// hasShortK reports whether n is a single matmul whose K is as short as a LoRA's rank.
func (n *node) hasShortK() bool {
	return n.op == ir.OpMatMul && len(n.in) == 2 && n.in[0].shape[len(n.shape)-1] <= 4*maxOperandReuse
}

// gathers reports whether n picks its elements from an array that is larger than it.
func (n *node) gathers() bool {
	return slices.ContainsFunc(n.reads, func(a access) bool { return a.pattern == anywhere && a.node.size() > n.size() })
}

// holdsRows reports whether a matmul's epilogue can reduce rows of cols elements.
func (f *fuser) holdsRows(matmul *node, cols int) bool {
	return cols <= f.WholeRow && cols == matmul.shape[len(matmul.shape)-1]
}

// merge moves the members of b into a, if one kernel can compute both.
func (f *fuser) merge(a, b *group) {
	both := group{
		kind: a.kind, size: max(a.size, b.size), rows: max(a.rows, b.rows), inner: max(a.inner, b.inner),
		code: a.code + b.code, cost: max(a.cost, b.cost),
	}
	both.members = slices.Concat(a.members, b.members)
	fits := func(g *group) bool {
		return g.size == both.size && g.rows == both.rows && g.inner == both.inner || g.rows == 0 && (g.size == both.size || g.size == both.rows)
	}
	if b.kind != Map || a.kind != Map && a.kind != MatMul || !fits(a) || !fits(b) || both.code > maxCode {
		return
	}
	if a.kind == MatMul && both.size != a.size { // b broadcasts the result, but an epilogue visits each element once
		return
	}
	if !both.suitsHadamards() {
		return
	}
	arrays := map[*node]bool{}
	for _, n := range both.members {
		arrays[n] = true
		for _, r := range n.reads {
			arrays[r.node] = true
			if from := r.node.source().group; (from == a || from == b) && !both.inRegisters(n, r) {
				return
			}
		}
	}
	if len(arrays) > maxSlots || f.createsCycle(a, b) || f.createsCycle(b, a) {
		return
	}
	slices.SortFunc(both.members, func(m, n *node) int { return cmp.Compare(m.id, n.id) })
	both.users = append(a.users, b.users...) //nolint:gocritic // a is overwritten
	for _, n := range b.members {
		n.group = a
	}
	*a, *b = both, group{}
}

// inRegisters reports whether the element of another member that n reads through r is computed at the
// same point of the kernel as n, so that it need not go through memory.
func (g *group) inRegisters(n *node, r access) bool {
	switch readsRows := g.perRow(n) && !n.isReduction(); {
	case r.node.op == ir.OpBarrier:
		return false
	case readsRows == g.perRow(r.node):
		return r.pattern == samePoint
	default:
		return !readsRows && r.pattern == rowOfPoint && r.inner == g.inner
	}
}

// createsCycle reports whether to depends on from through a third group, which would have to run in
// the middle of the merged kernel. It assumes so if from starts a very long chain. Otherwise each node
// of a backward pass would search all later layers, and planning would take quadratic time.
func (f *fuser) createsCycle(from, to *group) bool {
	const maxDepth = 256
	f.searches++
	var search func(g *group, depth int) bool
	search = func(g *group, depth int) bool {
		g.seen = f.searches
		for _, user := range slices.Backward(g.users) { // to is among the newest
			if next := user.group; next == to && depth > 0 {
				return true
			} else if next != to && next.seen != f.searches && (depth == maxDepth || search(next, depth+1)) {
				return true
			}
		}
		return false
	}
	return search(from, 0)
}
