package reply

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// A reader consumes a text. After it has failed, its results mean nothing.
type reader struct {
	rest   string
	failed bool
	depth  int
	calls  []Call
}

func (r *reader) require(ok bool) { r.failed = r.failed || !ok }

// skip consumes white space and then prefix, if that follows, and reports whether it did.
func (r *reader) skip(prefix string) (found bool) {
	r.rest, found = strings.CutPrefix(strings.TrimLeft(r.rest, " \t\r\n"), prefix)
	return found
}

// match consumes a match and returns its groups, or nil.
func (r *reader) match(re *regexp.Regexp) []string {
	m := re.FindStringSubmatch(r.rest)
	if m != nil {
		r.rest = r.rest[len(m[0]):]
	}
	return m
}

// expect is match for what must follow.
func (r *reader) expect(re *regexp.Regexp) []string {
	m := r.match(re)
	if m == nil {
		r.failed, m = true, make([]string, re.NumSubexp()+1)
	}
	return m
}

// items reads a list with commas, through its closing bracket.
func (r *reader) items(bracket string, item func()) {
	r.depth++
	r.require(r.depth < pyjson.MaxDepth)
	for !r.failed && !r.skip(bracket) {
		item()
		if !r.skip(",") {
			r.require(r.skip(bracket))
			break
		}
	}
	r.depth--
}

const gemmaQuote = `<|"|>`

var (
	constants = map[string]any{"true": true, "True": true, "false": false, "False": false, "null": nil, "None": nil}
	word      = pattern(`([\w.+-]+)`)
	bareKey   = pattern(`([^\s"'<:,{}][^:,{}]*?)\s*:`)
)

// value reads JSON, a literal of Python's, or Gemma 4's form of JSON, which has bare keys and a token for a quote.
func (r *reader) value() any {
	switch {
	case r.skip("{"):
		object := new(pyjson.Object)
		r.items("}", func() { object.Set(r.key(), r.value()) })
		return object
	case r.skip("["):
		list := []any{}
		r.items("]", func() { list = append(list, r.value()) })
		return list
	case r.skip(gemmaQuote):
		text, rest, closed := strings.Cut(r.rest, gemmaQuote)
		r.rest = rest
		r.require(closed)
		return text
	case r.skip(`"`):
		return r.quoted('"')
	case r.skip(`'`):
		return r.quoted('\'')
	}
	text := r.expect(word)[1]
	if v, ok := constants[text]; ok {
		return v
	}
	number, err := pyjson.Parse(text)
	r.require(err == nil && strings.ContainsAny(text, "0123456789")) // and so not NaN
	return number
}

func (r *reader) key() string {
	if m := r.match(bareKey); m != nil {
		return m[1]
	}
	key, isText := r.value().(string)
	r.require(isText && r.skip(":"))
	return key
}

var (
	afterString = pattern(`(?:[,:)\]}]|$)`)
	jsonEscapes = regexp.MustCompile(`^(?:\\u[[:xdigit:]]{4}|\\/)+`) // a run, since two may be one character
)

// quoted reads a string after its opening quote. Some of LFM2's templates escape nothing, so
// only a quote before punctuation ends it, and a backslash that starts no escape is kept.
func (r *reader) quoted(quote byte) string {
	var text strings.Builder
	for r.rest != "" {
		c := r.rest[0]
		if c == quote && afterString.MatchString(r.rest[1:]) {
			r.rest = r.rest[1:]
			return text.String()
		}
		if c == '\\' {
			if m := r.match(jsonEscapes); m != nil {
				v, _ := pyjson.Parse(`"` + m[0] + `"`)
				s, _ := v.(string)
				text.WriteString(s)
				continue
			}
			if char, _, rest, err := strconv.UnquoteChar(r.rest, quote); err == nil {
				text.WriteRune(char)
				r.rest = rest
				continue
			}
		}
		text.WriteByte(c)
		r.rest = r.rest[1:]
	}
	r.failed = true
	return ""
}
