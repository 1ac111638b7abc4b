package gen

import (
	"maps"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// A point evaluates expressions at a few consecutive iterations of a kernel's loop nest, all in one
// thread. These are its lanes, as of a SIMD vector, not of a warp. It emits each value once, shares it
// between lanes in which it must be equal, and vectorises each access as far as the indices allow. It
// never branches, so it may run under a predicate (When).
type point struct {
	*kernel
	vars  [plan.NumVars]ptx.Reg // of lane 0
	along plan.Var              // lane i has this variable's value plus i
	lanes int                   // a power of two that divides that variable in lane 0

	// If skew is not nil, the lanes are aligned to that index instead: in lane 0 it is a multiple of
	// lanes, and the variable need not be.
	skew *plan.Index
	// If row is not 0, all lanes lie in one aligned run of that many values of the variable.
	row int

	values map[laneOf[plan.Expr]]ptx.Reg
	digits map[laneOf[plan.Digit]]ptx.Reg
	tables map[*plan.Expr]ptx.Reg // see loadWarpTables

	origin    *point // for a shifted point: the point that it was shifted from
	shift     int    // and by how much
	addresses map[place]ptx.Addr
}

type place struct {
	slot int
	at   *plan.Index
}

type laneOf[T any] struct {
	of   *T
	lane int
}

func (k *kernel) point(along plan.Var, lanes int) *point {
	return &point{
		kernel: k, along: along, lanes: lanes,
		values: map[laneOf[plan.Expr]]ptx.Reg{}, digits: map[laneOf[plan.Digit]]ptx.Reg{},
	}
}

// at sets a loop variable. No value computed so far may depend on it.
func (p *point) at(v plan.Var, r ptx.Reg) *point {
	p.vars[v] = r.To(p.index)
	return p
}

// fork returns a copy of p for use inside a loop or a predicate. It reuses p's values, but p does not
// see the values that it adds.
func (p *point) fork() *point {
	q := *p
	q.values, q.digits = maps.Clone(p.values), maps.Clone(p.digits)
	return &q
}

// oneLane returns a fork of p with a single lane. No value of p may depend on p.along yet.
func (p *point) oneLane() *point {
	q := p.fork()
	q.lanes, q.skew = 1, nil
	return q
}

// shifted returns a fork of p with a constant added to p.along, on which no value of p may depend yet.
// Where an index is linear, the fork's addresses are p's plus an immediate offset. ptxas cannot find
// that by itself through 32-bit arithmetic.
func (p *point) shifted(by int) *point {
	if p.addresses == nil {
		p.addresses = map[place]ptx.Addr{}
	}
	q := p.fork().at(p.along, p.vars[p.along].Add(by))
	q.origin, q.shift = p, by
	return q
}

// hoist evaluates the loop-invariant expressions: those that use no variable in inner, and need no
// more than the given number of reduction passes.
func (p *point) hoist(inner plan.Vars, pass int) {
	for _, e := range p.plan.Exprs {
		if e.Uses&inner == 0 && e.Pass <= pass {
			p.all(e)
		}
	}
}

// hoistFrom evaluates the parts of e that use no variable in inner, and returns p.
func (p *point) hoistFrom(e *plan.Expr, inner plan.Vars) *point {
	for _, part := range plan.Reachable(e) {
		if part.Uses&inner == 0 {
			p.all(part)
		}
	}
	return p
}

// all returns e in every lane.
func (p *point) all(e *plan.Expr) []ptx.Reg {
	values := make([]ptx.Reg, p.lanes)
	for lane := range values {
		values[lane] = p.value(e, lane)
	}
	return values
}

// bind sets the values of e in consecutive lanes, starting at first.
func (p *point) bind(e *plan.Expr, first int, values ...ptx.Reg) {
	for i, v := range values {
		p.values[laneOf[plan.Expr]{e, first + i}] = v
	}
}

type runKey struct {
	e *plan.Expr
	v plan.Var
}

// sharedBy returns how many consecutive lanes have the same value of e.
func (p *point) sharedBy(e *plan.Expr) int {
	if p.skew != nil && e.Uses.Has(p.along) {
		return 1
	}
	key := runKey{e, p.along}
	n, ok := p.constantRuns[key]
	if !ok {
		n = e.ConstantRun(p.along)
		p.constantRuns[key] = n
	}
	if p.spansRows(n) {
		return p.lanes
	}
	n |= p.lanes
	return n & -n
}

// spansRows reports whether n is a multiple of p.row, so that no multiple of n lies between p's lanes.
func (p *point) spansRows(n int) bool { return p.row > 0 && n%p.row == 0 }

// value returns e in one lane, as F32, S32 or Pred.
func (p *point) value(e *plan.Expr, lane int) ptx.Reg {
	shared := p.sharedBy(e)
	key := laneOf[plan.Expr]{e, lane &^ (shared - 1)}
	if r, ok := p.values[key]; ok {
		return r
	}
	lane = key.lane
	switch {
	case p.tables[e].Valid():
		p.bind(e, lane, p.lookUp(e, lane))
	case e.Op == plan.OpLoad:
		p.load(e, lane)
	case e.Op == ir.OpHadamard:
		p.hadamard(e)
	case e.Op == plan.OpIndex:
		p.bind(e, lane, p.position(e.Index, lane).To(ptx.S32))
	case e.Op == plan.OpBranch && p.sharedBy(e.In[0]) == p.lanes:
		p.branch(e)
	case e.Op == ir.OpCast && e.DType.Bytes() == 2 && e.In[0].DType.Class() == ir.F32 && shared == 1 && p.lanes > 1:
		// Rounding a pair takes one instruction, which a store of the pair shares.
		t, even := memoryTypes[e.DType], lane&^1
		p.bind(e, even, p.Unpack(t, p.Pack(t, p.value(e.In[0], even), p.value(e.In[0], even+1))...)...)
	default:
		in := make([]ptx.Reg, len(e.In))
		for i, x := range e.In {
			in[i] = p.value(x, lane)
		}
		p.bind(e, lane, p.scalar(e, in))
	}
	return p.values[key]
}

// branch evaluates an OpBranch with predicated loads, so the side that is not chosen reads no memory.
func (p *point) branch(e *plan.Expr) {
	condition := p.value(e.In[0], 0)
	var yes, no []ptx.Reg
	p.When(condition, func() { yes = p.fork().all(e.In[1]) })
	p.When(condition.Not(), func() { no = p.fork().all(e.In[2]) })
	for lane := range yes {
		p.bind(e, lane, condition.Select(yes[lane], no[lane]))
	}
}

// position returns x in one lane.
func (p *point) position(x *plan.Index, lane int) ptx.Reg {
	sum := p.Const(p.index, x.Const)
	for _, t := range x.Terms {
		sum = p.digit(t.Digit, lane).MulAdd(t.Coef, sum)
	}
	return sum
}

func (p *point) digit(d *plan.Digit, lane int) ptx.Reg {
	if !d.Uses().Has(p.along) {
		lane = 0
	}
	aligned := d.Plain() && p.skew == nil && d.Var == p.along
	if aligned && p.spansRows(d.Div) {
		lane = 0
	} else if aligned {
		lane &^= d.Div&-d.Div - 1 // lanes that differ only in these bits have the same digit
	}
	key := laneOf[plan.Digit]{d, lane}
	r, ok := p.digits[key]
	switch {
	case ok:
		return r
	case aligned && d.Mod != 0 && p.lanes%(d.Div*d.Mod) == 0:
		return p.Const(p.index, lane/d.Div%d.Mod) // such as a code's place in its word
	case aligned && lane > 0 && d.Div == 1 && (d.Mod%p.lanes == 0 || p.spansRows(d.Mod)):
		return p.digit(d, 0).Add(lane)
	case d.Of != nil:
		r = p.position(d.Of, lane)
	case d.Value != nil:
		r = p.value(d.Value, lane).As(ptx.U32).To(p.index)
	case lane > 0:
		r = p.vars[d.Var].Add(lane)
	default:
		r = p.vars[d.Var]
	}
	r = quotient(r, d.Div)
	if d.Mod != 0 {
		r = remainder(r, d.Mod)
	}
	p.digits[key] = r
	return r
}
