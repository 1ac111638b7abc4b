package simd

import (
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
)

// portable returns the path written in Go, which the others start from.
func portable() *Path {
	p := &Path{
		Name: "portable", Lanes: 4, Panel: 4,
		ops: portableOps, widen: portableWiden, narrow: portableNarrow,
		fill: fill, spread: spread, transpose: transpose, dots: dots, int8: portableInt8(),
	}
	for i := range p.multiply {
		p.multiply[i][0] = func(m *microArgs) { multiply(m, i+1) }
	}
	return p
}

var portableOps = [numOps]func(*Args){
	Copy:    unary(func(x uint32) uint32 { return x }),
	Add:     binary(add[float32]),
	Sub:     binary(func(x, y float32) float32 { return x - y }),
	Mul:     binary(func(x, y float32) float32 { return x * y }),
	MulAdd:  ternary(func(x, y, z float32) float32 { return float32(x*y) + z }), // the conversion forbids an FMA
	MulMul:  ternary(func(x, y, z float32) float32 { return x * y * z }),
	Div:     binary(func(x, y float32) float32 { return x / y }),
	Max:     binary(larger[float32]),
	Min:     binary(func(x, y float32) float32 { return min(x, y) }),
	Eq:      binary(func(x, y float32) int32 { return truth(x == y) }),
	Lt:      binary(func(x, y float32) int32 { return truth(x < y) }),
	Le:      binary(func(x, y float32) int32 { return truth(x <= y) }),
	Sqrt:    viaFloat64(math.Sqrt),
	Exp:     viaFloat64(math.Exp),
	Log:     viaFloat64(math.Log),
	Sin:     viaFloat64(math.Sin),
	Cos:     viaFloat64(math.Cos),
	Tanh:    viaFloat64(math.Tanh),
	Sigmoid: viaFloat64(func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }),
	Floor:   viaFloat64(math.Floor),
	Round:   viaFloat64(math.RoundToEven),
	Weight:  binary(weight),

	RoundBF16: unary(func(x float32) float32 { return ir.FromBF16(ir.ToBF16(x)) }),
	RoundF16:  unary(func(x float32) float32 { return ir.FromF16(ir.ToF16(x)) }),
	ToInt:     unary(func(x float32) int32 { return ir.ToI32(float64(x)) }),
	ToFloat:   unary(func(x int32) float32 { return float32(x) }),

	IntAdd: binary(add[int32]),
	IntSub: binary(func(x, y int32) int32 { return x - y }),
	IntMul: binary(func(x, y int32) int32 { return x * y }),
	IntDiv: binary(quotient),
	IntRem: binary(remainder),
	IntMax: binary(larger[int32]),
	IntMin: binary(func(x, y int32) int32 { return min(x, y) }),
	IntEq:  binary(func(x, y int32) int32 { return truth(x == y) }),
	IntLt:  binary(func(x, y int32) int32 { return truth(x < y) }),
	And:    binary(func(x, y int32) int32 { return x & y }),
	Or:     binary(func(x, y int32) int32 { return x | y }),
	Xor:    binary(func(x, y int32) int32 { return x ^ y }),
	Shl:    binary(func(x, y int32) int32 { return x << (y & 31) }),
	Shr:    binary(func(x, y int32) int32 { return x >> (y & 31) }),
	Select: ternary(choose),
	Philox: ternary(ir.Philox),
	Gather: gather,
	Lookup: lookup,

	SumAlong:    along(add[float32]),
	MaxAlong:    along(larger[float32]),
	IntSumAlong: along(add[int32]),
	IntMaxAlong: along(larger[int32]),
	SumDown:     down(add[float32]),
	MaxDown:     down(larger[float32]),
	IntSumDown:  down(add[int32]),
	IntMaxDown:  down(larger[int32]),

	Hadamard:   hadamard,
	Interleave: interleave,
}

func add[T element](x, y T) T    { return x + y }
func larger[T element](x, y T) T { return max(x, y) }

