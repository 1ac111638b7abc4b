package jinja

import "github.com/heddle-ml/heddle/models/internal/pyjson"

// comparisons are the tests that spell an operator.
var comparisons = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "lessthan": "<", "<": "<", "le": "<=", "<=": "<=",
	"gt": ">", "greaterthan": ">", ">": ">", "ge": ">=", ">=": ">=",
}

// test returns "v is name(a)".
func (r *run) test(name string, v any, a arguments) bool {
	other := a.get(0, "", undefined("the test's argument"))
	switch name {
	case "defined":
		return !is[undefined](v)
	case "undefined":
		return is[undefined](v)
	case "none":
		return v == nil
	case "true":
		return is[bool](v) && truth(v)
	case "false":
		return is[bool](v) && !truth(v)
	case "boolean":
		return is[bool](v)
	case "integer":
		return is[int](v) || is[pyjson.BigInt](v)
	case "float":
		return is[float64](v)
	case "number":
		_, ok := number(v)
		return ok || is[pyjson.BigInt](v)
	case "string":
		return is[string](v) || is[markup](v)
	case "mapping":
		return is[*dict](v)
	case "callable":
		return is[function](v) || is[undefined](v)
	case "iterable", "sequence":
		if is[generator](v) {
			return name == "iterable"
		}
		return is[[]any](v) || is[tuple](v) || is[string](v) || is[*dict](v) || is[undefined](v)
	case "odd":
		return r.equal(r.arithmetic("%", v, 2), 1)
	case "even":
		return r.equal(r.arithmetic("%", v, 2), 0)
	case "divisibleby":
		return r.equal(r.arithmetic("%", v, other), 0)
	case "sameas":
		if d, ok := v.(*dict); ok {
			return other == any(d)
		}
		return describe(v) == describe(other) && r.equal(v, other)
	}
	op, ok := comparisons[name]
	if !ok {
		r.fail("the test %.40q is not supported", name)
	}
	return r.compare(op, v, other)
}
