package plan

import (
	"cmp"
	"math/bits"
	"slices"
	"sort"
)

// A lifetime is a temporary with the first and last waves that touch it.
type lifetime struct {
	*Buffer
	first, last int
}

// lifetimes returns an entry for each buffer. The entries of parameters and outputs are zero.
func (p *Plan) lifetimes() []lifetime {
	lives := make([]lifetime, len(p.Buffers))
	wave := -1
	for _, k := range p.Kernels {
		if !k.Beside {
			wave++
		}
		for _, buffer := range k.Buffers {
			if buffer < p.Params+p.Outputs {
				continue
			}
			l := &lives[buffer]
			if l.Buffer == nil {
				l.Buffer, l.first = &p.Buffers[buffer], wave
			}
			l.last = wave
		}
	}
	return lives
}

// place lays the temporaries out in one arena for the device and one for the host:
// the largest first, each at the lowest offset that is free for all of its life.
func (p *Plan) place() {
	lives := slices.DeleteFunc(p.lifetimes(), func(l lifetime) bool { return l.Buffer == nil })
	slices.SortStableFunc(lives, func(a, b lifetime) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
	device, host := newArena(len(p.Kernels)), newArena(len(p.Kernels))
	for _, l := range lives {
		a := device
		if l.OnHost {
			a = host
		}
		l.Offset = a.allocate(l.first, l.last, (l.Bytes()+Alignment-1)/Alignment*Alignment)
	}
	p.Arena, p.HostArena = device.size, host.size
}

// An arena is a segment tree over the waves, so that placing a buffer looks only at
// a few merged lists of ranges, and not at every buffer placed before it.
type arena struct {
	nodes []arenaNode
	size  int
}

type arenaNode struct {
	throughout ranges // in use in all of the node's waves
	sometimes  ranges // in use in any of them, except what an ancestor holds throughout
}

func newArena(waves int) *arena { return &arena{nodes: make([]arenaNode, 2<<bits.Len(uint(waves)))} }

// visit calls f for each node that overlaps the waves from first to last. It does not descend below a
// node that lies entirely within them.
func (a *arena) visit(first, last int, f func(node int, within bool)) {
	var descend func(node, start, length int)
	descend = func(node, start, length int) {
		if start > last || start+length <= first {
			return
		}
		within := first <= start && start+length-1 <= last
		f(node, within)
		if !within {
			descend(2*node, start, length/2)
			descend(2*node+1, start+length/2, length/2)
		}
	}
	descend(1, 0, len(a.nodes)/2)
}

func (a *arena) allocate(first, last, bytes int) (offset int) {
	var used []ranges
	a.visit(first, last, func(node int, within bool) {
		if within {
			used = append(used, a.nodes[node].sometimes)
		} else {
			used = append(used, a.nodes[node].throughout)
		}
	})
	for tried := -1; tried != offset; {
		tried = offset
		for _, r := range used {
			offset = r.firstGap(offset, bytes)
		}
	}
	a.visit(first, last, func(node int, within bool) {
		a.nodes[node].sometimes.add(offset, offset+bytes)
		if within {
			a.nodes[node].throughout.add(offset, offset+bytes)
		}
	})
	a.size = max(a.size, offset+bytes)
	return offset
}

// ranges is a sorted list of byte ranges, no two of which overlap or touch.
type ranges []byteRange

type byteRange struct{ start, end int }

// firstGap returns the start of the first free range of the given size at or after offset.
func (r ranges) firstGap(offset, bytes int) int {
	for i := sort.Search(len(r), func(i int) bool { return r[i].end > offset }); i < len(r) && r[i].start < offset+bytes; i++ {
		offset = r[i].end
	}
	return offset
}

func (r *ranges) add(start, end int) {
	old := *r
	first := sort.Search(len(old), func(i int) bool { return old[i].end >= start })
	last := first
	for ; last < len(old) && old[last].start <= end; last++ {
		start, end = min(start, old[last].start), max(end, old[last].end)
	}
	*r = slices.Replace(old, first, last, byteRange{start, end})
}
