package engine

import (
	"slices"
	"sort"
)

// This file chooses the sizes of the pools, and knows no device. A program is compiled for
// those sizes, so they change seldom and by much.

const (
	// lookAhead is the number of new tokens for each sequence that a growing cache makes room for.
	lookAhead = 512
	// leastPages is the smallest pool that is worth its programs.
	leastPages = 16
)

// cost returns the bytes of pools of some sizes.
func (sc *scheduler) cost(sizes []int) (bytes int) {
	for i, p := range sc.pools {
		bytes += sizes[i] * p.bytes
	}
	return bytes
}

// longestText returns the most tokens, up to limit, that one text can have within a budget.
func (sc *scheduler) longestText(budget, limit int) int {
	return sort.Search(limit, func(n int) bool { return sc.cost(sc.alone(n+1)) > budget })
}

// covers reports whether each of the sizes a is at least that of b.
func covers(a, b []int) bool { return slices.Equal(a, larger(a, b)) }

func larger(a, b []int) []int {
	sizes := slices.Clone(a)
	for i := range sizes {
		sizes[i] = max(a[i], b[i])
	}
	return sizes
}

// short reports whether some sequence would have to wait for blocks.
func (sc *scheduler) short() bool { return !covers(sc.sizes(), sc.demand(sc.pageSize/4)) }

// resized returns the sizes that short pools should have within a budget, and whether they
// can keep their contents. Keeping them takes transient more bytes for a moment. The oldest
// sequence gets its blocks even if they exceed the budget.
func (sc *scheduler) resized(budget, transient int) (sizes []int, keep bool) {
	have, oldest := sc.sizes(), sc.oldest()
	needed, roomy := sc.alone(oldest.length), sc.alone(min(2*oldest.length, oldest.maxLength))
	wanted := sc.demand(lookAhead)
	for i, p := range sc.pools {
		if wanted[i] > have[i] {
			wanted[i] = bucket(max(wanted[i], have[i]*3/2))
		}
		if !p.recurrent {
			wanted[i] = max(wanted[i], leastPages)
		}
	}
	if covers(have, needed) {
		sizes = sc.between(have, wanted, budget-transient)
		if !covers(sizes, wanted) && sc.cost(sizes) < sc.cost(have)*9/8 { // too little to compile again for
			return have, true
		}
		return sizes, true
	}
	if least := larger(have, needed); sc.cost(larger(have, roomy)) <= budget-transient {
		if sizes = sc.between(least, wanted, budget-transient); covers(sizes, wanted) {
			return sizes, true
		}
		return sc.between(larger(have, roomy), wanted, budget-transient), true
	}
	if sc.cost(roomy) <= budget {
		needed = roomy
	}
	return sc.between(needed, wanted, budget), false
}

// between goes from the sizes least towards the sizes wanted, as far as a budget allows.
func (sc *scheduler) between(least, wanted []int, budget int) []int {
	sizes := larger(least, wanted)
	spend, gap := max(budget-sc.cost(least), 0), sc.cost(sizes)-sc.cost(least)
	for i := 0; spend < gap && i < len(sizes); i++ {
		sizes[i] = least[i] + int(float64(sizes[i]-least[i])*float64(spend)/float64(gap))
	}
	return sizes
}
