package pyjson

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	v, err := Parse(` {"z": 1, "a": [1.0, -0, 1e400, 99999999999999999999, null, true], "z": "\u00e9\ud83e\uddf5\n"} `)
	require.NoError(t, err)
	assert.Equal(t, NewObject("z", "é🧵\n", "a", []any{1.0, 0, math.Inf(1), BigInt("99999999999999999999"), nil, true}), v)

	_, err = Parse(strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth))
	assert.NoError(t, err)
}

func TestParseErrors(t *testing.T) {
	for text, want := range map[string]SyntaxError{
		`{"a": 1,}`:                     {8, "a key in double quotes"},
		`{"a": "b`:                      {8, "cut short"},
		`[1 2]`:                         {3, "a comma or ]"},
		`01`:                            {1, "nothing more"},
		`"\x"`:                          {2, "an escape"},
		`"\ud83e"`:                      {7, "lone surrogate"},
		"\"\xe9\"":                      {1, "not UTF-8"},
		"\"\t\"":                        {1, "control character"},
		strings.Repeat("[", MaxDepth+1): {MaxDepth + 1, "200 levels"},
	} {
		_, err := Parse(text)
		var got *SyntaxError
		require.ErrorAs(t, err, &got, text)
		assert.Equal(t, want.Offset, got.Offset, text)
		assert.Contains(t, got.Reason, want.Reason)
	}
}

func TestLargeObject(t *testing.T) {
	o := new(Object)
	for i := range 200 {
		o.Set(strconv.Itoa(i%100), i)
	}
	require.Equal(t, 100, o.Len())
	for i, key := range o.With("7", 107).Keys() {
		assert.Equal(t, strconv.Itoa(i), key)
		assert.Equal(t, 100+i, o.Get(key))
	}
}

func TestFormatFloat(t *testing.T) {
	for x, want := range map[float64]string{0: "0.0", 1e15: "1000000000000000.0", 1e16: "1e+16", 1e-4: "0.0001", -1.5e-5: "-1.5e-05"} {
		assert.Equal(t, want, FormatFloat(x))
	}
}

// plain returns v as encoding/json would have it.
func plain(v any) any {
	switch v := v.(type) {
	case int:
		return float64(v)
	case BigInt:
		x, _ := strconv.ParseFloat(string(v), 64)
		return x
	case []any:
		for i := range v {
			v[i] = plain(v[i])
		}
	case *Object:
		m := map[string]any{}
		for key, item := range v.All() {
			m[key] = plain(item)
		}
		return m
	}
	return v
}

// FuzzParse compares Parse with encoding/json, apart from where they are meant to differ.
func FuzzParse(f *testing.F) {
	f.Add(`{"a": [1, -2.5e3, "x\u00e9\n", null, true], "b": {}}`)
	f.Add(`[NaN, "\ud800"]`)
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse(text)
		var want any
		switch theirs := json.Unmarshal([]byte(text), &want); {
		case err == nil && theirs == nil:
			require.Equal(t, want, plain(got))
		case theirs == nil:
			require.Regexp(t, "UTF-8|surrogate|nesting", err.Error())
		case err == nil && !json.Valid([]byte(text)):
			require.Regexp(t, "NaN|Infinity", text)
		}
	})
}
