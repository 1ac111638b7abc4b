package autograd

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

type (
	val  = *tensor.Tensor
	vals = []*tensor.Tensor
)

// A rule maps g, the gradient of y = op(x...), to one gradient for each input, or nil where
// there is none. Graphs are lazy, so a gradient that is not needed is never computed.
type rule func(g, y val, x vals, a ir.Attr) vals

var rules = map[ir.Op]rule{
	ir.OpAssign:  identity,
	ir.OpBarrier: identity,
	ir.OpOffload: identity,
	ir.OpEither:  identity, // to the definition
	ir.OpFloor:   noGradient,
	ir.OpRound:   noGradient,

	ir.OpAllGather: unary(func(g, _, x val) val {
		return collective(ir.OpReduceScatter, g.Cast(tensor.F32), x).Cast(x.DType())
	}),
	ir.OpReduceScatter: unary(func(g, _, x val) val { return collective(ir.OpAllGather, g, x) }),

	ir.OpCast:    unary(func(g, _, x val) val { return g.Cast(x.DType()) }),
	ir.OpNeg:     unary(func(g, _, _ val) val { return g.Neg() }),
	ir.OpExp:     unary(func(g, y, _ val) val { return g.Mul(y) }),
	ir.OpLog:     unary(func(g, _, x val) val { return g.Div(x) }),
	ir.OpSqrt:    unary(func(g, y, _ val) val { return g.Div(y).MulConst(0.5) }),
	ir.OpRsqrt:   unary(func(g, y, _ val) val { return g.Mul(y).Mul(y).Mul(y).MulConst(-0.5) }),
	ir.OpSin:     unary(func(g, _, x val) val { return g.Mul(x.Cos()) }),
	ir.OpCos:     unary(func(g, _, x val) val { return g.Mul(x.Sin()).Neg() }),
	ir.OpTanh:    unary(func(g, y, _ val) val { return g.Mul(oneMinus(y.Mul(y))) }),
	ir.OpSigmoid: unary(func(g, y, _ val) val { return g.Mul(y).Mul(oneMinus(y)) }),
	ir.OpAbs: unary(func(g, _, x val) val {
		return tensor.Where(x.Less(zero(x)), g.Neg(), where(x.Greater(zero(x)), g))
	}),

	ir.OpAdd: func(g, _ val, _ vals, _ ir.Attr) vals { return vals{g, g} },
	ir.OpSub: func(g, _ val, _ vals, _ ir.Attr) vals { return vals{g, g.Neg()} },
	ir.OpMul: func(g, _ val, x vals, _ ir.Attr) vals { return vals{g.Mul(x[1]), g.Mul(x[0])} },
	ir.OpDiv: func(g, y val, x vals, _ ir.Attr) vals {
		q := g.Div(x[1])
		return vals{q, q.Mul(y).Neg()} // through y, since x[1]² can overflow
	},
	ir.OpMax: maxOrMin,
	ir.OpMin: maxOrMin,
	ir.OpWhere: func(g, _ val, x vals, _ ir.Attr) vals {
		return vals{nil, where(x[0], g), where(x[0].Not(), g)}
	},

	ir.OpHadamard: unary(func(g, _, _ val) val { return g.Hadamard() }),

	ir.OpReshape: unary(func(g, _, x val) val { return g.Reshape(x.Shape()...) }),
	ir.OpExpand: unary(func(g, _, x val) val {
		var repeated []int
		for axis := range g.Rank() {
			if g.Dim(axis) != x.Dim(axis) {
				repeated = append(repeated, axis)
			}
		}
		return g.Sum(repeated...).Reshape(x.Shape()...)
	}),
	ir.OpPermute: func(g, _ val, _ vals, a ir.Attr) vals {
		perm := a.(ir.Perm)
		inverse := make([]int, len(perm))
		for i, axis := range perm {
			inverse[axis] = i
		}
		return vals{g.Permute(inverse...)}
	},
	ir.OpSlice: func(g, _ val, x vals, a ir.Attr) vals {
		s := a.(ir.Slice)
		return vals{g.Pad(s.Axis, s.Start, x[0].Dim(s.Axis)-s.Start-g.Dim(s.Axis))}
	},
	ir.OpWindow: fold,
	ir.OpConcat: func(g, _ val, x vals, a ir.Attr) vals {
		parts, start := make(vals, len(x)), 0
		for i, part := range x {
			parts[i] = g.Slice(axisOf(a), start, start+part.Dim(axisOf(a)))
			start += part.Dim(axisOf(a))
		}
		return parts
	},
	ir.OpGather: func(g, _ val, x vals, a ir.Attr) vals {
		return vals{tensor.Zeros(g.DType(), x[0].Shape()...).ScatterAdd(axisOf(a), x[1], g)}
	},
	ir.OpScatter: func(g, _ val, x vals, a ir.Attr) vals {
		return vals{g.Scatter(axisOf(a), x[1], zero(g)), nil, g.Gather(axisOf(a), x[1])}
	},
	ir.OpScatterAdd: func(g, _ val, x vals, a ir.Attr) vals {
		return vals{g, nil, g.Gather(axisOf(a), x[1])}
	},

	ir.OpReduceSum: unary(func(g, _, x val) val { return g.Expand(x.Shape()...) }),
	ir.OpReduceMax: unary(func(g, y, x val) val {
		best := x.Equal(y)
		ties := best.Cast(tensor.F32).Sum(1).Unsqueeze(1)
		return where(best, g.Cast(tensor.F32).Div(ties).Cast(g.DType()))
	}),
	ir.OpMatMul: func(g, _ val, x vals, _ ir.Attr) vals {
		return vals{g.MatMul(x[1].T()), x[0].T().MatMul(g)}
	},
}

func unary(f func(g, y, x val) val) rule {
	return func(g, y val, x vals, _ ir.Attr) vals { return vals{f(g, y, x[0])} }
}

func identity(g, _ val, _ vals, _ ir.Attr) vals   { return vals{g} }
func noGradient(_, _ val, _ vals, _ ir.Attr) vals { return nil }

// maxOrMin gives the gradient to the input that equals y, and splits it in half on a tie.
func maxOrMin(g, y val, x vals, _ ir.Attr) vals {
	share := tensor.Where(x[0].Equal(x[1]), g.MulConst(0.5), g)
	return vals{where(x[0].Equal(y), share), where(x[1].Equal(y), share)}
}

func axisOf(a ir.Attr) int       { return int(a.(ir.Axis)) }
func zero(like val) val          { return tensor.Zeros(like.DType()) }
func oneMinus(x val) val         { return x.Neg().AddConst(1) }
func where(condition, x val) val { return tensor.Where(condition, x, zero(x)) }

// collective returns an all-gather or a reduce-scatter of g that has the shape of x.
func collective(op ir.Op, g, x val) val {
	return value(ir.New(node(g).DType(), x.Shape(), ir.Def{Op: op, In: []*ir.Node{node(g)}}))
}
