package tokenizer

import "github.com/heddle-ml/heddle/models/internal/dfa"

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
		bounds := e.rooms[len(rest)].bounds[:1] // of the pieces that are not fed yet
		bounds[0] = 0
		done, wasMatch := 0, false
		cut := func() {
			if done == bounds[len(bounds)-1] {
				return
			}
			drop := removed && wasMatch
			if !drop {
				bounds = append(bounds, done)
			}
			if drop || len(bounds) == cap(bounds) {
				e.feedPieces(rest, s, at, bounds)
				bounds = append(bounds[:0], done)
			}
		}
		part := func(end int, isMatch bool) {
			if !together(wasMatch, isMatch) {
				cut()
			}
			done, wasMatch = end, isMatch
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
		cut()
		e.feedPieces(rest, s, at, bounds)
	}
}

// cutting is splitting for the usual case, in which each match and whatever lies between two stands alone.
func cutting(c *dfa.Cutter) step {
	return func(e *encoder, rest []step, s string, at int) {
		c.Cut(s, &e.rooms[len(rest)].bounds, func(bounds []int) { e.feedPieces(rest, s, at, bounds) })
	}
}
