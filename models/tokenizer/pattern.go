package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"

	"github.com/heddle-ml/heddle/models/internal/dfa"
)

// A pattern calls match with the byte range of each of its matches in s.
type pattern func(s string, match func(start, end int)) error

func literal(text string) pattern {
	return func(s string, match func(start, end int)) error {
		for at := 0; text != ""; at += len(text) {
			i := strings.Index(s[at:], text)
			if i < 0 {
				break
			}
			at += i
			match(at, at+len(text))
		}
		return nil
	}
}

// compile returns the pattern of a regular expression in Oniguruma's syntax.
func compile(expr string) (pattern, error) {
	if s := dfa.NewSearcher(expr); s != nil {
		return searching(s), nil
	}
	return backtracking(expr)
}

var errPatternWork = errors.New("a pattern in tokenizer.json passes the limit on the work of matching this text")

func searching(searcher *dfa.Searcher) pattern {
	return func(s string, match func(start, end int)) error {
		if !searcher.Search(s, match) {
			return errPatternWork
		}
		return nil
	}
}

// A pattern comes with a downloaded model, and may backtrack without end. It is
// stopped long after any real one would have finished.
var (
	patternTime        = 10 * time.Second
	patternTimePerByte = 50 * time.Microsecond
)

// misread matches what regexp2 would take otherwise than Oniguruma: an
// intersection, a repeat with no minimum, and a class within a class.
var misread = regexp.MustCompile(`&&|\{,|(^|[^\\])\[(\\.|[^\\\]])*\[`)

// backtracking returns the pattern of an expression that has no automaton. It
// is many times slower.
func backtracking(expr string) (pattern, error) {
	re, err := regexp2.Compile(expr, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(1<<24))
	if err != nil || misread.MatchString(expr) {
		return nil, fmt.Errorf("the pattern %.80q is not supported", expr)
	}
	re.MatchTimeout = patternTime
	return func(s string, match func(start, end int)) error {
		deadline, late := time.Now().Add(patternTime+time.Duration(len(s))*patternTimePerByte), false
		chars, passed, at := []rune(s), 0, 0
		offset := func(char int) int {
			for ; passed < char; passed++ {
				at += utf8.RuneLen(chars[passed])
			}
			return at
		}
		err := re.FindRunesMatches(chars, 0, func(m regexp2.MatchView) bool {
			start, length, _ := m.GroupRange(0)
			match(offset(start), offset(start+length))
			late = time.Until(deadline) < 0
			return !late
		})
		if err != nil || late {
			return errPatternWork
		}
		return nil
	}, nil
}
