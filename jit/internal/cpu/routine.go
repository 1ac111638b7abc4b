package cpu

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// tileWords is the size of a register, the scratch tile that holds one step's value. It is
// long enough to pay for a call, and short enough that a few of them fit in the L1 cache.
const tileWords = 2048

// A routine evaluates expressions over a tile, whose rows follow the outer
// variable and whose columns the inner. Each step is one loop over the tile.
type routine struct {
	path         *simd.Path
	outer, inner plan.Var
	grain        int // the steps of the inner variable from a column to the next
	shortLoops   bool
	// transposes allows loads that run down the rows, and needs tiles that are whole vectors high.
	transposes bool
	// overreads allows the unused lanes of a load's last vector to be the memory that follows.
	overreads bool
	slots     []plan.Slot
	steps     []*step
	stores    []store
	words     int // of all registers

	lowered map[*plan.Expr]*step
	indices map[*plan.Index]*step // several digits may share one, at every level of nesting
	known   []*plan.Expr          // the finished reductions, by their number in the totals
}

// A shape tells along which axes of a tile a value varies. It is computed only along those.
type shape uint8

const (
	byInner shape = 1 << iota
	byOuter
)

type stepKind uint8

const (
	stepOp          stepKind = iota // op of in
	stepConstant                    // value
	stepLoad                        // slot, of dtype, at address
	stepTransposed                  // the same, where address runs down the rows
	stepIndex                       // address as an integer
	stepInner                       // the inner variable
	stepGather                      // slot at in[0]
	stepLookup                      // the same, of a small table at address
	stepUnpack                      // codes of so many bits, in slot at address
	stepSpread                      // the step spread of the routine coarse
	stepCheck                       // in[0], if below limit
	stepReduce                      // no value, but adds in[0] to the totals of reduction
	stepTotal                       // the reduction whose number is slot
	stepAccumulator                 // the frame's accumulator
)

// A step defines one value.
type step struct {
	kind  stepKind
	shape shape
	uses  plan.Vars
	in    []*step

	op        simd.Op
	value     float32
	dtype     ir.DType
	slot      int
	address   *address
	limit     int
	bits      int
	coarse    *routine
	spread    *step
	reduction *reduction

	id       int
	register int  // offset in the frame's memory
	result   bool // whether the value is read after the last step
	kept     bool // whether the value lasts until a variable that it uses changes
}

type store struct {
	slot  int
	dtype ir.DType
	value *step
	at    *address
	shape shape
}

func newRoutine(k *plan.Kernel, path *simd.Path, outer, inner plan.Var) *routine {
	return &routine{
		path: path, outer: outer, inner: inner, grain: 1, shortLoops: shortLoops(k), slots: k.Slots,
		lowered: map[*plan.Expr]*step{}, indices: map[*plan.Index]*step{},
	}
}

func (r *routine) shapeOf(uses plan.Vars) (s shape) {
	if uses.Has(r.inner) {
		s |= byInner
	}
	if uses.Has(r.outer) {
		s |= byOuter
	}
	return s
}

func (r *routine) add(s step) *step {
	for _, in := range s.in {
		s.uses |= in.uses
	}
	s.shape = r.shapeOf(s.uses)
	s.id = len(r.steps)
	r.steps = append(r.steps, &s)
	return &s
}

func (r *routine) op(op simd.Op, in ...*step) *step { return r.add(step{op: op, in: in}) }

func (r *routine) float(v float32) *step { return r.add(step{kind: stepConstant, value: v}) }
func (r *routine) int(v int32) *step     { return r.float(math.Float32frombits(uint32(v))) }

// perColumn returns the value of s with a word for each column.
func (r *routine) perColumn(s *step) *step {
	if s.shape&byInner != 0 {
		return s
	}
	return r.add(step{op: simd.Copy, in: []*step{s}, uses: 1 << r.inner})
}

// result makes s a value that can be read after the routine, with a word for each column.
func (r *routine) result(s *step) *step {
	s = r.perColumn(s)
	s.result = true
	return s
}

// addStores makes the routine end with stores into the slots of k.
func (r *routine) addStores(k *plan.Kernel, stores []plan.Store) {
	for _, s := range stores {
		value, shape := r.lower(s.Value), r.shapeOf(s.At.Uses)
		if value.kind == stepLoad && len(stores) > 1 {
			// A load may be a view of memory that another store overwrites.
			value = r.op(simd.Copy, value)
		}
		if shape&byInner != 0 {
			value = r.result(value)
		}
		value.result = true
		at, _ := r.address(s.At)
		r.stores = append(r.stores, store{s.Slot, k.Slots[s.Slot].DType, value, at, shape})
	}
}

// finish gives each step a register. Steps that vary less than the tile keep theirs, so that
// the next tile can use them again, and the others reuse those of dead values.
func (r *routine) finish() {
	r.joinProducts()
	var whole shape
	for _, s := range r.steps {
		whole |= s.shape
	}
	lastUse := make([]*step, len(r.steps))
	for _, s := range r.steps {
		for _, in := range s.in {
			lastUse[in.id] = s
		}
	}
	var free []int
	release := func(s *step, sameShape bool) {
		for _, in := range s.in {
			inPlace := s.kind == stepOp && in.shape == s.shape
			if lastUse[in.id] == s && !in.kept && !in.result && inPlace == sameShape {
				free, lastUse[in.id] = append(free, in.register), nil
			}
		}
	}
	for _, s := range r.steps {
		if s.kind == stepReduce {
			release(s, false)
			continue
		}
		s.kept = s.shape == 0 || s.shape != whole
		if s.kept {
			s.register, r.words = r.words, r.words+r.path.Lanes
			if s.shape != 0 {
				r.words += tileWords + 128 // most use only their start, which must not all share cache sets
			}
			continue
		}
		release(s, true)
		if n := len(free); n > 0 {
			s.register, free = free[n-1], free[:n-1]
		} else {
			s.register, r.words = r.words, r.words+tileWords
		}
		release(s, false)
	}
	r.lowered, r.indices = nil, nil
}

// afterProduct has the op that multiplies two inputs, and then does the key with a third.
var afterProduct = map[simd.Op]simd.Op{simd.Add: simd.MulAdd, simd.Mul: simd.MulMul}

// joinProducts moves each product that only one addition or multiplication uses into that step,
// which saves writing it to a tile and reading it again.
func (r *routine) joinProducts() {
	uses := make([]int, len(r.steps))
	for _, s := range r.steps {
		for _, in := range s.in {
			uses[in.id]++
		}
	}
	const joined = -1
	for _, s := range r.steps {
		op, ok := afterProduct[s.op]
		i := slices.IndexFunc(s.in, func(x *step) bool { return x.op == simd.Mul && uses[x.id] == 1 && !x.result && x.shape == s.shape })
		if ok && i >= 0 {
			product := s.in[i]
			s.op, s.in, uses[product.id] = op, []*step{product.in[0], product.in[1], s.in[1-i]}, joined
		}
	}
	r.steps = slices.DeleteFunc(r.steps, func(s *step) bool { return uses[s.id] == joined })
	for id, s := range r.steps {
		s.id = id
	}
}
