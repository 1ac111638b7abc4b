package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
)

func eachPath(t *testing.T, test func(*testing.T, *Path)) {
	for _, p := range Paths() {
		t.Run(p.Name, func(t *testing.T) { test(t, p) })
	}
}

var edgeCases = []float64{
	0, 1, 0.5, 1.5, 2.5, 1e-45, 0x1p-126, 0x1p-24, 0x1p-25, 0x1.01p0, 0x1.03p0, 0x1.002p0, 65504, 65520,
	87.4, 88.7, 88.8, 103.9, 104.1, 1 << 17, 1 << 31, 1<<31 - 128, math.MaxFloat32, math.Inf(1), math.NaN(),
}

// samples returns n words in any order: edge cases, small integers, moderate
// floats and any bits at all.
func samples(seed uint64, n int) []float32 {
	r, x := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range x {
		switch r.IntN(5) {
		case 0:
			x[i] = float32(math.Copysign(edgeCases[r.IntN(len(edgeCases))], r.NormFloat64()))
		case 1:
			As[int32](x)[i] = r.Int32N(9) - 4
		case 2:
			As[uint32](x)[i] = r.Uint32()
		default:
			x[i] = float32(r.NormFloat64() * math.Exp2(float64(r.IntN(12)-5)))
		}
	}
	return x
}

func normal(seed uint64, n int) []float32 {
	r, x := rand.New(rand.NewPCG(seed, 1)), make([]float32, n)
	for i := range x {
		x[i] = float32(r.NormFloat64())
	}
	return x
}

// ulps is the distance from got to want in units of want's last place.
func ulps(got float32, want float64) float64 {
	if got == float32(want) || math.IsNaN(float64(got)) && math.IsNaN(want) {
		return 0
	}
	_, exponent := math.Frexp(want)
	if want == 0 {
		exponent = math.MinInt32
	}
	return math.Abs(float64(got)-want) / math.Ldexp(1, max(exponent-24, -149))
}

func TestFunctionsAreAccurate(t *testing.T) {
	eachPath(t, func(t *testing.T, p *Path) {
		x := samples(1, 1<<16)
		for _, c := range []struct {
			name string
			op   Op
			f    func(float64) float64
			ulps float64
		}{
			{"sqrt", Sqrt, math.Sqrt, 0}, {"floor", Floor, math.Floor, 0}, {"round", Round, math.RoundToEven, 0},
			{"exp", Exp, math.Exp, 1.5}, {"log", Log, math.Log, 1.5},
			{"sin", Sin, math.Sin, 2.5}, {"cos", Cos, math.Cos, 2.5}, {"tanh", Tanh, math.Tanh, 2.5},
			{"sigmoid", Sigmoid, func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, 2.5},
			{"bf16", RoundBF16, ir.BF16.Round, 0}, {"f16", RoundF16, ir.F16.Round, 0},
		} {
			y, worst := slices.Clone(x), 0.0
			p.Do(c.op, &Args{Out: Dense(y, 0), X: Dense(y, 0), Rows: 1, Cols: len(y)})
			for i, v := range x {
				off := ulps(y[i], c.f(float64(v)))
				worst = max(worst, off)
				if !(off <= c.ulps) {
					t.Fatalf("%s(%g) = %g, want %g: %.2f ulp", c.name, v, y[i], c.f(float64(v)), off)
				}
			}
			t.Logf("%s: %.2f ulp", c.name, worst)
		}
	})
}

// eachElement runs op with each input dense, one row, and one value for each row.
// It passes every result to check, with the inputs that made it.
func eachElement(p *Path, op Op, check func(got, x, y, z float32)) {
	const rows, cols, stride = 24, 112, 117 // which takes both the unrolled loop and the plain one, on every path
	for repeated := range 4 {
		var in [3]Tile
		for n := range in {
			in[n] = Dense(samples(uint64(3*repeated+n), rows*stride), stride)
		}
		if repeated < 3 {
			for i := range rows {
				fill(in[repeated].Row(i, p.Lanes), in[repeated].Data[i*stride])
			}
			in[repeated].Step, in[(repeated+1)%3].Stride = 0, 0
		}
		out := Dense(make([]float32, rows*(cols+1)), cols+1)
		p.Do(op, &Args{out, in[0], in[1], in[2], rows, cols})
		for i := range rows {
			for j := range cols {
				check(out.From(i, j).Data[0], in[0].From(i, j).Data[0], in[1].From(i, j).Data[0], in[2].From(i, j).Data[0])
			}
		}
	}
}

func TestArithmetic(t *testing.T) {
	eachPath(t, func(t *testing.T, p *Path) {
		for op, f := range map[Op]func(x, y float64) float64{
			Add: func(x, y float64) float64 { return x + y }, Sub: func(x, y float64) float64 { return x - y },
			Mul: func(x, y float64) float64 { return x * y }, Div: func(x, y float64) float64 { return x / y },
			Max: func(x, y float64) float64 { return max(x, y) }, Min: func(x, y float64) float64 { return min(x, y) },
			ToFloat: nil,
		} {
			eachElement(p, op, func(got, x, y, _ float32) {
				want := float64(int32(math.Float32bits(x)))
				if f != nil {
					want = f(float64(x), float64(y))
				}
				if ulps(got, want) != 0 {
					t.Fatalf("op %d of %g and %g is %g, want %g", op, x, y, got, want)
				}
			})
		}
		for op, then := range map[Op]func(x, y float32) float32{MulAdd: add[float32], MulMul: func(x, y float32) float32 { return x * y }} {
			eachElement(p, op, func(got, x, y, z float32) {
				if want := then(float32(x*y), z); ulps(got, float64(want)) != 0 {
					t.Fatalf("op %d of %g, %g and %g is %g, want %g", op, x, y, z, got, want)
				}
			})
		}
		eachElement(p, Weight, func(got, x, y, _ float32) {
			want := math.Exp(float64(x - y))
			if x-y < MinWeight {
				want = 0
			}
			if !(ulps(got, want) <= 1.5) {
				t.Fatalf("the weight of %g against %g is %g, want %g", x, y, got, want)
			}
		})
	})
}

