package weights

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// This file matches a weight against the lists of layers in a quantization_config.

// matcher returns a function that reports whether any of some patterns, in Python's syntax,
// matches the start of a name of a tensor's layer. A stack of experts has the names of
// itself, of its parent and of its first part. If the patterns are faulty, nothing matches.
func matcher(patterns []string) func(Tensor) bool {
	re, err := regexp2.Compile(`\A(?:` + strings.Join(patterns, "|") + `)`)
	if err != nil || len(patterns) == 0 {
		return func(Tensor) bool { return false }
	}
	re.MatchTimeout = 100 * time.Millisecond
	return func(t Tensor) bool {
		m := t.Module
		names := []string{m.Path}
		if m.Kind == Experts {
			names = append(names, m.Parent())
		}
		if m.Parts != nil {
			names = append(names, m.Parent()+".0."+m.Parts[0])
		}
		return slices.ContainsFunc(names, func(name string) bool {
			match, _ := re.MatchString(name) // a timeout is no match
			return match
		})
	}
}

// compressedMatcher is [matcher] for a list of names, classes and patterns that start with "re:".
func compressedMatcher(list []string) func(Tensor) bool {
	var patterns []string
	for _, entry := range list {
		pattern, ok := strings.CutPrefix(entry, "re:")
		if !ok {
			pattern = regexp.QuoteMeta(entry) + "$"
		}
		patterns = append(patterns, pattern)
	}
	named, linear, embedding := matcher(patterns), slices.Contains(list, "Linear"), slices.Contains(list, "Embedding")
	return func(t Tensor) bool {
		return linear && t.isLinear() || embedding && t.Module.Kind == Embedding || named(t)
	}
}

// globs turns names in which * stands for any text into regular expressions.
func globs(names []string) (patterns []string) {
	for _, name := range names {
		patterns = append(patterns, strings.ReplaceAll(regexp.QuoteMeta(name), `\*`, ".*")+"$")
	}
	return patterns
}
