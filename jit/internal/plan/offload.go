package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// An OpOffload is planned as a barrier, and its value goes to the host only once the kernels are
// fixed. So offloading a recomputed block's input changes no kernel, and no bit.

// offloaded reports whether n is a value that may wait in host memory for those who read it through n.
func (n *node) offloaded() bool {
	for ; n.op == ir.OpBarrier; n = n.in[0].flat() {
		if n.offloads {
			return true
		}
	}
	return false
}

// offload copies each temporary that a kernel restores to the host once it is written, and back
// before the first wave that restores it. From there on, all kernels read the new copy.
func (p *Plan) offload() {
	waves := splitWaves(p.Kernels)
	written := make([]int, len(p.Buffers)) // the last wave that writes each buffer
	for w, wave := range waves {
		for _, k := range wave {
			for i, b := range k.Buffers {
				if k.Written(i) {
					written[b] = w
				}
			}
		}
	}

	before, restored := make([][]*Kernel, len(waves)), map[int]int{} // the transfers before each wave
	for w, wave := range waves {
		for _, k := range wave {
			for _, slot := range k.restores {
				b := k.Buffers[slot]
				if _, done := restored[b]; done || b < p.Params+p.Outputs || written[b] >= w {
					continue
				}
				onHost := p.Buffers[b]
				onHost.OnHost = true
				out := p.newTransfer(ToHost, b, onHost)
				back := p.newTransfer(FromHost, out.Buffers[1], p.Buffers[b])
				before[written[b]+1] = slices.Insert(before[written[b]+1], 0, out)
				before[w], restored[b] = append(before[w], back), back.Buffers[1]
			}
		}
		for _, k := range wave {
			for i, b := range k.Buffers {
				if again, ok := restored[b]; ok {
					k.Buffers[i] = again
				}
			}
		}
	}
	p.Kernels = nil
	for w, wave := range waves {
		p.Kernels = append(append(p.Kernels, before[w]...), wave...)
	}
}