func TestIntegerResults(t *testing.T) {
	float := func(x int64) float64 { return float64(math.Float32frombits(uint32(x))) }
	pick := func(c bool, yes, no int64) int64 {
		if c {
			return yes
		}
		return no
	}
	eachPath(t, func(t *testing.T, p *Path) {
		for op, f := range map[Op]func(x, y, z int64) int64{
			Copy:   func(x, _, _ int64) int64 { return x },
			Eq:     func(x, y, _ int64) int64 { return pick(float(x) == float(y), 1, 0) },
			Lt:     func(x, y, _ int64) int64 { return pick(float(x) < float(y), 1, 0) },
			Le:     func(x, y, _ int64) int64 { return pick(float(x) <= float(y), 1, 0) },
			ToInt:  func(x, _, _ int64) int64 { return int64(ir.ToI32(float(x))) },
			IntAdd: func(x, y, _ int64) int64 { return x + y },
			IntSub: func(x, y, _ int64) int64 { return x - y },
			IntMul: func(x, y, _ int64) int64 { return x * y },
			IntDiv: func(x, y, _ int64) int64 { return x / pick(y == 0, math.MaxInt64, y) },
			IntRem: func(x, y, _ int64) int64 { return x % pick(y == 0, 1, y) },
			IntMax: func(x, y, _ int64) int64 { return max(x, y) },
			IntMin: func(x, y, _ int64) int64 { return min(x, y) },
			IntEq:  func(x, y, _ int64) int64 { return pick(x == y, 1, 0) },
			IntLt:  func(x, y, _ int64) int64 { return pick(x < y, 1, 0) },
			And:    func(x, y, _ int64) int64 { return x & y },
			Or:     func(x, y, _ int64) int64 { return x | y },
			Xor:    func(x, y, _ int64) int64 { return x ^ y },
			Shl:    func(x, y, _ int64) int64 { return x << (y & 31) },
			Shr:    func(x, y, _ int64) int64 { return x >> (y & 31) },
			Select: func(x, y, z int64) int64 { return pick(x != 0, y, z) },
			Philox: func(x, y, z int64) int64 { return int64(ir.Philox(uint32(x), uint32(y), uint32(z))) },
		} {
			eachElement(p, op, func(got, x, y, z float32) {
				n := As[int32]([]float32{got, x, y, z})
				if want := int32(f(int64(n[1]), int64(n[2]), int64(n[3]))); n[0] != want {
					t.Fatalf("op %d of %#x is %#x, want %#x", op, n[1:], n[0], want)
				}
			})
		}
	})
}

// TestInPlace overwrites each input of each elementwise op with the result, both
// for a dense input and for one that has a single value for each row.
func TestInPlace(t *testing.T) {
	const rows = 5
	eachPath(t, func(t *testing.T, p *Path) {
		for op := Copy; op <= Lookup; op++ {
			for step, cols := range []int{p.Lanes, 3 * p.Lanes} {
				for overwritten := range 3 {
					var in [3]Tile
					for n := range in {
						in[n] = Tile{samples(uint64(n), rows*cols), cols, step}
						for i := 0; i < rows && step == 0; i++ {
							fill(in[n].Row(i, cols), in[n].Data[i*cols])
						}
					}
					if op >= Gather && overwritten == 1 { // Y is the table
						continue
					}
					want := Tile{make([]float32, rows*cols), cols, step}
					p.Do(op, &Args{want, in[0], in[1], in[2], rows, cols})
					p.Do(op, &Args{in[overwritten], in[0], in[1], in[2], rows, cols})
					require.Equal(t, As[uint32](want.Data), As[uint32](in[overwritten].Data), "op %d over input %d with step %d", op, overwritten, step)
				}
			}
		}
	})
}

func TestGather(t *testing.T) {
	memory, offsets := normal(1, 21), make([]int32, 32)
	for i := range offsets {
		offsets[i] = int32(25 - i)
	}
	eachPath(t, func(t *testing.T, p *Path) {
		got := make([]float32, len(offsets))
		p.Do(Gather, &Args{Out: Dense(got, 16), X: Dense(As[float32](offsets), 16), Y: Dense(memory, 0), Rows: 2, Cols: 16})
		for i, at := range offsets {
			if at < 0 || at > 20 {
				at = 20
			}
			require.Equal(t, memory[at], got[i], "offset %d", offsets[i])
		}
	})
}

func TestFolds(t *testing.T) {
	const size = 48
	x := Dense(normal(1, size*(size+3)), size+3)
	x.Row(5, size)[21], x.Row(7, size)[2] = float32(math.NaN()), float32(math.Inf(1))
	eachPath(t, func(t *testing.T, p *Path) {
		for _, op := range []Op{SumAlong, MaxAlong, SumDown, MaxDown} {
			got, want := make([]float32, size), make([]float64, size)
			p.Do(op, &Args{Out: Dense(got, 0), X: x, Rows: size, Cols: size})
			for i := range size {
				sum, largest := 0.0, math.Inf(-1)
				for j := range size {
					v := float64(x.Row(i, size)[j])
					if op >= SumDown {
						v = float64(x.Row(j, size)[i])
					}
					sum, largest = sum+v, max(largest, v)
				}
				want[i] = sum
				if op == MaxAlong || op == MaxDown {
					want[i] = largest
				}
			}
			require.InDeltaSlice(t, want, got, 1e-5, "op %d", op)
		}
	})
}
