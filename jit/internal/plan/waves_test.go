package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
)

// checkWaves requires that no kernel writes memory that another of its wave touches.
func checkWaves(t testing.TB, p *Plan) {
	t.Helper()
	base := p.Params + p.Outputs
	collide := func(i, j int) bool {
		a, b := p.Buffers[i], p.Buffers[j]
		return i == j || min(i, j) >= base && a.OnHost == b.OnHost && a.Offset < b.Offset+b.Bytes() && b.Offset < a.Offset+a.Bytes()
	}
	for _, wave := range splitWaves(p.Kernels) {
		for _, k := range wave {
			for _, other := range wave {
				if k == other || k.Kind == Join || other.Kind == Join { // a join ends before its wave starts
					continue
				}
				for i, a := range k.Buffers {
					for _, b := range other.Buffers {
						require.False(t, k.Written(i) && collide(a, b), "%v\nwrites what is used beside it by\n%v", k, other)
					}
				}
			}
		}
	}
}

// columns lists the width of each kernel's result, wave by wave.
func columns(p *Plan) (all [][]int) {
	for _, wave := range splitWaves(p.Kernels) {
		var cols []int
		for _, k := range wave {
			cols = append(cols, k.Cols)
		}
		all = append(all, cols)
	}
	return all
}

func lora(x, w, a, b val) val {
	lowRank := x.MatMul(a)
	return x.MatMul(w).Add(lowRank.MatMul(b))
}

func TestLayersOfOneInputShareWaves(t *testing.T) {
	x := bf16(2048, 1024)
	var results []val
	for _, width := range []int{1024, 256, 128} {
		results = append(results, lora(x, bf16(1024, width), bf16(1024, 16), bf16(16, width)))
	}
	assert.Equal(t, [][]int{{16, 16, 16}, {1024, 256, 128}}, columns(planOf(t, results...)))
}

func TestWeightGradientsFollowTheInputGradient(t *testing.T) {
	x, a, b := bf16(2048, 1024), bf16(1024, 16), bf16(16, 512)
	y := lora(x, bf16(1024, 512), a, b)
	waves := columns(planOf(t, autograd.Grad(y.Mul(bf16(2048, 512)).Sum(), x, a, b)...))
	assert.Equal(t, []int{1024, 512, 16}, waves[len(waves)-1])
}

func TestWavesDoNotRaiseThePeak(t *testing.T) {
	x := bf16(1024, 256)
	var results []val
	for range 4 {
		results = append(results, x.MatMul(bf16(256, 4096)).MatMul(bf16(4096, 256)))
	}
	assert.Equal(t, 1024*4096*2, planOf(t, results...).Arena)
}

func TestAMatMulMayStartBeforeWhatItsEpilogueReads(t *testing.T) {
	x := bf16(1, 512).RMSNorm(1e-5)
	y := x.MatMul(bf16(1024, 512).T())
	for range 2 {
		y = y.SiLU().Mul(x.MatMul(bf16(1024, 512).T()))
	}
	var late []bool
	for _, k := range planOf(t, y.MatMul(bf16(512, 1024).T())).Kernels {
		if k.Kind == MatMul {
			late = append(late, k.Late)
		}
	}
	assert.Equal(t, []bool{false, true, false, false}, late, "never two in a row, nor one whose operand is still being written")
}

func TestAMatMulWaitsForItsGuard(t *testing.T) {
	needed := f32(4, 1, 4096).Sum(2).Reshape(4, 1, 1).Cast(tensor.Bool)
	y := tensor.Where(needed, bf16(4, 64, 512).MatMul(bf16(4, 512, 256)), tensor.Zeros(tensor.BF16))
	kernels := planOf(t, y).Kernels
	require.Len(t, kernels, 2)
	require.NotNil(t, kernels[1].Guard())
	assert.False(t, kernels[1].Late, "the main loop reads what the sum writes")
}
