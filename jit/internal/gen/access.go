package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// maxAccess is the widest load or store, in bytes.
const maxAccess = 16

// accessWidth returns how many elements one aligned vector access at x can cover, if each element is
// shared by the given number of lanes.
func (p *point) accessWidth(x *plan.Index, shared int) int {
	if x == p.skew {
		return p.lanes
	} else if p.skew != nil {
		return 1
	}
	n, walk := p.lanes/shared, x.Every(shared, p.along)
	for n > 1 && !walk.Vector(n) {
		n /= 2
	}
	return n
}

func (k *kernel) address(slot int, position ptx.Reg) ptx.Addr {
	s := k.plan.Slots[slot]
	a := k.slot(slot).Index(position, s.DType.Bytes()).At(0)
	if s.Written {
		return a
	}
	return a.ReadOnly()
}

// locate returns the address of element x of a slot, in one lane.
func (p *point) locate(slot int, x *plan.Index, lane int) ptx.Addr {
	const farthest = 1 << 22 // the largest immediate offset that is used
	if p.origin == nil {
		return p.address(slot, p.position(x, lane))
	}
	walk := x.Along(p.along)
	bytes := (p.shift + lane) * walk.Stride * p.plan.Slots[slot].DType.Bytes()
	if walk.Run != 0 || bytes > farthest || slices.ContainsFunc(x.Terms, func(t plan.Term) bool { return !t.Plain() }) {
		return p.address(slot, p.position(x, lane))
	}
	first, known := p.origin.addresses[place{slot, x}]
	if !known {
		first = p.address(slot, p.origin.fork().position(x, 0))
		p.origin.addresses[place{slot, x}] = first
	}
	return first.Plus(bytes)
}

// load reads e for a lane, and for the other lanes that the same vector access covers.
func (p *point) load(e *plan.Expr, lane int) {
	shared := p.sharedBy(e)
	n := p.accessWidth(e.Index, shared)
	if n == 1 && p.loadInterleaved(e, shared) {
		return
	}
	first := lane &^ (n*shared - 1)
	for i, v := range p.read(e.DType, n, p.locate(e.Slot, e.Index, first)) {
		p.bind(e, first+i*shared, v)
	}
}

// loadInterleaved reads e in all lanes together with its neighbour, if a map reads both the even
// and the odd elements of an array. It reports whether it did.
func (p *point) loadInterleaved(e *plan.Expr, shared int) bool {
	n := p.lanes / shared
	if n == 1 || p.skew != nil || p.plan.Kind != plan.Map || e.Index.Every(shared, p.along).Stride != 2 {
		return false
	}
	i := slices.IndexFunc(p.plan.Exprs, func(x *plan.Expr) bool {
		return x.Op == plan.OpLoad && x.Slot == e.Slot && x.Index.Const == e.Index.Const^1 && slices.Equal(x.Index.Terms, e.Index.Terms)
	})
	if i < 0 {
		return false
	}
	var both [2]*plan.Expr
	both[e.Index.Const&1], both[e.Index.Const&1^1] = e, p.plan.Exprs[i]
	if walk := both[0].Index.Every(shared, p.along); walk.Run%n != 0 || walk.Align%(2*n) != 0 {
		return false
	}
	for i, v := range p.read(e.DType, 2*n, p.locate(e.Slot, both[0].Index, 0)) {
		p.bind(both[i%2], i/2*shared, v)
	}
	return true
}

// directLoads returns the loads among exprs whose addresses depend on no other value.
func directLoads(exprs []*plan.Expr) []*plan.Expr {
	return slices.DeleteFunc(slices.Clone(exprs), func(e *plan.Expr) bool { return e.Op != plan.OpLoad || len(e.Inputs()) > 0 })
}

// contiguousLoads returns those of the directLoads that are contiguous along v.
func contiguousLoads(exprs []*plan.Expr, v plan.Var) []*plan.Expr {
	return slices.DeleteFunc(directLoads(exprs), func(e *plan.Expr) bool { return !e.RunsAlong(v) })
}

// store writes the values of every lane to x in a slot.
func (p *point) store(slot int, x *plan.Index, values []ptx.Reg) {
	if !x.Uses.Has(p.along) {
		values = values[:1]
	}
	for lane, n := 0, p.accessWidth(x, 1); lane < len(values); lane += n {
		p.write(p.plan.Slots[slot].DType, p.locate(slot, x, lane), values[lane:lane+n])
	}
}

// evaluate computes the values of the per-row stores, or of the others, and returns a function that
// writes them. The two steps are separate because a store may overwrite what the kernel reads.
func (p *point) evaluate(perRow bool) (write func()) {
	values := make([][]ptx.Reg, len(p.plan.Stores))
	for i, s := range p.plan.Stores {
		if s.PerRow == perRow {
			values[i] = p.all(s.Value)
		}
	}
	return func() {
		for i, s := range p.plan.Stores {
			if s.PerRow == perRow {
				p.store(s.Slot, s.At, values[i])
			}
		}
	}
}

// read loads n consecutive elements, and converts them to their dtype's Class.
func (k *kernel) read(dtype ir.DType, n int, a ptx.Addr) (values []ptx.Reg) {
	t := memoryTypes[dtype]
	if dtype.Class() == ir.F32 {
		return k.LoadFloats(t, n, a)
	}
	step := min(n, maxAccess/t.Size())
	for i := 0; i < n; i += step {
		for _, r := range k.LoadVector(t, step, a.Plus(i*t.Size())) {
			r = r.As(ptx.S32)
			if dtype == ir.Bool {
				r = r.Ne(0)
			}
			values = append(values, r)
		}
	}
	return values
}

// write is the inverse of read.
func (k *kernel) write(dtype ir.DType, a ptx.Addr, values []ptx.Reg) {
	t := memoryTypes[dtype]
	if dtype.Class() == ir.F32 {
		k.StoreFloats(t, a, values...)
		return
	}
	for run := range slices.Chunk(values, maxAccess/t.Size()) {
		words := make([]ptx.Reg, len(run))
		for i, r := range run {
			words[i] = r.To(ptx.S32)
		}
		k.StoreAs(t, a, words...)
		a = a.Plus(maxAccess)
	}
}

// runsAlong reports whether the loads among exprs that depend on both variables are mostly contiguous
// along v, and not along other. Each load is weighted by the size of its array, since small arrays
// stay in the cache.
func runsAlong(exprs []*plan.Expr, v, other plan.Var) bool {
	votes := 0
	for _, e := range exprs {
		if e.Op != plan.OpLoad || !e.Uses.Has(v) || !e.Uses.Has(other) {
			continue
		}
		if e.RunsAlong(other) {
			votes -= e.Index.Max
		} else if e.RunsAlong(v) {
			votes += e.Index.Max
		}
	}
	return votes > 0
}
