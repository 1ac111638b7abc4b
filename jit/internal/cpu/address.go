package cpu

import (
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// An address is a plan.Index whose digits refer to a routine's steps.
type address struct {
	base         int
	terms        []term
	outer, inner plan.Walk
}

// A term is coef·(x/div%mod), where x is of, or else value, or else v.
type term struct {
	coef, div, mod int
	of             *address
	value          *step
	v              plan.Var
	varies         bool // along a row
}

// address lowers x, and returns the steps whose values it reads.
func (r *routine) address(x *plan.Index) (a *address, in []*step) {
	a = &address{base: x.Const, outer: x.Along(r.outer), inner: x.Along(r.inner)}
	for _, t := range x.Terms {
		lowered := term{coef: t.Coef, div: t.Div, mod: t.Mod, v: t.Var, varies: t.Uses().Has(r.inner)}
		if t.Of != nil {
			var more []*step
			lowered.of, more = r.address(t.Of)
			in = append(in, more...)
		} else if t.Value != nil {
			lowered.value = r.lower(t.Value)
			in = append(in, lowered.value)
		}
		a.terms = append(a.terms, lowered)
	}
	return a, in
}

// locate computes a at row i and column j of the tile.
func (f *frame) locate(a *address, i, j int) int {
	sum := a.base
	for n := range a.terms {
		t := &a.terms[n]
		sum += t.apply(f.source(t, i, j))
	}
	return sum
}

func (f *frame) source(t *term, i, j int) int {
	switch {
	case t.of != nil:
		return f.locate(t.of, i, j)
	case t.value != nil:
		return f.values[t.value.id].Int(i, j)
	case t.v == f.inner:
		return f.origin[t.v] + j
	case t.v == f.outer:
		return f.origin[t.v] + i
	}
	return f.origin[t.v]
}

func (t *term) apply(x int) int {
	if t.div != 1 {
		x /= t.div
	}
	if t.mod != 0 {
		x %= t.mod
	}
	return t.coef * x
}

// locateAll computes a at the first n columns of row i, a term at a time. The
// result lasts until the next call with the same level of nesting.
func (f *frame) locateAll(a *address, i, n, level int) []int {
	if level == len(f.offsets) {
		f.offsets = append(f.offsets, make([]int, tileWords))
	}
	out, base := f.offsets[level][:n], a.base
	for k := range a.terms {
		if t := &a.terms[k]; !t.varies {
			base += t.apply(f.source(t, i, 0))
		}
	}
	for j := range out {
		out[j] = base
	}
	for k := range a.terms {
		switch t := &a.terms[k]; {
		case !t.varies:
		case t.of != nil:
			for j, x := range f.locateAll(t.of, i, n, level+1) {
				out[j] += t.apply(x)
			}
		case t.value != nil:
			value := f.values[t.value.id]
			for j := range out {
				out[j] += t.apply(value.Int(i, j))
			}
		default:
			t.count(out, f.origin[f.inner])
		}
	}
	return out
}

// count adds the term's values from x on to out, with counters for divisions.
func (t *term) count(out []int, x int) {
	value, left, end := t.apply(x), t.div-x%t.div, t.coef*t.mod
	for j := range out {
		out[j] += value
		if left--; left == 0 {
			if left, value = t.div, value+t.coef; value == end {
				value = 0
			}
		}
	}
}

// runLength returns how many of n steps from x lie in one run of w.
func runLength(w plan.Walk, x, n int) int {
	if w.Run == 0 {
		return n
	}
	return min(n, w.Run-x%w.Run)
}
