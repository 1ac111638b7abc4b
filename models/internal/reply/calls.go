package reply

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/jinja"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// pattern compiles an expression that matches at the start of a text, after any white space.
func pattern(expression string) *regexp.Regexp {
	return regexp.MustCompile(`^\s*` + strings.ReplaceAll(expression, "NAME", namePattern))
}

// add appends a call, or fails if its name is no text or its arguments are no object.
func (r *reader) add(name, arguments any) {
	arguments, _ = pyjson.Unpack(arguments) // some models write the object as JSON text
	tool, _ := name.(string)
	_, isObject := arguments.(*pyjson.Object)
	text, err := jinja.ToJSON(arguments)
	r.require(tool != "" && isObject && err == nil && json.Valid([]byte(text)))
	r.calls = append(r.calls, Call{tool, json.RawMessage(text)})
}

// repeat reads calls with one until the text ends, and returns them, or nil if it fails.
func repeat(text string, one func(r *reader)) []Call {
	r := reader{rest: text}
	for !r.failed && strings.TrimSpace(r.rest) != "" {
		one(&r)
	}
	if r.failed {
		return nil
	}
	return r.calls
}

// jsonCalls reads objects such as {"name": "f", "arguments": {"x": 1}}, one after another or in a list.
func jsonCalls(text string, _ schemas) []Call {
	return repeat(text, func(r *reader) {
		v := r.value()
		list, isList := v.([]any)
		if !isList {
			list = []any{v}
		}
		for _, item := range list {
			call, _ := item.(*pyjson.Object)
			call = cmp.Or(call, new(pyjson.Object))
			arguments := call.Get("arguments")
			if arguments == nil {
				arguments = call.Get("parameters")
			}
			if arguments == nil && call.Len() == 1 {
				arguments = new(pyjson.Object)
			}
			r.add(call.Get("name"), arguments)
		}
		_ = r.skip(";") || r.skip(",")
	})
}

// named returns the syntax in which an object of arguments follows an expression that captures the name.
func named(name string) func(string, schemas) []Call {
	head := pattern(name)
	return func(text string, _ schemas) []Call {
		return repeat(text, func(r *reader) { r.add(r.expect(head)[1], r.value()) })
	}
}

// callTo reads the arguments of a call whose name is known.
func callTo(name, text string) []Call {
	return repeat(text, func(r *reader) { r.add(name, r.value()) })
}

// tagged returns the syntax in which tags surround the name and each argument's key and value. Strings have no quotes there.
func tagged(name, argument, end string) func(string, schemas) []Call {
	head, pair, tail := pattern(name), pattern(argument), pattern(end)
	return func(text string, tools schemas) []Call {
		calls := repeat(text, func(r *reader) {
			tool, arguments := r.expect(head)[1], new(pyjson.Object)
			for m := r.match(pair); m != nil; m = r.match(pair) {
				arguments.Set(m[1], tools.typed(tool, m[1], m[2]))
			}
			r.expect(tail)
			r.add(tool, arguments)
		})
		if end == "" && len(calls) > 1 { // mere words
			return nil
		}
		return calls
	}
}

var pythonName, pythonKey = pattern(`(NAME)\(`), pattern(`(NAME)\s*=`)

// pythonCalls reads a list such as [f(x=1), g()].
func pythonCalls(text string, _ schemas) []Call {
	return repeat(text, func(r *reader) {
		r.require(r.skip("["))
		r.items("]", func() {
			tool, arguments := r.expect(pythonName)[1], new(pyjson.Object)
			r.items(")", func() { arguments.Set(r.expect(pythonKey)[1], r.value()) })
			r.add(tool, arguments)
		})
	})
}

// schemas holds the parameters of each tool on offer.
type schemas map[string]map[string]schema

type schema struct {
	Type         pyjson.OneOrMany[string]
	AnyOf, OneOf []schema
}

func readSchemas(tools json.RawMessage) schemas {
	if tools == nil {
		return nil
	}
	type function struct {
		Name       string
		Parameters struct{ Properties map[string]schema }
	}
	var list []struct {
		function
		Function *function
	}
	_ = json.Unmarshal(tools, &list) // a schema that is not understood only leaves its arguments' types to be guessed
	s := schemas{}
	for _, tool := range list {
		f := cmp.Or(tool.Function, &tool.function)
		s[f.Name] = f.Parameters.Properties
	}
	return s
}

func (s schemas) has(tool string) bool {
	_, ok := s[tool]
	return ok
}

func (s schema) allows(kind string) bool {
	return slices.Contains(s.Type, kind) || slices.ContainsFunc(slices.Concat(s.AnyOf, s.OneOf), func(s schema) bool { return s.allows(kind) })
}

// typed returns an argument that was written without quotes: as text if
// its schema allows that, and otherwise as the value that it spells, if any.
func (s schemas) typed(tool, key, text string) any {
	r, schema := reader{rest: text}, s[tool][key]
	v := r.value()
	if r.failed || strings.TrimSpace(r.rest) != "" || schema.allows("string") && (v != nil || !schema.allows("null")) {
		return text
	}
	return v
}
