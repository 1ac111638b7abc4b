package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// instructions lists the ops that are one PTX instruction with the semantics of package ir.
var instructions = map[ir.Op]ptx.Op{
	ir.OpNeg: ptx.Neg, ir.OpAbs: ptx.Abs, ir.OpSqrt: ptx.Sqrt, ir.OpRsqrt: ptx.Rsqrt,
	ir.OpFloor: ptx.Floor, ir.OpRound: ptx.Round,
	ir.OpAdd: ptx.Add, ir.OpSub: ptx.Sub, ir.OpMul: ptx.Mul,
	ir.OpNot: ptx.Not, ir.OpAnd: ptx.And, ir.OpOr: ptx.Or, ir.OpXor: ptx.Xor,
	ir.OpLt: ptx.Lt, ir.OpLe: ptx.Le,
}

var registerTypes = [...]ptx.Type{ir.F32: ptx.F32, ir.I32: ptx.S32, ir.Bool: ptx.Pred}

// scalar emits the elementwise expression e on the values of its inputs.
func (k *kernel) scalar(e *plan.Expr, in []ptx.Reg) ptx.Reg {
	if op, ok := instructions[e.Op]; ok && len(in) == 1 {
		return k.Do(op, in[0])
	} else if ok {
		return k.Do(op, in[0], in[1])
	}
	switch e.Op {
	case ir.OpConst:
		return k.constant(e.DType, e.Value)
	case ir.OpCast:
		return k.cast(in[0], e.DType)
	case ir.OpBitcast:
		return in[0].As(registerTypes[e.DType])
	case ir.OpExp:
		return k.exp(in[0])
	case ir.OpLog:
		return k.log(in[0])
	case ir.OpSin:
		return k.sin(in[0], 0)
	case ir.OpCos:
		return k.sin(in[0], 1)
	case ir.OpTanh:
		return k.tanh(in[0])
	case ir.OpSigmoid:
		return k.sigmoid(in[0])
	case ir.OpDiv:
		return k.divide(ptx.Div, in[0], in[1])
	case ir.OpRem:
		return k.divide(ptx.Rem, in[0], in[1])
	case ir.OpMax:
		return extreme(in[0].Gt(in[1]), in[0], in[1])
	case ir.OpMin:
		return extreme(in[0].Lt(in[1]), in[0], in[1])
	case ir.OpShl:
		return in[0].Shl(in[1].And(31))
	case ir.OpShr:
		return in[0].Shr(in[1].And(31))
	case ir.OpEq:
		if in[0].Type() == ptx.Pred {
			return in[0].Xor(in[1]).Not()
		}
		return in[0].Eq(in[1])
	case ir.OpWhere, plan.OpBranch:
		return in[0].Select(in[1], in[2])
	case ir.OpRandom:
		return k.philox(in[0], in[1], in[2])
	case plan.OpCheck:
		if e.CannotFail() {
			return in[0]
		}
		return k.check(in[0], int(e.Value))
	}
	k.Errorf("%v is needed before it is known", e)
	return k.constant(e.DType.Class(), 0)
}

// isLong reports whether e becomes tens of instructions, with several values live at once.
func isLong(e *plan.Expr) bool {
	return slices.Contains([]ir.Op{ir.OpRandom, ir.OpSin, ir.OpCos}, e.Op)
}

func (k *kernel) constant(class ir.DType, v float64) ptx.Reg {
	switch class {
	case ir.F32:
		return k.Const(ptx.F32, v)
	case ir.I32:
		return k.Const(ptx.S32, int(v))
	}
	return k.Const(ptx.Pred, v != 0)
}

func (k *kernel) cast(x ptx.Reg, to ir.DType) ptx.Reg {
	x = x.To(registerTypes[to.Class()])
	switch to {
	case ir.BF16, ir.F16:
		return k.Widen(k.Narrow(memoryTypes[to], x))
	case ir.I8, ir.U8:
		return x.To(memoryTypes[to]).As(ptx.S32)
	}
	return x
}

// divide also defines integer division by 0 and by -1, whose results PTX leaves unspecified.
func (k *kernel) divide(op ptx.Op, a, b ptx.Reg) ptx.Reg {
	if a.Type() == ptx.F32 {
		return k.Do(op, a, b)
	}
	special := b.Eq(0).Or(b.Eq(-1))
	result := k.Do(op, a, special.Select(1, b))
	if op == ptx.Div {
		return special.Select(a.Mul(b), result)
	}
	return result
}

// extreme returns a if it wins or is NaN, else b. PTX's min and max would drop a NaN.
func extreme(wins, a, b ptx.Reg) ptx.Reg {
	if a.Type() == ptx.F32 {
		wins = wins.Or(a.Ne(a))
	}
	return wins.Select(a, b)
}

func (k *kernel) check(index ptx.Reg, limit int) ptx.Reg {
	if !k.fault.Valid() {
		k.fault = k.Fault()
	}
	bound := min(limit, 1<<31) // never 0, so the fault word can hold it as a backend.IndexError
	outside := index.As(ptx.U32).Ge(bound)
	k.When(outside, func() { k.Store(k.fault.At(0), k.Const(ptx.U32, bound)) })
	return outside.Select(0, index)
}
