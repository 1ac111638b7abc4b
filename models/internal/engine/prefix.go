package engine

import "slices"

// This file holds how the scheduler shares prefixes. Only whole pages are shared, so no
// block is ever copied. A recurrent state sums up all tokens so far, and can be shared
// only where a chunk of the prompt ended: at a checkpoint.

// hash makes s.keys cover the whole pages among its first tokens.
func (sc *scheduler) hash(s *sequence, tokens int) {
	for page := len(s.keys); page < tokens/sc.pageSize; page++ {
		previous := s.root
		if page > 0 {
			previous = s.keys[page-1]
		}
		s.keys = append(s.keys, previous.next(s.ids[page*sc.pageSize:][:sc.pageSize]))
	}
}

// sharablePages returns how many of s's pages may come from the cache. The last token
// is always computed, for its logits.
func (sc *scheduler) sharablePages(s *sequence) int {
	if !sc.share {
		return 0
	}
	return (len(s.ids) - 1) / sc.pageSize
}

// commonPages returns the number of pages that b can take from a's prompt.
func (sc *scheduler) commonPages(a, b *sequence) int {
	n := 0
	for a.tenant == b.tenant && n < min(a.prompt, b.prompt) && a.ids[n] == b.ids[n] {
		n++
	}
	return min(n/sc.pageSize, sc.sharablePages(b))
}

// firstNeeded returns the first of a text's pages whose block p must hold for the text to go on
// after them: the first that is still seen or, for a slot, the last.
func firstNeeded(p *pool, pages int) int {
	if p.recurrent {
		return max(pages-1, 0)
	}
	return p.firstPage(pages * p.pageSize)
}

// longestPrefix returns the most pages of s that are published in all of some pools.
func (sc *scheduler) longestPrefix(s *sequence, pools []*pool) (longest int) {
	lastMissing := slices.Repeat([]int{-1}, len(pools))
	for page, key := range s.keys[:sc.sharablePages(s)] {
		whole := true
		for i, p := range pools {
			if p.published[key] == spare {
				lastMissing[i] = page
			}
			whole = whole && lastMissing[i] < firstNeeded(p, page+1)
		}
		if whole {
			longest = page + 1
		}
	}
	return longest
}

// findPrefix gives s the longest prefix that the cache has.
func (sc *scheduler) findPrefix(s *sequence) {
	root := prefixKey{}.next([]int32{s.tenant.version, i32(sc.rope.RoPERegime(s.ropeLength))})
	if root != s.root {
		s.root, s.keys = root, nil
	}
	sc.hash(s, sc.sharablePages(s)*sc.pageSize)
	pages := sc.longestPrefix(s, sc.pools)
	s.cached, s.published = pages*sc.pageSize, pages
	for i, p := range sc.pools {
		s.held[i] = span{first: firstNeeded(p, pages)}
		for _, key := range s.keys[s.held[i].first:pages] {
			p.hold(p.published[key])
			s.held[i].blocks = append(s.held[i].blocks, p.published[key])
		}
	}
}

// chooseCheckpoints lists the places after s.cached where another text is likely to branch
// off: before the prompt's last page, where the next prompt in the queue parts from it,
// and where an earlier one did.
func (sc *scheduler) chooseCheckpoints(s *sequence) {
	pages := []int{sc.sharablePages(s), sc.longestPrefix(s, sc.pools[:len(sc.pools)-1])}
	if len(sc.waiting) > 0 {
		pages = append(pages, sc.commonPages(s, sc.waiting[0]))
	}
	slices.Sort(pages)
	for _, n := range slices.Compact(pages) {
		if end := n * sc.pageSize; s.cached < end && end < len(s.ids) {
			s.checkpoints = append(s.checkpoints, end)
		}
	}
}

// awaitsCheckpoint reports whether a running sequence is about to publish a longer prefix of s.
func (sc *scheduler) awaitsCheckpoint(s *sequence) bool {
	return slices.ContainsFunc(sc.running, func(other *sequence) bool {
		return slices.ContainsFunc(other.checkpoints, func(end int) bool {
			pages := end / sc.pageSize
			return end > s.cached && pages <= sc.sharablePages(s) && s.keys[pages-1] == other.keys[pages-1]
		})
	})
}

// publishPages publishes the pages that s has filled. A layer writes all pages of a step
// before it reads any, so another row of the very step that fills them may share them.
func (sc *scheduler) publishPages(s *sequence) {
	if !sc.share {
		return
	}
	tokens := min(s.cached, len(s.ids))
	sc.hash(s, tokens)
	for ; s.published < tokens/sc.pageSize; s.published++ {
		for i, p := range sc.pools {
			if held := s.held[i]; !p.recurrent && s.published >= held.first {
				p.publish(held.blocks[s.published-held.first], s.keys[s.published])
			}
		}
	}
}

// publishCheckpoint publishes s's slot if the last step took it to a checkpoint.
func (sc *scheduler) publishCheckpoint(s *sequence) {
	if len(s.checkpoints) > 0 && s.checkpoints[0] == s.cached {
		last := len(sc.pools) - 1
		sc.pools[last].publish(s.held[last].blocks[0], s.keys[s.cached/sc.pageSize-1])
		s.checkpoints = s.checkpoints[1:]
	}
}
