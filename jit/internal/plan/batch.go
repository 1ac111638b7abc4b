package plan

import (
	"slices"
	"strconv"

	"github.com/heddle-ml/heddle/internal/ir"
)

const (
	// maxBatchedPoints is the size up to which launching a kernel takes about as
	// long as running it.
	maxBatchedPoints = 1 << 19
	// maxArguments keeps a kernel's addresses within the 4 KB of arguments that
	// every GPU takes.
	maxArguments = 448
)

// batch gives one launch to small kernels that differ only in their buffers, such as an optimiser's
// update of each weight, or the projections of one token to queries, keys and values. A kernel joins an
// earlier one with the same code if it depends on nothing from there on.
func (p *planner) batch() {
	if p.Unfused {
		return
	}
	order := newHazards(&p.plan)
	open := map[string]int{}
	var kernels []*Kernel
	for i, k := range p.plan.Kernels {
		key := p.batchKey(k, p.groups[i])
		at := open[key]
		if at > order.after(k) && k.Cols <= kernels[at-1].Cols && len(kernels[at-1].Buffers)+len(k.Buffers) <= maxArguments {
			first := kernels[at-1]
			first.Buffers, first.Offsets = append(first.Buffers, k.Buffers...), append(first.Offsets, k.Offsets...)
			first.Copies++
			if k.Kind == MatMul {
				first.OtherCols = append(first.OtherCols, k.Cols)
			}
		} else {
			kernels = append(kernels, k)
			at = len(kernels)
			if key != "" {
				open[key] = at
			}
		}
		order.record(k, at)
	}
	for _, k := range kernels {
		k.Key += strconv.Itoa(k.Copies)
		for _, cols := range k.OtherCols {
			k.Key += " " + strconv.Itoa(cols)
		}
	}
	p.plan.Kernels = kernels
}

// batchKey returns what kernels must have in common to share a launch with k, or "" if none may.
func (p *planner) batchKey(k *Kernel, g *group) string {
	switch {
	case lateOnPurpose(g):
	case k.Kind == Map && k.Rows*k.Cols <= maxBatchedPoints:
		return k.Key
	case k.Kind == MatMul && p.BatchesMatMul != nil && p.BatchesMatMul(k):
		anyWidth := *k
		anyWidth.Cols, anyWidth.MatMuls = 0, slices.Clone(k.MatMuls)
		for i := range anyWidth.MatMuls {
			anyWidth.MatMuls[i].B.Extent = 0
		}
		return anyWidth.String()
	}
	return ""
}

// AllCols returns the columns of all of a MatMul's copies together.
func (k *Kernel) AllCols() int {
	n := k.Cols
	for _, cols := range k.OtherCols {
		n += cols
	}
	return n
}

// lateOnPurpose reports whether g was scheduled late to save memory, so that it must not move earlier.
func lateOnPurpose(g *group) bool {
	return slices.ContainsFunc(g.members, func(n *node) bool {
		return n.unfusable ||
			slices.ContainsFunc(n.reads, func(r access) bool { return r.node.op == ir.OpBarrier })
	})
}
