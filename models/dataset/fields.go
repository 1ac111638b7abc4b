package dataset

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/jinja"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// This file reads the values of a row, whatever the format of its file.

// find returns the index of name, spelled exactly or else in any case and spacing, or -1.
func find(names []string, name string) int {
	if i := slices.Index(names, name); i >= 0 {
		return i
	}
	name = strings.TrimSpace(name)
	return slices.IndexFunc(names, func(s string) bool { return strings.EqualFold(strings.TrimSpace(s), name) })
}

// field returns the value under a name as find matches it, or nil.
func field(o *pyjson.Object, name string) any {
	if i := find(o.Keys(), name); i >= 0 {
		return o.Get(o.Keys()[i])
	}
	return nil
}

// asText returns a string, or a number or a boolean as JSON writes it.
func asText(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case int, pyjson.BigInt, bool:
		return fmt.Sprint(v), true
	case float64:
		return pyjson.FormatFloat(v), true
	}
	return "", false
}

// textOrJSON returns text as it is, and a list or an object as Python's json.dumps
// writes it, with the order of its keys and without escaping what is not ASCII.
func textOrJSON(v any) (string, error) {
	if text, ok := asText(v); ok {
		return text, nil
	}
	return jinja.ToJSON(v)
}

// objectIn returns an object, which a table's cell holds as JSON text, or nil for any other value.
func objectIn(v any) *pyjson.Object {
	v, _ = pyjson.Unpack(v)
	object, _ := v.(*pyjson.Object)
	return object
}

// listIn returns a list, which a table's cell holds as JSON text, or nil for any other value.
func listIn(v any) []any {
	v, _ = pyjson.Unpack(v)
	list, _ := v.([]any)
	return list
}

// withoutNonFinite returns v with null for each NaN and infinity, which JSON proper lacks.
func withoutNonFinite(v any) any {
	switch v := v.(type) {
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return nil
		}
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = withoutNonFinite(item)
		}
		return list
	case *pyjson.Object:
		object := new(pyjson.Object)
		for key, item := range v.All() {
			object.Set(key, withoutNonFinite(item))
		}
		return object
	}
	return v
}
