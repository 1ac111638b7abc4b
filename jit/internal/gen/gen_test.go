package gen

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/jit/internal/tile/tiletest"
	"github.com/heddle-ml/heddle/ptx"
	"github.com/heddle-ml/heddle/tensor"
)

// These tests check the choices that the generator makes. The conformance suite
// runs its kernels.

func graphFor(t *testing.T, target string, roots ...*tensor.Tensor) (*ir.Graph, ptx.Target) {
	t.Helper()
	nodes := make([]*ir.Node, len(roots))
	for i, root := range roots {
		nodes[i] = (*ir.Node)(root)
	}
	g, _, err := ir.Capture(nodes)
	require.NoError(t, err)
	card, err := ptx.ParseTarget(target)
	require.NoError(t, err)
	return g, card
}

// plannedFor plans with the target's own options.
func plannedFor(t *testing.T, target string, roots ...*tensor.Tensor) (*plan.Plan, ptx.Target) {
	t.Helper()
	g, card := graphFor(t, target, roots...)
	return plan.New(g, Planning(card)), card
}

func launchesOf(t *testing.T, target string, roots ...*tensor.Tensor) (launches []*tile.Launch) {
	t.Helper()
	g, card := graphFor(t, target, roots...)
	for _, k := range plan.New(g, plan.Options{}).Kernels {
		some, err := Generate(k, card)
		require.NoError(t, err, "%v", k)
		launches = append(launches, some...)
	}
	return launches
}

// mlp returns a normalised, gated LoRA layer and its gradients.
func mlp(dtype tensor.DType, tokens int) []*tensor.Tensor {
	const hidden, inner, rank = 4096, 14336, 16
	param := func(shape ...int) *tensor.Tensor { return tensor.Placeholder(dtype, shape...) }
	x, a, b := param(tokens, hidden), param(rank, inner), param(hidden, rank)
	n := x.RMSNorm(1e-5).Mul(param(hidden))
	h := n.MatMul(param(inner, hidden).T()).SiLU().Mul(n.MatMul(param(inner, hidden).T()))
	y := h.MatMul(param(hidden, inner).T()).Add(h.MatMul(a.T()).MulConst(2).MatMul(b.T())).Add(x)
	loss := y.LinearCrossEntropy(param(128256, hidden), tensor.Placeholder(tensor.I32, tokens), tensor.LossOptions{}).Sum()
	return append(autograd.Grad(loss, x, a, b), loss)
}

func TestOnlyLongRunsOfFourBitCodesAreTabulated(t *testing.T) {
	for _, c := range []struct {
		bits, group int
		want        bool
	}{{4, 64, true}, {4, 32, true}, {4, 16, false}, {2, 64, false}, {8, 64, false}} {
		const out, in = 64, 512
		q := tensor.Quantized{
			Bits: c.bits, Codes: tensor.Placeholder(tensor.I32, out, in*c.bits/32),
			Scale: tensor.Placeholder(tensor.F32, out, in/c.group), Table: tensor.Placeholder(tensor.F32, 1<<c.bits),
		}
		l := launchesOf(t, "sm_75", tensor.Placeholder(tensor.F16, 1, in).MatMul(q.Dequantize(tensor.F16).T()))[0]
		assert.Equal(t, c.want, strings.Contains(l.Why, "looked up"), "%+v: %s", c, l.Why)
	}
}

func TestMatMulsTakeTheBestExactUnit(t *testing.T) {
	for _, c := range []struct {
		target string
		dtype  tensor.DType
		atom   string
	}{
		{"sm_50", tensor.F16, "fma"}, {"sm_70", tensor.F16, "m8n8k4"}, {"sm_70", tensor.BF16, "fma"},
		{"sm_75", tensor.F16, "m16n8k8"}, {"sm_75", tensor.BF16, "fma"}, {"sm_86", tensor.BF16, "m16n8k16"},
		{"sm_90", tensor.BF16, "wgmma"}, {"sm_90", tensor.F32, "fma"},
	} {
		matmuls := 0
		for _, l := range launchesOf(t, c.target, mlp(c.dtype, 4096)...) {
			if l.Atom != "" {
				assert.Equal(t, c.atom, l.Atom, "%v on %s", c.dtype, c.target)
				matmuls++
			}
		}
		assert.Positive(t, matmuls)
	}
}

