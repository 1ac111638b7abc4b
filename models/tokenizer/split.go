package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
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

func eachDigit(s string, match func(start, end int)) error {
	for i := 0; i < len(s); {
		if b := s[i]; b < utf8.RuneSelf && b-'0' > 9 {
			i++
			continue
		}
		c, size := classAt(s, i)
		if c == number {
			match(i, i+size)
		}
		i += size
	}
	return nil
}

// A pattern comes with a downloaded model, and may backtrack without end. It is
// stopped long after any real one would have finished.
var (
	patternTime        = 10 * time.Second
	patternTimePerByte = 50 * time.Microsecond
)

// compile returns the pattern of a regular expression in Oniguruma's syntax,
// which regexp2 shares as far as tokenizers use it.
func compile(expr string) (pattern, error) {
	re, err := regexp2.Compile(expr, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(1<<24))
	if err != nil || strings.Contains(expr, "&&") || strings.Contains(expr, "[[:") { // regexp2 would misread these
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
			return errors.New("a pattern in tokenizer.json passes the limit on the work of matching this text")
		}
		return nil
	}, nil
}

// behaviors says, for each way to split, whether two neighbouring parts stay
// together, given which of them are matches.
var behaviors = map[string]func(left, right bool) bool{
	"Isolated":           func(_, _ bool) bool { return false },
	"Removed":            func(_, _ bool) bool { return false },
	"MergedWithPrevious": func(left, right bool) bool { return !left && right },
	"MergedWithNext":     func(left, right bool) bool { return left && !right },
	"Contiguous":         func(left, right bool) bool { return left == right },
}

// splitting returns the step that splits around the matches of find, or
// around what lies between them if invert is set.
func splitting(find pattern, behavior string, invert bool) step {
	together, removed := behaviors[behavior], behavior == "Removed"
	return func(e *encoder, rest []step, s string, at int) {
		start, done, wasMatch := 0, 0, false // s[start:done] is not fed yet
		flush := func() {
			if !removed || !wasMatch {
				e.feed(rest, s[start:done], at+start)
			}
			start = done
		}
		part := func(end int, isMatch bool) {
			if !together(wasMatch, isMatch) {
				flush()
			}
			done, wasMatch = end, isMatch
		}
		if e.err != nil {
			return
		}
		err := find(s, func(from, to int) {
			if done < from {
				part(from, invert)
			}
			part(to, !invert)
		})
		if err != nil {
			e.err = err
			return
		}
		if done < len(s) {
			part(len(s), invert)
		}
		flush()
	}
}
