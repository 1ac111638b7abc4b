package lora

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Rebase prepares s for a model whose decoder has the path root. In each of transformers' classes the
// decoder has one of roots, and a config that was saved from another class may name modules by their
// paths there. Rebase then rewrites it to name the same modules of b.
func (b *Base) Rebase(s *Saved, root string, roots ...string) error {
	names := slices.Collect(maps.Keys(s.Tensors))
	i := slices.IndexFunc(roots, func(root string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, peftPrefix+root+".layers.") })
	})
	if i < 0 || roots[i] == root {
		return nil
	}
	c := s.Config
	selector, err := newSelector(&s.Config)
	if err != nil {
		return err
	}
	c.Targets, c.Excluded, c.Layers, c.Ranks, c.Alphas = moduleSet{names: []string{}}, moduleSet{}, nil, nil, nil
	differs := false
	for _, m := range b.All {
		there := *m
		there.Path = strings.Replace(m.Path, root+".", roots[i]+".", 1)
		rank, scale, err := selector.pairFor(&there)
		if err != nil && !s.Config.copies(&there) {
			return err
		}
		rankHere, scaleHere, _ := selector.pairFor(m) // a failure gives the rank 0
		differs = differs || rank != rankHere || scale != scaleHere
		if rank == 0 {
			continue
		}
		key, keyThere := m.Path, there.Path // which rank_pattern and alpha_pattern match
		if selector.targetsParameter(&there) {
			key, keyThere = m.WeightName(), there.WeightName()
		} else {
			c.Targets.names = append(c.Targets.names, m.Path)
		}
		if rank != c.Rank {
			c.Ranks = append(c.Ranks, override{regexp.QuoteMeta(key), float64(rank)})
		}
		if alpha := selector.lookUp(s.Config.Alphas, keyThere, c.Alpha); alpha != c.Alpha {
			c.Alphas = append(c.Alphas, override{regexp.QuoteMeta(key), alpha})
		}
	}
	if differs {
		s.Config = c
	}
	s.Config.ModulesToSave = rebaseSuffixes(s.Config.ModulesToSave, roots[i], root)
	s.Config.TargetParameters = rebaseSuffixes(s.Config.TargetParameters, roots[i], root)
	return nil
}

// rebaseSuffixes changes the suffixes of paths that start with a root or with its last part.
func rebaseSuffixes(suffixes []string, from, to string) []string {
	suffixes = slices.Clone(suffixes)
	for i, suffix := range suffixes {
		for _, prefix := range []string{from, from[strings.LastIndexByte(from, '.')+1:]} {
			if rest, ok := strings.CutPrefix(suffix, prefix+"."); ok {
				suffixes[i] = to + "." + rest
			}
		}
	}
	return suffixes
}