func truth(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

func weight(x, y float32) float32 {
	if x-y < MinWeight {
		return 0
	}
	return float32(math.Exp(float64(x - y)))
}

func quotient(x, y int32) int32 {
	if y == 0 {
		return 0
	}
	return x / y
}

func remainder(x, y int32) int32 {
	if y == 0 {
		return 0
	}
	return x % y
}

func choose(cond, x, y uint32) uint32 {
	if cond != 0 {
		return x
	}
	return y
}

func row[T element](t *Tile, i int) []T { return As[T](t.Data[i*t.Stride:]) }

func viaFloat64(f func(float64) float64) func(*Args) {
	return unary(func(x float32) float32 { return float32(f(float64(x))) })
}

// unary, like the other elementwise loops, goes through a row backwards. Out may
// be an input whose Step is 0, and every column reads that input's first word, so
// that word must be overwritten last.
func unary[In, Out element](f func(In) Out) func(*Args) {
	return func(a *Args) {
		for i := range a.Rows {
			out, x := row[Out](&a.Out, i)[:a.Cols], row[In](&a.X, i)
			for j := len(out) - 1; j >= 0; j-- {
				out[j] = f(x[j*a.X.Step])
			}
		}
	}
}

func binary[In, Out element](f func(x, y In) Out) func(*Args) {
	return func(a *Args) {
		for i := range a.Rows {
			out, x, y := row[Out](&a.Out, i)[:a.Cols], row[In](&a.X, i), row[In](&a.Y, i)
			for j := len(out) - 1; j >= 0; j-- {
				out[j] = f(x[j*a.X.Step], y[j*a.Y.Step])
			}
		}
	}
}

func ternary[T element](f func(x, y, z T) T) func(*Args) {
	return func(a *Args) {
		for i := range a.Rows {
			out := row[T](&a.Out, i)[:a.Cols]
			x, y, z := row[T](&a.X, i), row[T](&a.Y, i), row[T](&a.Z, i)
			for j := len(out) - 1; j >= 0; j-- {
				out[j] = f(x[j*a.X.Step], y[j*a.Y.Step], z[j*a.Z.Step])
			}
		}
	}
}

func gather(a *Args) {
	memory := a.Y.Data
	for i := range a.Rows {
		out, x := a.Out.Row(i, a.Cols), row[uint32](&a.X, i)
		for j := len(out) - 1; j >= 0; j-- {
			out[j] = memory[min(uint(x[j*a.X.Step]), uint(len(memory)-1))]
		}
	}
}

func hadamard(a *Args) {
	var block [ir.HadamardBlock]float32
	for i := range a.Rows {
		for first := 0; first < a.Cols; first += len(block) {
			x := a.X.From(i, first)
			for j := range block {
				block[j] = x.Data[j*x.Step]
			}
			for distance := 1; distance < len(block); distance *= 2 {
				for j := range block {
					if k := j + distance; j&distance == 0 {
						block[j], block[k] = block[j]+block[k], block[j]-block[k]
					}
				}
			}
			copy(a.Out.Row(i, a.Cols)[first:], block[:])
		}
	}
}

func along[T element](f func(x, y T) T) func(*Args) {
	return func(a *Args) {
		for i := range a.Rows {
			row[T](&a.Out, 0)[i] = pairwise(f, row[T](&a.X, i)[:a.Cols])
		}
	}
}

// pairwise folds x by halves, so that a sum's error grows with log(len(x)).
func pairwise[T element](f func(x, y T) T, x []T) T {
	if n := len(x); n > 16 {
		return f(pairwise(f, x[:n/2]), pairwise(f, x[n/2:]))
	}
	total := x[0]
	for _, v := range x[1:] {
		total = f(total, v)
	}
	return total
}

func down[T element](f func(x, y T) T) func(*Args) {
	return func(a *Args) {
		out := row[T](&a.Out, 0)[:a.Cols]
		copy(out, row[T](&a.X, 0))
		for i := 1; i < a.Rows; i++ {
			for j, v := range row[T](&a.X, i)[:a.Cols] {
				out[j] = f(out[j], v)
			}
		}
	}
}
