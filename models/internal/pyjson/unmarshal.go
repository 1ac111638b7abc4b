package pyjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Unmarshal is [json.Unmarshal] for the files of a model, which Python writes
// and people edit. It takes a byte-order mark, UTF-16, and Python's Infinity and
// NaN, which it reads as 1e999: too large for any field that v has. It keeps to
// [MaxDepth], and a fault of syntax names its line.
func Unmarshal(text []byte, v any) error {
	text, err := standard(text)
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", lineAt(text, int(syntax.Offset)-1), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("%s cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	return err
}

// ParseFile is [Parse] for such a file.
func ParseFile(text []byte) (any, error) {
	text = Unmark(text)
	v, err := Parse(string(text))
	if syntax, ok := errors.AsType[*SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", lineAt(text, syntax.Offset), err)
	}
	return v, nil
}

// Unmark returns a text that starts with a byte-order mark as UTF-8 without one, and any other as it is.
func Unmark(text []byte) []byte {
	if len(text) == 0 || text[0] < 0xef {
		return text
	}
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // which replaces what it cannot decode
	return text
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(max(offset, 0), len(text))], []byte("\n"))
}

// standard returns text as package json takes it.
func standard(text []byte) ([]byte, error) {
	text = Unmark(text)
	var rewritten []byte // stands for text[:copied]
	depth, inString, copied := 0, false, 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case c == '\\':
			i++
		case inString:
		case c == ']' || c == '}':
			depth--
		case c == '[' || c == '{':
			if depth++; depth > MaxDepth {
				return nil, fmt.Errorf("line %d: the JSON is nested deeper than the limit of %d levels", lineAt(text, i), MaxDepth)
			}
		case c == 'I' || c == 'N':
			for _, word := range []string{"Infinity", "NaN"} {
				if i >= copied && bytes.HasPrefix(text[i:], []byte(word)) {
					rewritten, copied = append(append(rewritten, text[copied:i]...), "1e999 "...), i+len(word)
				}
			}
		}
	}
	if copied == 0 {
		return text, nil
	}
	return append(rewritten, text[copied:]...), nil
}
