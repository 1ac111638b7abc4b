package cpu

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// int8s returns bytes of every value.
func int8s(shape ...int) val {
	data := make([]int8, ir.Size(shape))
	for i := range data {
		data[i] = int8(ir.Philox(uint32(len(data)), uint32(shape[0]), uint32(i)))
	}
	return tensor.FromSlice(data, shape...)
}

func TestInt8Layouts(t *testing.T) {
	for _, size := range [][3]int{{1, 1, 1}, {3, 21, 112}, {16, 80, 48}, {53, 9, 33}, {5, 16, 816}, {6, 5, 2064}} {
		m, n, k := size[0], size[1], size[2]
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			for _, a := range []val{int8s(m, k), int8s(k, m).T()} {
				check(t, a.MatMul(int8s(k, n)), a.MatMul(int8s(n, k).T()))
			}
		})
	}
}

func TestScaledInt8(t *testing.T) {
	scaled := func(sums val) val {
		return sums.Cast(tensor.F32).Mul(f32(sums.Dim(-2), 1).MulConst(1e-4)).Mul(f32(sums.Dim(-1)))
	}
	lora := func(m, n int) val { return f32(m, 5).MatMul(f32(n, 5).T()) }
	layer := func(m, n, k int) val { return scaled(int8s(m, k).MatMul(int8s(n, k).T())).Add(lora(m, n)) }
	p, _ := build(t, layer(50, 40, 32))
	assert.Len(t, p.Kernels, 1)
	checkAll(t, map[string][]val{
		"with LoRA":    {layer(50, 40, 32), layer(5, 9, 2064), layer(2, 70, 64)},
		"two sums":     {scaled(int8s(7, 32).MatMul(int8s(32, 48)).Add(int8s(7, 16).MatMul(int8s(16, 48)))).Add(lora(7, 48))},
		"split":        {scaled(int8s(6, 2064).MatMul(int8s(9, 2064).T()))},
		"batched":      {scaled(int8s(3, 5, 32).MatMul(int8s(2, 20, 32).Take(0, indices(2, 3)).T()))},
		"rows reduced": {layer(13, 40, 32).Abs().Max(-1)},
	})
}

func TestHadamard(t *testing.T) {
	rotated := f32(5, 96).RMSNorm(1e-5).Hadamard()
	long := f32(2, 2080).Hadamard()
	checkAll(t, map[string][]val{
		"scaled rows":    {int8s(30, 96).Cast(tensor.F32).Hadamard().Mul(f32(30, 1))},
		"short axes":     {f32(40, 3, 16).Mul(f32(40, 3, 1)).Reshape(-1).Hadamard(), f32(80, 1).Expand(80, 2).Reshape(-1).Hadamard()},
		"uneven tiles":   {f32(2080).Hadamard()},
		"transposed":     {f32(160, 24).T().Hadamard()},
		"constant rows":  {f32(3, 1).Expand(3, 64).Hadamard()},
		"between passes": {rotated.Div(rotated.Abs().Max(-1).Unsqueeze(-1)), long.Div(long.Abs().Max(-1).Unsqueeze(-1))},
	})
}
