package plan

import (
	"cmp"
	"slices"
)

// A lifetime is a temporary with the first and last kernels that touch it.
type lifetime struct {
	*Buffer
	first, last int
}

func (l lifetime) end() int { return l.Offset + (l.Bytes()+Alignment-1)/Alignment*Alignment }

// place lays the temporaries out in one arena: the largest first, each at the
// lowest offset that is free for all of its life.
func (p *planner) place() {
	base := p.plan.Params + p.plan.Outputs
	lives := make([]lifetime, len(p.plan.Buffers)-base)
	for i, k := range p.plan.Kernels {
		for _, buffer := range k.Buffers {
			if buffer < base {
				continue
			}
			l := &lives[buffer-base]
			if l.last = i; l.Buffer == nil {
				l.Buffer, l.first = &p.plan.Buffers[buffer], i
			}
		}
	}
	slices.SortStableFunc(lives, func(a, b lifetime) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
	var placed []lifetime // by offset
	for _, l := range lives {
		for _, other := range placed {
			if other.Offset >= l.end() {
				break
			}
			if other.OnHost == l.OnHost && other.first <= l.last && l.first <= other.last {
				l.Offset = max(l.Offset, other.end())
			}
		}
		at, _ := slices.BinarySearchFunc(placed, l, func(a, b lifetime) int { return cmp.Compare(a.Offset, b.Offset) })
		if placed = slices.Insert(placed, at, l); l.OnHost {
			p.plan.HostArena = max(p.plan.HostArena, l.end())
		} else {
			p.plan.Arena = max(p.plan.Arena, l.end())
		}
	}
}
