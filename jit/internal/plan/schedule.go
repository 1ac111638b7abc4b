package plan

import (
	"cmp"
	"slices"
)

// schedule sorts the groups topologically. Among those that are ready, it picks the one whose first
// node the user made first. A program thus controls its own peak memory: the chunks of a loss, and
// recomputed blocks, run one after the other.
func (p *planner) schedule() {
	p.scatterAfterReaders()
	waiting := make(map[*group]int, len(p.groups))
	for _, g := range p.groups {
		for _, user := range g.users {
			if user.group != g {
				waiting[user.group]++
			}
		}
	}
	latestFirst := func(a, b *group) int { return cmp.Compare(b.members[0].id, a.members[0].id) }
	ready := slices.DeleteFunc(p.groups, func(g *group) bool { return waiting[g] > 0 })
	slices.SortFunc(ready, latestFirst)
	p.groups = nil
	for len(ready) > 0 {
		g := ready[len(ready)-1]
		g.position = len(p.groups)
		ready, p.groups = ready[:len(ready)-1], append(p.groups, g)
		for _, user := range g.users {
			if next := user.group; next != g {
				waiting[next]--
				if waiting[next] == 0 {
					at, _ := slices.BinarySearchFunc(ready, next, latestFirst)
					ready = slices.Insert(ready, at, next)
				}
			}
		}
	}
}