func TestLengthsShareCode(t *testing.T) {
	texts, launches := map[string]bool{}, 0
	for tokens := 3072; tokens <= 4096; tokens += 128 {
		for _, l := range launchesOf(t, "sm_90", mlp(tensor.BF16, tokens)...) {
			texts[l.PTX], launches = true, launches+1
		}
	}
	assert.Less(t, len(texts), launches/4)
}

func TestAccessesAreWide(t *testing.T) {
	x, angle := tensor.Placeholder(tensor.BF16, 512, 8, 128), tensor.Placeholder(tensor.BF16, 512, 1, 64)
	a, b := x.Slice(2, 0, 64), x.Slice(2, 64, 128)
	for name, y := range map[string]*tensor.Tensor{
		"RoPE":       tensor.Concat(2, a.Mul(angle).Sub(b), b.Mul(angle).Add(a)),
		"softmax":    x.Softmax(-1),
		"column sum": x.Sum(0),
	} {
		for _, l := range launchesOf(t, "sm_80", y) {
			assert.NotRegexp(t, `ld\.global(\.nc)?\.(v2|b)`, l.PTX, name)
		}
	}
}

func TestPartsDoTheWorkOfTheWhole(t *testing.T) {
	const m, n, k = 200, 16, 512
	l := launchesOf(t, "sm_61", tensor.Placeholder(tensor.F32, m, k).MatMul(tensor.Placeholder(tensor.F32, k, n)))[0]
	require.Positive(t, l.Counters, "K is split, so parts must meet in the workspace")
	parts := l.Parts(3)
	require.Len(t, parts, 3)
	random := rand.New(rand.NewPCG(1, 2))
	a, b := tiletest.Bytes(ptx.F32, tiletest.Random(random, m*k)), tiletest.Bytes(ptx.F32, tiletest.Random(random, k*n))
	whole, parted := [][]byte{a, b, tiletest.Blank(ptx.F32, m*n)}, [][]byte{a, b, make([]byte, 4*m*n)}
	tiletest.Simulate(t, tiletest.Target(t, "sm_61"), whole, l)
	tiletest.Simulate(t, tiletest.Target(t, "sm_61"), parted, parts...)
	assert.Equal(t, whole[2], parted[2])
}

func TestOnlyLargeMapsKeepPerChannelValues(t *testing.T) {
	for rows, threads := range map[int]int{1 << 18: 252, 64: 256} {
		channel := func() *tensor.Tensor { return tensor.Placeholder(tensor.F32, 48) }
		y := tensor.Placeholder(tensor.F32, rows, 48).Mul(channel()).Add(channel())
		launches := launchesOf(t, "sm_80", y)
		require.Len(t, launches, 1)
		assert.Equal(t, threads, launches[0].Threads, "%d rows", rows)
	}
}

func TestPairsOfAGatheredRowAreLoadedTogether(t *testing.T) {
	rows := tensor.Placeholder(tensor.BF16, 32, 512).Take(0, tensor.Placeholder(tensor.I32, 1024))
	halves := rows.Reshape(1024, 256, 2).Split(2, 1)
	for _, l := range launchesOf(t, "sm_80", tensor.Concat(2, halves[0].Mul(halves[1]), halves[0].Add(halves[1]))) {
		assert.NotRegexp(t, `ld\.global(\.nc)?\.b16`, l.PTX)
	}
}

func TestGateAndRouterWeightGradientsShareAKernel(t *testing.T) {
	const rows, width = 4096, 768
	x, weight := tensor.Placeholder(tensor.BF16, rows, 2*width), tensor.Placeholder(tensor.BF16, rows, 1)
	for name, halves := range map[string][]*tensor.Tensor{"side by side": x.Split(1, width), "interleaved": x.Reshape(rows, width, 2).Split(2, 1)} {
		y := halves[0].Sigmoid().Mul(halves[1]).Reshape(rows, width).Mul(weight)
		loss := y.Mul(tensor.Placeholder(tensor.BF16, rows, width)).Sum()
		launches := launchesOf(t, "sm_80", autograd.Grad(loss, x, weight)...)
		require.Len(t, launches, 1, name)
		assert.Contains(t, launches[0].Why, "store as they reduce", name)
	}
}

