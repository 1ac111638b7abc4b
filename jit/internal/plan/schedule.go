package plan

import (
	"cmp"
	"slices"
)

// schedule orders the groups as the user made their first nodes, as far as what
// they read allows. A program thus decides its own peak memory: the chunks of a
// loss and the blocks that are recomputed run one after the other.
func (p *planner) schedule() {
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
				if waiting[next]--; waiting[next] == 0 {
					at, _ := slices.BinarySearchFunc(ready, next, latestFirst)
					ready = slices.Insert(ready, at, next)
				}
			}
		}
	}
}
