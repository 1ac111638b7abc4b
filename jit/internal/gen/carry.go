package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// loadsAlongK returns the loads of e whose addresses depend on K, but on no other such load.
func loadsAlongK(e *plan.Expr) []*plan.Expr {
	usesK := func(e *plan.Expr) bool { return e.Uses.Has(plan.K) }
	return slices.DeleteFunc(plan.Reachable(e), func(e *plan.Expr) bool {
		return e.Op != plan.OpLoad || !usesK(e) || slices.ContainsFunc(e.Inputs(), usesK)
	})
}

// carriedLoads are such loads, whose values are carried from one iteration of a loop into the next, in registers.
type carriedLoads struct {
	loads  []*plan.Expr
	values []ptx.Reg
}

// carryLoads starts with the values at some points.
func (k *kernel) carryLoads(e *plan.Expr, first []*point) *carriedLoads {
	c := &carriedLoads{loads: loadsAlongK(e)}
	c.each(first, func(p *point, e *plan.Expr, lane, _ int) {
		v := p.value(e, lane)
		c.values = append(c.values, k.Var(v.Type(), v))
	})
	return c
}

// each visits the distinct values at some points, and numbers them.
func (c *carriedLoads) each(points []*point, visit func(p *point, e *plan.Expr, lane, n int)) {
	n := 0
	for _, p := range points {
		for _, e := range c.loads {
			for lane := 0; lane < p.lanes; lane += p.sharedBy(e) {
				visit(p, e, lane, n)
				n++
			}
		}
	}
}

// bind gives points the carried values, and returns them.
func (c *carriedLoads) bind(points []*point) []*point {
	c.each(points, func(p *point, e *plan.Expr, lane, n int) { p.bind(e, lane, c.values[n]) })
	return points
}

// load issues the loads at other points, and returns the function that makes those the carried values.
func (c *carriedLoads) load(points []*point) (keep func()) {
	next := make([]ptx.Reg, len(c.values))
	c.each(points, func(p *point, e *plan.Expr, lane, n int) { next[n] = p.value(e, lane) })
	return func() {
		for n, v := range next {
			c.values[n].Set(v)
		}
	}
}
