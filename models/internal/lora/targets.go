package lora

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// This file says which modules an adapter changes, by PEFT's rules.

const (
	// AllLinear stands for the linear layers of all blocks, with their experts and without routers.
	AllLinear = "all-linear"
	// MaxRank is the largest rank of a LoRA pair.
	MaxRank = 1 << 16
)

// A moduleSet is a JSON list of suffixes of paths, or one string: a regular
// expression for whole paths.
type moduleSet struct {
	names   []string
	pattern bool
}

func (s *moduleSet) UnmarshalJSON(text []byte) error {
	s.pattern = text[0] == '"'
	return json.Unmarshal(text, (*pyjson.OneOrMany[string])(&s.names))
}

func (s moduleSet) MarshalJSON() ([]byte, error) {
	if s.pattern {
		return json.Marshal(s.names[0])
	}
	return json.Marshal(s.names)
}

func endsWith(path, suffix string) bool { return path == suffix || strings.HasSuffix(path, "."+suffix) }

func adaptable(m *weights.Module) bool {
	return m.Kind == weights.Linear || m.Kind == weights.Embedding || m.Kind == weights.Experts
}

// isBlockLinear reports whether "all-linear" covers m in target_modules.
func isBlockLinear(m *weights.Module) bool {
	return m.Kind == weights.Linear && m.Block >= 0 && !m.Bypassed && !m.Gate
}

// overrides is rank_pattern or alpha_pattern: a JSON object whose first key that
// matches a suffix of a path gives the value.
type overrides []override

type override struct {
	key   string
	value float64
}

func (o *overrides) UnmarshalJSON(text []byte) error {
	var values map[string]float64
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	for d := json.NewDecoder(bytes.NewReader(text)); ; {
		token, err := d.Token()
		if err != nil {
			return nil //nolint:nilerr // the end of a text that was valid above
		}
		if key, ok := token.(string); ok {
			*o = append(*o, override{key, values[key]})
		}
	}
}

func (o overrides) MarshalJSON() ([]byte, error) {
	entries := make([][]byte, len(o))
	for i, entry := range o {
		object, err := json.Marshal(map[string]float64{entry.key: entry.value})
		if err != nil {
			return nil, err
		}
		entries[i] = object[1 : len(object)-1]
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(entries, []byte(","))), nil
}

// A selector decides which modules get a LoRA pair.
type selector struct {
	*Config
	patterns map[string]*regexp2.Regexp
	deadline time.Time
	err      error // the first that a pattern gave
}

func newSelector(c *Config) (*selector, error) {
	switch {
	case c.Dropout < 0 || c.Dropout >= 1 || math.IsNaN(c.Dropout):
		return nil, fmt.Errorf("the LoRA dropout is %v; it must be at least 0 and less than 1", c.Dropout)
	case math.IsNaN(c.Alpha) || math.IsInf(c.Alpha, 0):
		return nil, fmt.Errorf("the LoRA alpha is %v; it must be finite", c.Alpha)
	}
	return &selector{Config: c, patterns: map[string]*regexp2.Regexp{}, deadline: time.Now().Add(10 * time.Second)}, nil
}

// pairFor returns the rank and the scale of m's LoRA pair, or a rank of 0 if it has none.
func (s *selector) pairFor(m *weights.Module) (int, float64, error) {
	path := m.Path
	if s.targetsParameter(m) { // to which PEFT applies neither exclude_modules nor layers_to_transform
		path = m.WeightName()
		if err := s.checkParameter(m); err != nil {
			return 0, 0, err
		}
	} else if m.Kind == weights.Experts || !s.targets(m) || s.has(s.Excluded, m) {
		return 0, 0, s.err
	}
	rank, alpha := s.lookUp(s.Ranks, path, float64(s.Rank)), s.lookUp(s.Alphas, path, s.Alpha)
	switch {
	case !adaptable(m):
		return 0, 0, fmt.Errorf("%s is neither a linear layer nor an embedding, so it cannot have a LoRA pair; train it in full as a module to save", m.Path)
	case rank < 1 || rank > MaxRank || rank != math.Trunc(rank):
		return 0, 0, fmt.Errorf("the LoRA rank is %v; it must be a whole number from 1 to %d", rank, MaxRank)
	case s.RSLoRA:
		return int(rank), alpha / math.Sqrt(rank), s.err
	}
	return int(rank), alpha / rank, s.err
}

// copies reports whether modules_to_save names a module or one that contains it.
func (c *Config) copies(m *weights.Module) bool {
	path := m.Path
	if m.Kind == weights.Parameter || m.Kind == weights.Experts { // PEFT cannot name it
		path = m.Parent()
	}
	return slices.ContainsFunc(c.ModulesToSave, func(suffix string) bool { return strings.Contains("."+path+".", "."+suffix+".") })
}

func (s *selector) targets(m *weights.Module) bool {
	if !s.has(s.Targets, m) {
		return false
	}
	bySuffix := !s.Targets.pattern && !slices.Contains(s.Targets.names, m.Path)
	return !bySuffix || len(s.Layers) == 0 || slices.Contains(s.Layers, m.Block)
}

func (s *selector) has(set moduleSet, m *weights.Module) bool {
	return slices.ContainsFunc(set.names, func(name string) bool {
		switch {
		case strings.EqualFold(name, AllLinear):
			return isBlockLinear(m)
		case set.pattern:
			return s.matches(name, m.Path)
		}
		return endsWith(m.Path, name)
	})
}

func (s *selector) lookUp(table overrides, path string, otherwise float64) float64 {
	for _, o := range table {
		if s.matches(`(.*\.)?(`+o.key+`)`, path) {
			return o.value
		}
	}
	return otherwise
}

// matches is Python's re.fullmatch. Published adapters use look-aheads, so it
// needs an engine that backtracks, and so a limit on its time.
func (s *selector) matches(pattern, path string) (match bool) {
	if s.err != nil {
		return false
	}
	re, err := s.patterns[pattern], error(nil)
	if re == nil {
		re, err = regexp2.Compile(`\A(?:` + pattern + `)\z`)
	}
	if err == nil {
		re.MatchTimeout, s.patterns[pattern] = time.Second, re
		match, err = re.MatchString(path)
	}
	if err == nil && time.Now().After(s.deadline) {
		err = errors.New("matching takes too long")
	}
	if err != nil {
		s.err = fmt.Errorf("the pattern %.100q: %.200q", pattern, err.Error())
	}
	return match
}
