package cpu

import (
	"math"
	"math/bits"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A reference runs one copy of a kernel as package plan defines it, a point at a
// time and in float64.
type reference struct {
	*plan.Kernel
	slots  [][]byte
	totals map[*plan.Expr]float64
	writes []func() // made once all has been read
}

type point = [plan.NumVars]int

func runReference(p *plan.Plan, buffers [][]byte) {
	for _, k := range p.Kernels {
		for n := 0; n < len(k.Buffers); n += len(k.Slots) {
			r := &reference{Kernel: k, totals: map[*plan.Expr]float64{}}
			for i, b := range k.Buffers[n:][:len(k.Slots)] {
				r.slots = append(r.slots, buffers[b][k.Offsets[n+i]:])
			}
			switch k.Kind {
			case plan.Map, plan.MatMul:
				r.loops()
			case plan.Scatter:
				r.scatter()
			default:
				r.attention()
			}
			for _, write := range r.writes {
				write()
			}
		}
	}
}

func (r *reference) get(slot, i int) float64 {
	d := r.Slots[slot].DType
	return d.Decode(r.slots[slot][i*d.Bytes():])
}

func (r *reference) set(slot, i int, v float64) {
	d := r.Slots[slot].DType
	d.Encode(r.slots[slot][i*d.Bytes():], v)
}

func (r *reference) loops() {
	for n := range max(r.Batch, 1) * r.Rows {
		clear(r.totals)
		for col := range r.Cols {
			at := point{plan.Batch: n / r.Rows, plan.Row: n % r.Rows, plan.Col: col}
			for _, s := range r.Stores {
				i, v := r.index(s.At, at), r.eval(s.Value, at)
				r.writes = append(r.writes, func() { r.set(s.Slot, i, v) })
			}
		}
	}
}

func (r *reference) scatter() {
	s := r.Scatter
	for n := range r.Rows * s.K * r.Cols {
		at := point{plan.Row: n / r.Cols / s.K, plan.K: n / r.Cols % s.K, plan.Col: n % r.Cols}
		i, v := (at[plan.Row]*s.Extent+int(r.eval(s.Target, at)))*r.Cols+at[plan.Col], r.eval(s.Value, at)
		if s.Add {
			v += r.get(s.Slot, i)
		}
		r.set(s.Slot, i, v)
	}
}

func (r *reference) index(x *plan.Index, at point) int {
	return x.Eval(&at, func(e *plan.Expr) int { return int(r.eval(e, at)) })
}

func (r *reference) eval(e *plan.Expr, at point) float64 {
	switch e.Op {
	case ir.OpConst:
		return e.Value
	case plan.OpLoad:
		return r.get(e.Slot, r.index(e.Index, at))
	case plan.OpIndex:
		return float64(r.index(e.Index, at))
	case plan.OpAccumulator:
		return r.matmul(at)
	case ir.OpReduceSum, ir.OpReduceMax:
		return r.reduce(e, at)
	case ir.OpHadamard:
		return r.hadamard(e, at)
	}
	var in [3]float64
	for i, x := range e.In {
		in[i] = r.eval(x, at)
	}
	if e.Op == ir.OpCast {
		return e.DType.Round(in[0])
	}
	return scalar(e.Op, e.DType, in[0], in[1], in[2])
}

func (r *reference) matmul(at point) (sum float64) {
	for n, p := range r.MatMuls {
		for at[plan.K] = range p.K {
			sum += p.A.DType.Round(r.eval(p.A.Value, at)) * p.B.DType.Round(r.eval(p.B.Value, at))
		}
		if n+1 == r.IntegerMatMuls() {
			for _, factor := range r.Factors {
				sum *= r.eval(factor, at)
			}
		}
	}
	return sum
}

// hadamard uses that entry (i, j) of the matrix is -1 if i & j has an odd number of bits.
func (r *reference) hadamard(e *plan.Expr, at point) (sum float64) {
	i := at[plan.Col] % ir.HadamardBlock
	first := at[plan.Col] - i
	for j := range ir.HadamardBlock {
		at[plan.Col] = first + j
		sum += float64(1-bits.OnesCount(uint(i&j))%2*2) * r.eval(e.In[0], at)
	}
	return sum
}

func (r *reference) reduce(e *plan.Expr, at point) float64 {
	total, ok := r.totals[e]
	if ok {
		return total
	}
	for at[plan.Col] = range r.Cols {
		if v := r.eval(e.In[0], at); e.Op == ir.OpReduceSum || at[plan.Col] == 0 {
			total += v
		} else {
			total = max(total, v)
		}
	}
	r.totals[e] = total
	return total
}

var functions = map[ir.Op]func(float64) float64{
	ir.OpAbs: math.Abs, ir.OpExp: math.Exp, ir.OpLog: math.Log, ir.OpSqrt: math.Sqrt, ir.OpSin: math.Sin,
	ir.OpCos: math.Cos, ir.OpTanh: math.Tanh, ir.OpFloor: math.Floor, ir.OpRound: math.RoundToEven,
	ir.OpNeg:     func(x float64) float64 { return -x },
	ir.OpRsqrt:   func(x float64) float64 { return 1 / math.Sqrt(x) },
	ir.OpSigmoid: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	plan.OpCheck: func(x float64) float64 { return x },
}

// scalar leaves out the overflow of integers, which package simd's tests cover.
func scalar(op ir.Op, dtype ir.DType, x, y, z float64) float64 {
	i, j := int32(x), int32(y)
	switch op {
	case ir.OpAdd:
		return x + y
	case ir.OpSub:
		return x - y
	case ir.OpMul:
		return x * y
	case ir.OpDiv:
		return dtype.Round(x / y)
	case ir.OpRem:
		return float64(i % j)
	case ir.OpMax:
		return max(x, y)
	case ir.OpMin:
		return min(x, y)
	case ir.OpNot:
		return [2]float64{1 - x, -1 - x}[number(dtype != ir.Bool)]
	case ir.OpAnd:
		return float64(i & j)
	case ir.OpOr:
		return float64(i | j)
	case ir.OpXor:
		return float64(i ^ j)
	case ir.OpShl:
		return float64(i << (j & 31))
	case ir.OpShr:
		return float64(i >> (j & 31))
	case ir.OpEq, ir.OpLt, ir.OpLe:
		return float64(number(x == y && op != ir.OpLt || x < y && op != ir.OpEq))
	case ir.OpWhere, plan.OpBranch:
		return [2]float64{z, y}[int(x)]
	case ir.OpRandom:
		return float64(int32(ir.Philox(uint32(i), uint32(j), uint32(int32(z)))))
	}
	return functions[op](x)
}

func number(b bool) int {
	if b {
		return 1
	}
	return 0
}

// attention runs either kernel, one head of one query at a time.
func (r *reference) attention() {
	a := r.Attention
	dk, dv := make([]float64, a.Batch*a.Keys*a.KVHeads*a.Dim), make([]float64, a.Batch*a.Keys*a.KVHeads*a.Dim)
	for row := range a.Batch * a.Queries * a.Heads {
		query, result, sum := row/a.Heads, make([]float64, a.Dim), 0.0
		dot := func(slot, other, key int) (s float64) {
			for d := range a.Dim {
				s += r.get(slot, row*a.Dim+d) * r.get(other, key+d)
			}
			return s
		}
		for j := max(0, int(r.get(plan.SlotLo, query))); j < min(a.Keys, int(r.get(plan.SlotHi, query))); j++ {
			key := ((query/a.Queries*a.Keys+j)*a.KVHeads + row%a.Heads/(a.Heads/a.KVHeads)) * a.Dim
			s, slope := a.Scale*dot(plan.SlotQ, plan.SlotK, key), a.Scale
			if t := math.Tanh(s / a.Cap); a.Cap != 0 {
				s, slope = a.Cap*t, slope*(1-t*t)
			}
			if r.Kind == plan.Attention {
				weight := math.Exp(s)
				sum += weight
				for d := range result {
					result[d] += weight * r.get(plan.SlotV, key+d)
				}
				continue
			}
			weight := math.Exp(s - r.get(plan.SlotLSE, row))
			ds := slope * weight * (dot(plan.SlotDOut, plan.SlotV, key) - r.get(plan.SlotDelta, row))
			for d := range result {
				result[d] += ds * r.get(plan.SlotK, key+d)
				dk[key+d] += ds * r.get(plan.SlotQ, row*a.Dim+d)
				dv[key+d] += weight * r.get(plan.SlotDOut, row*a.Dim+d)
			}
		}
		slot := plan.SlotDQ
		if r.Kind == plan.Attention {
			slot = plan.SlotOut
			r.set(plan.SlotLSE, row, math.Log(sum))
		}
		for d, v := range result {
			if sum > 0 {
				v /= sum
			}
			r.set(slot, row*a.Dim+d, v)
		}
	}
	for i := 0; i < len(dk) && r.Kind == plan.AttentionGrad; i++ {
		r.set(plan.SlotDK, i, dk[i])
		r.set(plan.SlotDV, i, dv[i])
	}
}
