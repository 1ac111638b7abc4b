package plan

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// No graph may cost asymptotically more time, memory or code than its textbook algorithm.

// loadedElements counts the elements that the maps of a plan load.
func loadedElements(p *Plan) (n int) {
	for _, k := range p.Kernels {
		for _, e := range k.Exprs {
			if k.Kind == Map && e.Op == OpLoad && e.Uses.Has(Col) {
				n += k.Copies * k.Rows * k.Cols
			}
		}
	}
	return n
}

func TestStencilStepsAreNotInlinedIntoEachOther(t *testing.T) {
	const n = 64
	u := f32(n, n)
	for range 10 {
		padded := u.Pad(0, 1, 1).Pad(1, 1, 1)
		at := func(i, j int) val { return padded.Slice(0, i, i+n).Slice(1, j, j+n) }
		u = at(0, 1).Add(at(2, 1)).Add(at(1, 0)).Add(at(1, 2)).Add(u).MulConst(0.2)
	}
	for _, k := range planOf(t, u).Kernels {
		assert.Less(t, len(k.Exprs), 100)
	}
}

func TestRepeatedShufflesKeepSmallIndices(t *testing.T) {
	y := f32(60, 1001)
	for range 200 {
		y = y.T().Reshape(60, 1001)
	}
	for _, k := range planOf(t, y).Kernels {
		for _, e := range k.Exprs {
			assert.LessOrEqual(t, e.Index.treeSize(), 4*maxDigits)
		}
	}
}

func gru(steps int) []val {
	const batch, width = 8, 32
	x, wi, wh := f32(steps, batch, width), f32(width, 3*width), f32(width, 3*width)
	pre, h := x.MatMul(wi), f32(batch, width)
	var states []val
	for i := range steps {
		a, b := pre.Slice(0, i, i+1).Squeeze(0), h.MatMul(wh)
		gate := func(z val, n int) val { return z.Slice(1, n*width, (n+1)*width) }
		reset, update := gate(a, 0).Add(gate(b, 0)).Sigmoid(), gate(a, 1).Add(gate(b, 1)).Sigmoid()
		fresh := gate(a, 2).Add(reset.Mul(gate(b, 2))).Tanh()
		h = fresh.Add(update.Mul(h.Sub(fresh)))
		states = append(states, h)
	}
	all := tensor.Concat(0, states...)
	return pullBack(all.Mul(all), x, wi, wh) // whose gradient each step slices
}

func TestUnrolledStepsShareKernelsAndTakeLinearWork(t *testing.T) {
	distinct := func(p *Plan) int {
		var keys []string
		for _, k := range p.Kernels {
			keys = append(keys, k.Key)
		}
		slices.Sort(keys)
		return len(slices.Compact(keys))
	}
	short, long := planOf(t, gru(64)...), planOf(t, gru(256)...)
	assert.Less(t, distinct(long), 50)
	assert.Less(t, loadedElements(long), 8*loadedElements(short), "quadratic work would be 16 times as much")
}

func TestCrossEntropysGradientStoresNoOneHot(t *testing.T) {
	const rows, classes = 512, 1000
	logits := bf16(rows, classes)
	p := planOf(t, pullBack(logits.CrossEntropy(tensor.Placeholder(tensor.I32, rows)), logits)...)
	assert.Less(t, p.Arena, rows*classes/8)
}

func TestASparseUpdateTouchesOnlyItsRows(t *testing.T) {
	const rows, width, touched = 100000, 64, 32
	table := tensor.NewVar("table", tensor.Zeros(tensor.BF16, rows, width))
	p := planOf(t, table.Set(table.Value().ScatterAdd(0, tensor.Placeholder(tensor.I32, touched, 1), bf16(touched, width))))
	assert.Less(t, p.Arena, rows)
	assert.Less(t, loadedElements(p), rows)
}

func TestUpdatingRowsFromRowsCopiesNoOthers(t *testing.T) {
	const rows, width, touched = 100000, 64, 32
	table := tensor.NewVar("table", tensor.Zeros(tensor.BF16, rows, width))
	to := tensor.Placeholder(tensor.I32, touched, 1)
	old := table.Value().Gather(0, tensor.Placeholder(tensor.I32, touched, 1))
	update := table.Set(table.Value().Scatter(0, to, old.MulConst(2)))
	p := planOf(t, update, old.Add(bf16(touched, width)))
	assert.Less(t, p.Arena, rows)
	assert.Less(t, loadedElements(p), rows)
}

func TestConvolutionStoresNoPatches(t *testing.T) {
	const side, channels = 32, 64
	x := bf16(4, side, side, channels).Pad(1, 1, 1).Pad(2, 1, 1)
	var taps []val
	for tap := range 9 {
		taps = append(taps, x.Slice(1, tap/3, tap/3+side).Slice(2, tap%3, tap%3+side))
	}
	p := planOf(t, tensor.Concat(3, taps...).MatMul(bf16(9*channels, 512)))
	assert.Equal(t, x.Size()*2, p.Arena)
}

func TestGradientOfFewLongWindowsTakesLinearWork(t *testing.T) {
	const length = 4096
	x := f32(length)
	for _, dilation := range []int{1, 2} {
		p := planOf(t, pullBack(x.Unfold(0, length/dilation-1, 1, dilation), x)...)
		assert.Less(t, loadedElements(p), 16*length, "dilation %d", dilation)
	}
}

func TestSearchForCyclesIsBounded(t *testing.T) {
	chain := make([]*group, 5000)
	for i := range chain {
		chain[i] = &group{}
		if i > 0 {
			chain[i-1].users = []*node{{group: chain[i]}}
		}
	}
	var f fuser
	assert.True(t, f.createsCycle(chain[0], chain[len(chain)-1]))
	assert.Zero(t, chain[len(chain)/2].seen, "the search gave up earlier")
	assert.False(t, f.createsCycle(chain[len(chain)-100], chain[0]))

	wide := &group{}
	for range 5000 {
		wide.users = append(wide.users, &node{group: &group{}})
	}
	assert.False(t, f.createsCycle(wide, chain[0]), "many users, as a clipped gradient norm has, are no long chain")
}

func BenchmarkPlanGRU(b *testing.B) {
	for _, steps := range []int{80, 800} {
		b.Run(strconv.Itoa(steps), func(b *testing.B) { benchmarkPlan(b, gru(steps)) })
	}
}

func BenchmarkPlanBlocks(b *testing.B) {
	for _, blocks := range []int{32, 320} {
		b.Run(strconv.Itoa(blocks), func(b *testing.B) { benchmarkPlan(b, trainingStep(blocks, keep)) })
	}
}

func benchmarkPlan(b *testing.B, roots []val) {
	var nodes []*ir.Node
	for _, root := range roots {
		nodes = append(nodes, (*ir.Node)(root))
	}
	g, _, err := ir.Capture(nodes)
	require.NoError(b, err)
	for b.Loop() {
		New(g, Options{Waves: true})
	}
}

func TestExpertsAreNotCopiedForEachBlock(t *testing.T) {
	const blocks, rows, experts, width = 24, 128, 8, 512
	x, w := bf16(blocks, rows, width), bf16(experts, width, width)
	p := planOf(t, pullBack(x.MatMul(w.Take(0, tensor.Placeholder(tensor.I32, blocks)).T()), x)...)
	assert.Less(t, p.Arena, width*width)
	for _, k := range p.Kernels {
		for _, m := range k.MatMuls {
			assert.NotNil(t, m.B.Matrix)
		}
	}
}
