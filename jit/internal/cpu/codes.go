package cpu

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// As plain ops, a packed code and its entry in a table each take a gather from
// memory, which is many times slower than the shuffles that can do the same.

// unpacked returns the load of the words and the bits of a code if e is
// words[…+v/n] >> (v%n·bits) & mask, with n codes in a word; or else nil and 0.
func unpacked(e *plan.Expr, v plan.Var) (words *plan.Expr, bits int) {
	shifted, mask := e.WithConstant(ir.OpAnd)
	if e.DType != ir.I32 || shifted.Op != ir.OpShr {
		return nil, 0
	}
	position, width := shifted.In[1].WithConstant(ir.OpMul)
	words, bits = shifted.In[0], int(width)
	if position.Op != plan.OpIndex || bits != 2 && bits != 4 && bits != 8 || int(mask) != 1<<bits-1 {
		return nil, 0
	}
	if words.Op != plan.OpLoad || words.DType != ir.I32 || !isRemainder(position.Index, v, 32/bits) {
		return nil, 0
	}
	if w := words.Index.Every(32/bits, v); w.Stride != 1 || w.Run != 0 {
		return nil, 0
	}
	return words, bits
}

// unpacking returns one step for e if that is such a code, along the inner variable; or else nil.
func (r *routine) unpacking(e *plan.Expr) *step {
	words, bits := unpacked(e, r.inner)
	if words == nil {
		return nil
	}
	return r.located(step{kind: stepUnpack, slot: words.Slot, bits: bits}, words.Index)
}

// isUnpacked reports whether k shifts the load e, as it does a word of packed codes.
func isUnpacked(k *plan.Kernel, e *plan.Expr) bool {
	return slices.ContainsFunc(k.Exprs, func(user *plan.Expr) bool { return user.Op == ir.OpShr && user.In[0] == e })
}

// isRemainder reports whether x is v%n.
func isRemainder(x *plan.Index, v plan.Var, n int) bool {
	if x.Const != 0 || len(x.Terms) != 1 {
		return false
	}
	t := x.Terms[0]
	return t.Coef == 1 && t.Plain() && t.Var == v && t.Div == 1 && t.Mod == n
}

// unpack reads row i of a tile of codes.
func (f *frame) unpack(s *step, row []float32, i int) {
	words := simd.As[uint32](f.slots[s.slot])[f.locate(s.address, i, 0):]
	f.path.Unpack(s.bits, row, words, f.origin[f.inner]&(32/s.bits-1))
}

// tableIndex returns the index if e loads from a small table, or else nil.
func tableIndex(e *plan.Expr) *plan.Expr {
	if e.Op != plan.OpLoad || e.DType.Bytes() != 4 || len(e.Index.Terms) != 1 {
		return nil
	}
	t := e.Index.Terms[0]
	if t.Coef != 1 || t.Div != 1 || t.Mod != 0 || t.Max() >= simd.TableWords {
		return nil
	}
	return t.Value
}

// lookingUp returns one step for e if that is such a load, or else nil.
func (r *routine) lookingUp(e *plan.Expr) *step {
	index := tableIndex(e)
	if index == nil {
		return nil
	}
	return r.add(step{kind: stepLookup, in: []*step{r.lower(index)}, slot: e.Slot, address: &address{base: e.Index.Const}})
}

// lookUp sets a tile to its codes' entries.
func (f *frame) lookUp(s *step, out simd.Tile, rows, width int) {
	table := f.w.table[:] // the slot may end sooner
	copy(table, simd.As[float32](f.slots[s.slot])[s.address.base:])
	f.w.apply(simd.Lookup, out, f.values[s.in[0].id], simd.Dense(table, 0), rows, width)
}
