package cpu

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// The ops that are one loop, by the class of their first input.
var (
	floatOps = map[ir.Op]simd.Op{
		ir.OpAdd: simd.Add, ir.OpSub: simd.Sub, ir.OpMul: simd.Mul, ir.OpDiv: simd.Div,
		ir.OpMax: simd.Max, ir.OpMin: simd.Min, ir.OpEq: simd.Eq, ir.OpLt: simd.Lt, ir.OpLe: simd.Le,
		ir.OpSqrt: simd.Sqrt, ir.OpExp: simd.Exp, ir.OpLog: simd.Log, ir.OpSin: simd.Sin, ir.OpCos: simd.Cos,
		ir.OpTanh: simd.Tanh, ir.OpSigmoid: simd.Sigmoid, ir.OpFloor: simd.Floor, ir.OpRound: simd.Round,
	}
	intOps = map[ir.Op]simd.Op{
		ir.OpAdd: simd.IntAdd, ir.OpSub: simd.IntSub, ir.OpMul: simd.IntMul, ir.OpDiv: simd.IntDiv,
		ir.OpRem: simd.IntRem, ir.OpMax: simd.IntMax, ir.OpMin: simd.IntMin, ir.OpEq: simd.IntEq,
		ir.OpLt: simd.IntLt, ir.OpAnd: simd.And, ir.OpOr: simd.Or, ir.OpXor: simd.Xor,
		ir.OpShl: simd.Shl, ir.OpShr: simd.Shr, ir.OpRandom: simd.Philox,
		ir.OpWhere: simd.Select, plan.OpBranch: simd.Select,
	}
)

// lower returns the step that computes e, adding those that are missing.
func (r *routine) lower(e *plan.Expr) *step {
	s, ok := r.lowered[e]
	if !ok {
		s = r.shortcut(e)
		if s == nil {
			s = r.lowerNew(e)
		}
		r.lowered[e] = s
	}
	return s
}

// shortcut returns a step that does the work of several, or nil.
func (r *routine) shortcut(e *plan.Expr) *step {
	if r.grain > 1 || !e.Uses.Has(r.inner) {
		return nil
	}
	if s := r.spreading(e); s != nil {
		return s
	}
	if s := r.unpacking(e); s != nil {
		return s
	}
	return r.lookingUp(e)
}

func (r *routine) lowerNew(e *plan.Expr) *step {
	switch e.Op {
	case ir.OpConst:
		if e.DType == ir.F32 {
			return r.float(float32(e.Value))
		}
		return r.int(int32(e.DType.Round(e.Value)))
	case plan.OpLoad:
		return r.load(e)
	case plan.OpIndex:
		if w := r.typical(e.Index, r.inner); (scattered(w) || w.Stride != 0) && r.fits(e.Index) {
			return r.offsets(e.Index)
		}
		return r.located(step{kind: stepIndex}, e.Index)
	case ir.OpWhere, plan.OpBranch:
		if s := r.masking(e); s != nil {
			return s
		}
	case ir.OpHadamard:
		return r.op(simd.Hadamard, r.perColumn(r.lower(e.In[0])))
	case plan.OpAccumulator:
		return r.add(step{kind: stepAccumulator, uses: 1<<r.outer | 1<<r.inner})
	case ir.OpReduceSum, ir.OpReduceMax:
		return r.add(step{kind: stepTotal, uses: e.Uses, slot: slices.Index(r.known, e), dtype: e.DType})
	}

	in := make([]*step, len(e.In))
	for i, x := range e.In {
		in[i] = r.lower(x)
	}
	class := e.In[0].DType.Class()
	switch {
	case e.Op == plan.OpCheck && e.CannotFail():
		return in[0]
	case e.Op == plan.OpCheck:
		return r.add(step{kind: stepCheck, in: in, limit: int(e.Value)})
	case e.Op == ir.OpCast:
		return r.cast(in[0], class, e.DType)
	case e.Op == ir.OpBitcast:
		return in[0]
	case class == ir.F32:
		return r.floatOp(e.Op, in)
	}
	return r.intOp(e.Op, class, in)
}

// load chooses how to read e.
func (r *routine) load(e *plan.Expr) *step {
	s, along, down := step{kind: stepLoad, slot: e.Slot, dtype: e.DType}, r.typical(e.Index, r.inner), r.typical(e.Index, r.outer)
	switch {
	case !scattered(along) && along.Stride <= 1:
	case r.transposes && down.Stride == 1 && (down.Run == 0 || down.Run >= minTransposedRows) && r.separable(e.Index):
		s.kind = stepTransposed
	case e.DType.Bytes() == 4 && r.fits(e.Index):
		return r.add(step{kind: stepGather, in: []*step{r.offsets(e.Index)}, slot: e.Slot})
	}
	return r.located(s, e.Index)
}

// located adds a step that has the address x.
func (r *routine) located(s step, x *plan.Index) *step {
	s.address, s.in = r.address(x)
	s.uses = x.Uses
	return r.add(s)
}

func (r *routine) floatOp(op ir.Op, in []*step) *step {
	if loop, ok := floatOps[op]; ok {
		return r.op(loop, in...)
	}
	switch op {
	case ir.OpNeg:
		return r.op(simd.Xor, in[0], r.int(math.MinInt32))
	case ir.OpAbs:
		return r.op(simd.And, in[0], r.int(math.MaxInt32))
	case ir.OpRsqrt:
		return r.op(simd.Div, r.float(1), r.op(simd.Sqrt, in[0]))
	}
	panic("cpu: no " + op.String() + " of floats")
}

func (r *routine) intOp(op ir.Op, class ir.DType, in []*step) *step {
	if loop, ok := intOps[op]; ok {
		return r.op(loop, in...)
	}
	switch op {
	case ir.OpNeg:
		return r.op(simd.IntSub, r.int(0), in[0])
	case ir.OpAbs:
		return r.op(simd.IntMax, in[0], r.op(simd.IntSub, r.int(0), in[0]))
	case ir.OpLe:
		return r.not(r.op(simd.IntLt, in[1], in[0]))
	case ir.OpNot:
		if class == ir.Bool {
			return r.not(in[0])
		}
		return r.op(simd.Xor, in[0], r.int(-1))
	}
	panic("cpu: no " + op.String() + " of integers")
}

func (r *routine) not(x *step) *step { return r.op(simd.Xor, x, r.int(1)) }

// cast rounds x, of the given class, to a dtype.
func (r *routine) cast(x *step, class, to ir.DType) *step {
	switch {
	case to == ir.Bool && class == ir.F32:
		return r.not(r.op(simd.Eq, x, r.float(0)))
	case to == ir.Bool:
		return r.not(r.op(simd.IntEq, x, r.int(0)))
	case to.Class() == ir.F32 && class != ir.F32:
		x = r.op(simd.ToFloat, x)
	case to.Class() != ir.F32 && class == ir.F32:
		x = r.op(simd.ToInt, x)
	}
	switch to {
	case ir.BF16:
		return r.op(simd.RoundBF16, x)
	case ir.F16:
		return r.op(simd.RoundF16, x)
	case ir.U8:
		return r.op(simd.And, x, r.int(0xff))
	case ir.I8:
		return r.op(simd.Shr, r.op(simd.Shl, x, r.int(24)), r.int(24))
	}
	return x
}
