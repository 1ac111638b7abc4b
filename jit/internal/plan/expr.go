package plan

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// An expression's op is an elementwise one of package ir, OpConst, OpReduceSum,
// OpReduceMax, OpHadamard, or one of these.
const (
	// OpLoad reads the element Index of Slot.
	OpLoad = ir.NumOps + iota
	// OpIndex is Index as an I32.
	OpIndex
	// OpAccumulator is the sum of the kernel's MatMuls.
	OpAccumulator
	// OpCheck is its input if that is at least 0 and less than Value. Otherwise it
	// is 0, and the run reports an index out of range.
	OpCheck
	// OpBranch is an OpWhere whose condition depends only on the loop variables, so it is worth a
	// branch that evaluates one side. Evaluating both is safe.
	OpBranch
)

// An Expr is a scalar that depends on a kernel's loop variables. Equal
// expressions of a kernel are one Expr.
type Expr struct {
	ID int
	Op ir.Op
	// DType is F32, I32 or Bool. The exceptions are OpLoad, which has the slot's dtype, and OpCast,
	// which has the dtype that it rounds to. The value is always held as DType.Class().
	DType ir.DType
	In    []*Expr
	Value float64 // of OpConst and OpCheck
	Slot  int     // of OpLoad
	Index *Index  // of OpLoad, OpIndex and OpHadamard

	Uses Vars // the variables that the value depends on
	Pass int  // how many passes of reductions over the row it depends on
}

// ConstantRun returns n such that e is constant in each aligned run of n values of v, as a
// quantisation scale is within its block. It returns 0 if e does not depend on v.
func (e *Expr) ConstantRun(v Var) int { return e.constantRun(v, map[*Expr]int{}) }

// ConstantRunGiven is ConstantRun with the expression held treated as a constant.
func (e *Expr) ConstantRunGiven(v Var, held *Expr) int {
	return e.constantRun(v, map[*Expr]int{held: 0})
}

func (e *Expr) constantRun(v Var, known map[*Expr]int) int {
	n, ok := known[e]
	switch {
	case ok || !e.Uses.Has(v):
		return n
	case e.Op == OpAccumulator:
		n = 1
	case e.Index != nil:
		w := e.Index.along(v, known)
		n = w.Run
		if w.Stride != 0 {
			n = 1
		}
	}
	for _, in := range e.In {
		if n != 1 {
			n = GCD(n, in.constantRun(v, known))
		}
	}
	known[e] = n
	return n
}

// RunsAlong reports whether e is a load that is contiguous along v. It may advance by an element at
// each step, or by a word of packed codes every few steps.
func (e *Expr) RunsAlong(v Var) bool {
	const mostCodes = 16
	if e.Op != OpLoad {
		return false
	}
	n := e.ConstantRun(v)
	return 0 < n && n <= mostCodes && e.Index.Every(n, v).Stride == 1
}

// A builder builds and deduplicates the expressions and indices of one kernel.
type builder struct {
	byKey   map[exprKey]*Expr
	digits  map[Digit]*Digit
	indices map[string]*Index
}

type exprKey struct {
	op    ir.Op
	dtype ir.DType
	in    [3]*Expr
	value uint64
	slot  int
	index *Index
}

func newBuilder() *builder {
	return &builder{byKey: map[exprKey]*Expr{}, digits: map[Digit]*Digit{}, indices: map[string]*Index{}}
}

func (b *builder) expr(e Expr) *Expr {
	key := exprKey{op: e.Op, dtype: e.DType, value: math.Float64bits(e.Value), slot: e.Slot, index: e.Index}
	copy(key.in[:], e.In)
	if old, ok := b.byKey[key]; ok {
		return old
	}
	if e.Index != nil {
		e.Uses, e.Pass = e.Index.Uses, e.Index.pass
	}
	for _, in := range e.In {
		e.Uses, e.Pass = e.Uses|in.Uses, max(e.Pass, in.Pass)
	}
	if e.Op == ir.OpReduceSum || e.Op == ir.OpReduceMax {
		// The result counts as depending on Row even if the input does not.
		e.Uses, e.Pass = e.Uses&^(1<<Col)|1<<Row, e.Pass+1
	}
	made := e
	b.byKey[key] = &made
	return &made
}

func (b *builder) apply(op ir.Op, dtype ir.DType, in ...*Expr) *Expr {
	return b.expr(Expr{Op: op, DType: dtype.Class(), In: in})
}

func (b *builder) constant(dtype ir.DType, v float64) *Expr {
	return b.expr(Expr{Op: ir.OpConst, DType: dtype.Class(), Value: v})
}

// cast rounds e to dtype, unless that changes nothing.
func (b *builder) cast(e *Expr, dtype ir.DType) *Expr {
	switch {
	case e.DType == dtype || e.DType.Class() == dtype:
		return e
	case e.Op == ir.OpConst:
		return b.constant(dtype, dtype.Round(e.Value))
	}
	return b.expr(Expr{Op: ir.OpCast, DType: dtype, In: []*Expr{e}})
}

// indexValue returns x as an I32.
func (b *builder) indexValue(x *Index) *Expr {
	if len(x.Terms) == 0 {
		return b.constant(ir.I32, float64(x.Const))
	}
	return b.expr(Expr{Op: OpIndex, DType: ir.I32, Index: x})
}

// Inputs returns the expressions that e uses: In, and any gathered indices in its Index.
func (e *Expr) Inputs() []*Expr {
	in := slices.Clip(e.In)
	if e.Index != nil {
		for _, t := range e.Index.Terms {
			in = t.checks(in)
		}
	}
	return in
}

// Reachable lists roots and all that they use, in topological order.
func Reachable(roots ...*Expr) []*Expr {
	var list []*Expr
	seen := map[*Expr]bool{}
	var visit func(*Expr)
	visit = func(e *Expr) {
		if !seen[e] {
			seen[e] = true
			for _, in := range e.Inputs() {
				visit(in)
			}
			list = append(list, e)
		}
	}
	for _, e := range roots {
		visit(e)
	}
	return list
}

// WithConstant returns x and c if e is op(x, c) or op(c, x), for a constant c and
// an op that commutes. Otherwise it returns e and -1.
func (e *Expr) WithConstant(op ir.Op) (x *Expr, c float64) {
	for i, in := range e.In {
		if e.Op == op && in.Op == ir.OpConst {
			return e.In[1-i], in.Value
		}
	}
	return e, -1
}

// CannotFail reports whether the index of the OpCheck e is in range for any data, as a masked code or
// a byte is when it indexes a lookup table.
func (e *Expr) CannotFail() bool {
	_, mask := e.In[0].WithConstant(ir.OpAnd)
	return 0 <= mask && mask < e.Value || e.In[0].DType == ir.U8 && e.Value > 0xff
}
