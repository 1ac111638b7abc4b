package family

import (
	"strings"

	"github.com/heddle-ml/heddle/models/internal/weights"
)

// This file holds what families share whose blocks are of several kinds.

// bySuffix returns the longest of a table's keys that a module's path ends with, or "".
func bySuffix[V any](table map[string]V, m *weights.Module) (longest string) {
	for suffix := range table {
		if len(suffix) > len(longest) && strings.HasSuffix(m.Path, "."+suffix) {
			longest = suffix
		}
	}
	return longest
}

// renameModules gives the modules whose paths end with a key that key's value as their
// last part. It is for families that have the usual layers under other names.
func (a *Architecture) renameModules(leaves map[string]string) {
	for _, m := range a.All {
		if suffix := bySuffix(leaves, m); suffix != "" {
			m.Path = m.Parent() + "." + leaves[suffix]
		}
	}
}

// nameBySuffix gives llama.cpp's names to modules of blocks, by the ends of their paths.
// A module with several names is split into as many equal ranges of rows.
func (g *GGUF) nameBySuffix(table map[string][]string) {
	g.parts = func(m *weights.Module) (parts []string) {
		if m.Block < 0 {
			return nil
		}
		for _, name := range table[bySuffix(table, m)] {
			parts = append(parts, inBlock(m.Block, name))
		}
		return parts
	}
}

// setPerBlock replaces a key by a list, which has value for the blocks for which has is true, and 0 for others.
func (g *GGUF) setPerBlock(name string, value int, has func(block int) bool) {
	values := make([]int32, g.t.Layers)
	for block := range values {
		if has(block) {
			values[block] = int32(value)
		}
	}
	g.set(name, values)
}
