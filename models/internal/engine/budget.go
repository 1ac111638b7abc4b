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

// bytes returns the cost of the pools as they are.
func (sc *scheduler) bytes() int { return sc.cost(sc.sizes()) }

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

// lacksBlocks reports whether some sequence would have to wait for blocks.
func (sc *scheduler) lacksBlocks() bool { return !covers(sc.sizes(), sc.demand(sc.pageSize/4)) }

// resized returns the sizes that pools which lack blocks should have within a budget, and whether they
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

// fixedSizes returns sizes for the most sequences with texts of some length, as far as a budget allows.
func (sc *scheduler) fixedSizes(budget, length int) []int {
	wanted := make([]int, len(sc.pools))
	for i, p := range sc.pools {
		wanted[i] = 1 + sc.maxSequences*p.blocksFor(length)
		wanted[i] += sc.margin(p, wanted[i], length)
	}
	return sc.between(sc.alone(length), wanted, budget)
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

// demand returns the sizes of pools with which nobody waits for blocks while each text grows by some tokens.
func (sc *scheduler) demand(tokens int) []int {
	next := sc.waiting[:min(len(sc.waiting), max(sc.maxSequences-len(sc.running), 0))]
	sizes := make([]int, len(sc.pools))
	for i, p := range sc.pools {
		longest := 0
		sizes[i] = 1 + p.used()
		for _, s := range slices.Concat(sc.running, next) {
			sizes[i] += sc.missing(s, i, tokens)
			if !s.decoding {
				longest = max(longest, s.length-s.cached)
			}
		}
		for j := 1; j < len(next) && !p.recurrent && p.window == 0; j++ {
			sizes[i] -= next[j].common
		}
		sizes[i] += sc.margin(p, sizes[i], longest)
	}
	return sizes
}

// margin returns the blocks that a pool of some size needs beyond what its sequences keep, to prefill so many tokens.
func (sc *scheduler) margin(p *pool, size, tokens int) int {
	switch {
	case p.recurrent && sc.share: // for checkpoints
		return 2 + size/8
	case p.window > 0: // a step's pages are all held at once
		return min(tokens, sc.stepTokens) / sc.pageSize
	}
	return 0
}

// oldest returns the sequence that must be able to go on, whatever becomes of the others.
func (sc *scheduler) oldest() *sequence {
	if len(sc.running) > 0 {
		return sc.running[0]
	}
	return sc.waiting[0]
}

// alone returns the smallest sizes of pools that hold one text.
func (sc *scheduler) alone(length int) []int {
	sizes := make([]int, len(sc.pools))
	for i, p := range sc.pools {
		sizes[i] = 1 + p.blocksFor(length)
	}
	return sizes
}

func (sc *scheduler) sizes() []int {
	sizes := make([]int, len(sc.pools))
	for i, p := range sc.pools {
		sizes[i] = p.size()
	}
	return sizes
}
