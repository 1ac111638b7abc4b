package plan

import (
	"fmt"
	"slices"
)

// common finds the kernels that every part of an interleaved plan would run
// on the same values, such as the casts of an adapter's weights. Their results last for a whole
// step, so the parts share one copy.
type common struct {
	plan    *Plan
	writes  []int // of each buffer, in all parts
	kernels map[string]commonKernel
	renamed map[int]int // the temporaries of the kernels that were left out
}

type commonKernel struct {
	*Kernel
	part int
}

func newCommon(p *Plan, queues []segmentQueue) *common {
	c := &common{p, make([]int, len(p.Buffers)), map[string]commonKernel{}, map[int]int{}}
	for _, q := range queues {
		for _, k := range slices.Concat(q.segments...) {
			for i, b := range k.Buffers {
				if k.Written(i) {
					c.writes[b]++
				}
			}
		}
	}
	return c
}

// without returns a segment of one part without the kernels that another part has run already.
func (c *common) without(segment []*Kernel, part int) (kernels []*Kernel) {
	starts := false // whether the first kernel of the present wave was left out
	for _, k := range segment {
		for i, b := range k.Buffers {
			if same, ok := c.renamed[b]; ok {
				k.Buffers[i] = same
			}
		}
		key := c.key(k)
		if earlier, ok := c.kernels[key]; ok && earlier.part != part {
			for i, b := range k.Buffers {
				if k.Written(i) {
					c.renamed[b] = earlier.Buffers[i]
				}
			}
			starts = starts || !k.Beside
			continue
		}
		if key != "" {
			c.kernels[key] = commonKernel{k, part}
		}
		k.Beside, starts = k.Beside && !starts, false
		kernels = append(kernels, k)
	}
	return kernels
}

// key identifies what k computes if that depends only on parameters that nothing writes, and is
// otherwise "". It is also "" for a result larger than those, since keeping unpacked weights would
// cost more memory than it saves.
func (c *common) key(k *Kernel) string {
	if k.Kind != Map || k.restores != nil {
		return ""
	}
	p, growth := c.plan, 0
	var inputs []int
	for i, b := range k.Buffers {
		switch {
		case k.Written(i) && b >= p.Params+p.Outputs && c.writes[b] == 1:
			growth += p.Buffers[b].Bytes()
		case b < p.Params && c.writes[b] == 0 && p.Buffers[b].Group == 0:
			growth, inputs = growth-p.Buffers[b].Bytes(), append(inputs, b)
		default:
			return ""
		}
	}
	if growth > 0 {
		return ""
	}
	return fmt.Sprint(k.Key, inputs, k.Offsets)
}
