package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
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
	early := p.afterReduceScatters()
	turn := func(g *group) int { return min(g.members[0].id, cmp.Or(early[g], math.MaxInt)) }
	latestFirst := func(a, b *group) int {
		return cmp.Or(cmp.Compare(turn(b), turn(a)), cmp.Compare(b.members[0].id, a.members[0].id))
	}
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

// afterReduceScatters returns, for the groups that read a reduce-scatter, the id of one that starts a
// little later. Programs add up gradients after the whole backward pass, and all would be live until
// then. A reader that came at once would leave the transfer nothing to overlap with.
func (p *planner) afterReduceScatters() map[*group]int {
	const inFlight = 3
	transfers := slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return n.op != ir.OpReduceScatter })
	turns := map[*group]int{}
	for i, n := range transfers[:max(len(transfers)-inFlight, 0)] {
		for _, user := range n.group.users {
			turns[user.group] = max(turns[user.group], transfers[i+inFlight].id)
		}
	}
	return turns
}
