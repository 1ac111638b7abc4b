package cpu

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
)

func TestMatMulLayouts(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.F32, tensor.BF16} {
		for _, size := range [][3]int{{1, 1, 1}, {1, 70, 64}, {3, 5, 2100}, {6, 32, 9}, {50, 1, 33}, {53, 67, 17}, {7, 16, 801}} {
			m, n, k := size[0], size[1], size[2]
			t.Run(fmt.Sprint(dtype, size), func(t *testing.T) {
				for _, a := range []val{input(dtype, m, k), input(dtype, k, m).T()} {
					check(t, a.MatMul(input(dtype, k, n)), a.MatMul(input(dtype, n, k).T()))
				}
			})
		}
	}
}

func TestMatMulOfPackedCodes(t *testing.T) {
	const rows, cols, block = 7, 2352, 48 // so tiles start inside words and blocks
	spread := func(x val, n int) val { return x.Unsqueeze(-1).Expand(x.Size(), n).Reshape(-1).Slice(0, 0, rows*cols) }
	for _, bits := range []int{2, 4, 8} {
		codes := indices(math.MaxInt32, rows, cols*bits/32)
		linear := tensor.Quantized{Bits: bits, Codes: codes, Scale: input(tensor.F16, rows, cols/block), Zero: f32(rows, cols/block)}
		// Blocks of 32 cross rows, and their scales are quantised too.
		scales := f32(256).Take(0, spread(input(tensor.U8, rows*cols/32+1), 32)).Mul(spread(f32(20), 32*32))
		nested := f32(3+1<<bits).Slice(0, 3, 3+1<<bits).Take(0, codes.Unpack(bits)).Mul(scales.Reshape(rows, cols))
		for _, w := range []val{linear.Dequantize(tensor.F32), nested} {
			check(t, w)
			check(t, f32(1, cols).MatMul(w.T()))
			check(t, f32(5, cols).MatMul(w.T()))
			check(t, f32(1, rows).MatMul(w))
		}
	}
}

func TestMatMulOfScaledCodes(t *testing.T) {
	const experts, n, k, padded = 2, 100, 352, 384 // so the last group is short
	for _, c := range []struct{ bits, group int }{{8, 32}, {8, 128}, {4, 64}, {4, padded}} {
		codes := indices(math.MaxInt32, experts, n, padded*c.bits/32)
		scale, zero := input(tensor.F16, experts, n, padded/c.group), f32(experts, n, padded/c.group)
		centred := codes.Unpack(c.bits).AddConst(-8).Reshape(experts, n, -1, c.group).Cast(tensor.F32).Mul(scale.Cast(tensor.F32).Unsqueeze(3))
		for _, w := range []val{
			tensor.Quantized{Bits: c.bits, Codes: codes, Scale: scale, Zero: zero}.Dequantize(tensor.F32),
			tensor.Quantized{Bits: c.bits, Codes: codes, Scale: zero, Table: f32(1 << c.bits)}.Dequantize(tensor.F32),
			centred.Reshape(experts, n, padded),
		} {
			w = w.Slice(2, 0, k)
			last := w.Slice(0, 1, 2).Squeeze(0)
			check(t, f32(2, k).MatMul(last.T()))
			check(t, f32(11, k).MatMul(last.T()).Add(f32(11, 5).MatMul(f32(n, 5).T())))
			check(t, f32(50, k).MatMul(last.T()))
			check(t, f32(3, 1, k).MatMul(w.Take(0, indices(experts, 3)).T()))
		}
	}
	w := tensor.Quantized{Bits: 8, Codes: indices(math.MaxInt32, n, padded/4), Scale: f32(n, 3)}.Dequantize(tensor.F32)
	p, _ := build(t, f32(1, padded).MatMul(w.T()))
	assert.Equal(t, fastest.ReadsScaled(), Compile(p).launches[0].kernel.(*matMul).splits[0][0].b.scaled != nil)
}

func TestMatMul(t *testing.T) {
	x, sum := f32(20, 40), tensor.NewVar("sum", f32(20, 70))
	decoded := f32(16).Take(0, indices(16, 30, 40)).Mul(f32(30, 1)).T()
	packed := tensor.Quantized{Bits: 4, Codes: input(tensor.I32, 30, 5).MulConst(21212121), Scale: f32(30, 2), Table: f32(16)}
	checkAll(t, map[string][]val{
		"many blocks":       {f32(600, 3).MatMul(f32(3, 200))},
		"batched":           {f32(3, 9, 4, 20).Transpose(1, 2).MatMul(f32(3, 1, 20, 18))},
		"halves":            {input(tensor.F16, 9, 40).MatMul(input(tensor.F16, 35, 40).T())},
		"slices":            {f32(20, 50).Slice(1, 3, 43).MatMul(f32(40, 60).Slice(1, 5, 37))},
		"two matmuls":       {x.MatMul(f32(70, 40).T()).Add(f32(20, 16).MatMul(f32(70, 16).T()))},
		"two, of one row":   {f32(1, 40).MatMul(f32(70, 40).T()).Add(f32(1, 16).MatMul(f32(16, 70)))},
		"computed operands": {x.Dropout(0.5, input(tensor.I32)).MatMul(decoded), f32(1, 40).MatMul(decoded)},
		"packed operand":    {x.MatMul(packed.Dequantize(tensor.F32).T()), f32(1, 30).MatMul(packed.Dequantize(tensor.F32))},
		"repeated operand":  {f32(20, 1).Expand(20, 40).MatMul(f32(1, 33).Expand(40, 33))},
		"epilogue":          {x.MatMul(f32(40, 70)).Add(f32(70)).SiLU().Mul(f32(20, 1))},
		"in place":          {sum.Set(sum.Value().Add(x.MatMul(f32(40, 70))))},
		"rows reduced":      {f32(2, 60, 4).MatMul(f32(2, 4, 70)).Softmax(-1), x.MatMul(f32(40, 9)).Abs().Sum(-1)},
	})
}

func TestConvolutions(t *testing.T) {
	for name, c := range map[string]struct{ in, out, k, stride, groups int }{
		"3×3": {20, 24, 3, 1, 1}, "stem": {3, 18, 7, 2, 1}, "1×1": {17, 20, 1, 2, 1}, "groups": {16, 40, 3, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			x, w := f32(2, 7, 6, c.in), f32(c.out, c.in/c.groups, c.k, c.k)
			y := x.Conv(w, tensor.ConvOptions{Stride: []int{c.stride}, Padding: []int{c.k / 2}, Groups: c.groups})
			check(t, append(autograd.Grad(y.Mul(f32(y.Shape()...)).Sum(), x, w), y)...)
		})
	}
}

func TestSplitK(t *testing.T) {
	long := f32(7, 2100).MatMul(f32(2100, 9))
	p, _ := build(t, long)
	assert.Len(t, Compile(p).launches[0].kernel.(*matMul).splits, 4)
	checkAll(t, map[string][]val{
		"plain":        {long},
		"batched":      {f32(2, 1030, 5).Transpose(1, 2).MatMul(f32(2, 1030, 3)).Add(f32(3))},
		"wide":         {f32(5, 1024).MatMul(f32(200, 1024).T())},
		"two matmuls":  {f32(5, 1500).MatMul(f32(1500, 9)).Add(f32(5, 16).MatMul(f32(16, 9)))},
		"rows reduced": {f32(6, 1100).MatMul(f32(1100, 9)).Abs().Sum(-1)},
	})
}
