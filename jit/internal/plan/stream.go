package plan

import (
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// Streamed parameters are fetched after all else has been planned. A graph thus has the same
// kernels, and computes the same bits, wherever its Vars are.

// A visit is a stay of one group of streamed parameters on the device. It lasts until two other
// groups have been used since its last use. So a block stays from its recomputation to its
// backward pass, also where waves mix its kernels with those of the next block.
type visit struct {
	group  int
	copies map[int]int // the temporary that holds each parameter
}

// visits follows the kernels of a plan.
type visits struct {
	recent [2]visit // the more recent first
	// strays holds the copies for kernels that read several groups, as a batch of small ones does.
	// They end no visit, and their copies last until the next begins.
	strays map[int]int
}

// enter returns the copies that k shares with other kernels, and whether a visit begins with k.
func (vs *visits) enter(p *Plan, k *Kernel) (copies map[int]int, begins bool) {
	group := 0
	for _, b := range k.Buffers {
		switch g := p.Buffers[b].Group; {
		case group == 0:
			group = g
		case g != 0 && g != group:
			if vs.strays == nil {
				vs.strays = map[int]int{}
			}
			return vs.strays, false
		}
	}
	if r := &vs.recent; group != 0 && r[0].group != group {
		begins = r[1].group != group
		if begins {
			r[1], vs.strays = visit{group, map[int]int{}}, nil
		}
		r[0], r[1] = r[1], r[0]
	}
	return vs.recent[0].copies, begins
}

// fetchStreamed makes kernels read temporaries in place of streamed parameters. It puts the
// Transfer that fills each just before the wave that first reads it.
func (p *Plan) fetchStreamed() {
	var kernels []*Kernel
	var vs visits
	for _, wave := range splitWaves(p.Kernels) {
		for _, k := range wave {
			copies, _ := vs.enter(p, k)
			for i, b := range k.Buffers {
				if p.Buffers[b].Group == 0 {
					continue
				}
				if _, fetched := copies[b]; !fetched {
					fetch := p.newFetch(b)
					kernels, copies[b] = append(kernels, fetch), fetch.Buffers[1]
				}
				k.Buffers[i] = copies[b]
			}
		}
		kernels = append(kernels, wave...)
	}
	p.Kernels = kernels
}

// newFetch returns the Transfer of a streamed parameter to a new temporary.
func (p *Plan) newFetch(param int) *Kernel {
	from := p.Buffers[param]
	to, route := Buffer{DType: from.DType, Size: from.Size}, FromHost
	if from.Ranks > 0 {
		to.Size, route = from.Ranks*ir.ShardBytes(from.Bytes(), from.Ranks)/from.DType.Bytes(), AllGather
	}
	p.Streamed += to.Bytes()
	return p.newTransfer(route, param, to)
}

// lookahead returns how many bytes may be on their way to the device, or wait there for their
// first use. That is a large group and a half, which keeps the bus busy while a block that is
// not streamed computes. The graph's own all-gathers have no groups, and get two large ones' worth.
func (p *Plan) lookahead() int {
	var gathers []int
	for _, k := range p.Kernels {
		if k.Kind == Transfer && k.Route == AllGather {
			gathers = append(gathers, p.Buffers[k.Buffers[1]].Bytes())
		}
	}
	return max(upperQuartile(slices.Collect(maps.Values(p.groupBytes())))*3/2, 2*upperQuartile(gathers))
}

// groupBytes returns the size of each group of streamed parameters.
func (p *Plan) groupBytes() map[int]int {
	groups := map[int]int{}
	for _, b := range p.Buffers[:p.Params] {
		if b.Group > 0 {
			groups[b.Group] += b.Bytes()
		}
	}
	return groups
}

// upperQuartile returns the size that counts as large. It leaves out a model's embedding and head.
func upperQuartile(sizes []int) int {
	if len(sizes) == 0 {
		return 0
	}
	slices.Sort(sizes)
	return sizes[(len(sizes)-1)*3/4]
}