// So many blocks of so large a stack need indices of 64 bits. The number of rows chooses among several kinds of kernel.
func TestExpertsOfTwoBillionWeightsCompile(t *testing.T) {
	const experts, size, blocks = 128, 4096, 160
	packed := tensor.Quantized{
		Bits: 4, Codes: tensor.Placeholder(tensor.I32, experts, size, size/8),
		Scale: tensor.Placeholder(tensor.F32, experts, size, size/32), Table: tensor.Placeholder(tensor.F32, 16),
	}
	var names []string
	for target, dtype := range map[string]tensor.DType{"sm_61": tensor.F32, "sm_75": tensor.F16, "sm_90": tensor.BF16} {
		for _, stack := range []*tensor.Tensor{packed.Dequantize(dtype), tensor.Placeholder(dtype, experts, size, size)} {
			picked := stack.Take(0, tensor.Placeholder(tensor.I32, blocks))
			for _, rows := range []int{1, 16, 64, 128} {
				for _, w := range []*tensor.Tensor{picked, picked.T()} {
					for _, l := range launchesOf(t, target, tensor.Placeholder(dtype, blocks, rows, size).MatMul(w)) {
						kind, _, _ := strings.Cut(l.Name, "_")
						names = append(names, kind)
					}
				}
			}
		}
	}
	assert.Subset(t, names, []string{"unpacking", "matmul"})
}

func TestUnpackingKeepsSeveralLoadsInFlight(t *testing.T) {
	q := tensor.Quantized{
		Bits: 4, Codes: tensor.Placeholder(tensor.I32, 4096, 512),
		Scale: tensor.Placeholder(tensor.F32, 4096, 64), Table: tensor.Placeholder(tensor.F32, 16),
	}
	assert.Contains(t, launchesOf(t, "sm_80", q.Dequantize(tensor.BF16))[0].Why, "4×8")
}

func TestProjectionsOfOneRowShareALaunch(t *testing.T) {
	x := tensor.Placeholder(tensor.BF16, 1, 1024)
	project := func(n int) *tensor.Tensor { return x.MatMul(tensor.Placeholder(tensor.BF16, n, 1024).T()) }
	p, _ := plannedFor(t, "sm_86", project(2048), project(512), project(512), project(24))
	require.Len(t, p.Kernels, 2, "a block's columns must not reach into the next matrix")
	assert.Equal(t, []int{512, 512}, p.Kernels[0].OtherCols)
}

func TestOnlyConstantWeightsAreLoadedAhead(t *testing.T) {
	x, w := tensor.Placeholder(tensor.F32, 1, 256), tensor.NewVar("w", tensor.Zeros(tensor.F32, 256, 256))
	square := w.Value().MatMul(w.Value())
	for name, c := range map[string]struct {
		roots []*tensor.Tensor
		ahead bool
	}{
		"constant": {[]*tensor.Tensor{x.MatMul(w.Value().T())}, true},
		"updated":  {[]*tensor.Tensor{x.MatMul(w.Set(w.Value().Exp()).T())}, false},
		"computed": {[]*tensor.Tensor{square, x.MatMul(square.T())}, false},
	} {
		p, card := plannedFor(t, "sm_90", c.roots...)
		last, constant := p.Kernels[len(p.Kernels)-1], p.Constants()
		launches, err := Generate(last, card)
		require.NoError(t, err)
		require.Contains(t, launches[0].Why, "while the launch before runs", name)
		ahead := launches[0].LoadingAhead(func(slot int) bool { return constant[last.Buffers[slot]] })
		assert.Equal(t, c.ahead, ahead != launches[0], name)
	}
}

func TestOnlyAMaskOfPackedBitsJoinsASumOfMatMuls(t *testing.T) {
	param := func(shape ...int) *tensor.Tensor { return tensor.Placeholder(tensor.BF16, shape...) }
	bits := tensor.Placeholder(tensor.I32, 1024, 32).Unpack(1).Cast(tensor.Bool)
	drawn := tensor.Uniform(tensor.Placeholder(tensor.I32, 1024), 1024).Less(tensor.Full(tensor.F32, 0.9))
	for _, c := range []struct {
		target  string
		mask    *tensor.Tensor
		kernels int
	}{{"sm_90", bits, 1}, {"sm_90", drawn, 2}, {"sm_86", bits, 2}} {
		masked := tensor.Where(c.mask, param(1024, 16).MatMul(param(16, 1024)), tensor.Zeros(tensor.BF16)).MulConst(2)
		p, _ := plannedFor(t, c.target, param(1024, 512).MatMul(param(512, 1024)).Add(masked))
		matmuls := slices.DeleteFunc(p.Kernels, func(k *plan.Kernel) bool { return k.Kind != plan.MatMul })
		assert.Len(t, matmuls, c.kernels, c.target)
	}
}
