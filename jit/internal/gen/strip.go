package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// A guarded point is in bounds only where the predicate inside holds.
type guarded struct {
	*point
	inside ptx.Reg
}

// A strip is a list of one thread's points, whose accesses are issued together.
type strip []guarded

// vectors returns n points, step columns apart, starting at first. If end is valid, points at or past
// it are masked.
func (p *point) vectors(first, end ptx.Reg, n, step int) (s strip) {
	for i := range n {
		g := guarded{point: p.fork().at(plan.Col, first.Add(i*step))}
		if end.Valid() {
			g.inside = g.vars[plan.Col].Lt(end)
		}
		s = append(s, g)
	}
	return s
}

// load issues some loads at every point, so that they are in flight together.
func (s strip) load(loads []*plan.Expr) {
	for _, p := range s {
		p.When(p.inside, func() {
			for _, e := range loads {
				p.all(e)
			}
		})
	}
}

// store computes and writes the stores of every point. All loads are issued first, so that their
// latencies overlap even if the kernel writes in place.
func (s strip) store() { s.storeIf(ptx.Reg{}) }

// storeIf is store, but writes only where a further condition holds.
func (s strip) storeIf(condition ptx.Reg) {
	writes := make([]func(), len(s))
	for i, p := range s {
		p.When(p.inside, func() { writes[i] = p.evaluate(false) })
	}
	for i, p := range s {
		p.When(condition, func() { p.When(p.inside, writes[i]) })
	}
}
