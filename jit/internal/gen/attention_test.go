package gen

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/jit/internal/tile/tiletest"
	"github.com/heddle-ml/heddle/ptx"
)

// An attnMask gives the keys that query i of a shape sees.
type attnMask func(s attnShape, i int, rng *rand.Rand) (lo, hi int)

var attnMasks = map[string]attnMask{
	"causal": func(s attnShape, i int, _ *rand.Rand) (int, int) { return 0, s.keys - s.queries + i + 1 },
	"packed": func(_ attnShape, i int, _ *rand.Rand) (int, int) { return i / 65 * 65, i + 1 },
	"window": func(s attnShape, i int, _ *rand.Rand) (int, int) { i += s.keys - s.queries; return i - 20, i + 1 },
	"all":    func(attnShape, int, *rand.Rand) (int, int) { return math.MinInt32, math.MaxInt32 },
	"none":   func(attnShape, int, *rand.Rand) (int, int) { return 5, 5 },
	"random": func(s attnShape, _ int, rng *rand.Rand) (int, int) {
		return rng.IntN(s.keys+9) - 5, rng.IntN(s.keys+9) - 5
	},
}

// attnReference fills in the results of both passes with float64 loops. in and
// the results are indexed by slot; out, which shares a slot, is returned apart.
func attnReference(s attnShape, in [][]float64) (out []float64) {
	out = make([]float64, len(in[plan.SlotDOut]))
	in[plan.SlotLSE], in[plan.SlotDelta] = make([]float64, len(out)/s.valueDim), make([]float64, len(out)/s.valueDim)
	in[plan.SlotDQ], in[plan.SlotDK], in[plan.SlotDV] = make([]float64, len(in[plan.SlotQ])), make([]float64, len(in[plan.SlotK])), make([]float64, len(in[plan.SlotV]))
	row := func(x []float64, r int) []float64 { return x[r*s.dim:][:s.dim] }
	value := func(x []float64, r int) []float64 { return x[r*s.valueDim:][:s.valueDim] }
	dot := func(x, y []float64) (sum float64) {
		for d := range x {
			sum += x[d] * y[d]
		}
		return sum
	}
	axpy := func(y []float64, a float64, x []float64) {
		for d := range x {
			y[d] += a * x[d]
		}
	}
	for r := range in[plan.SlotLSE] {
		query, head := r/s.heads, r%s.heads
		key := func(j int) int { return (query/s.queries*s.keys+j)*s.kvHeads + head/s.group() }
		lo, hi := max(0, int(in[plan.SlotLo][query])), min(s.keys, int(in[plan.SlotHi][query]))
		logit, slope, rowSum := make([]float64, s.keys), make([]float64, s.keys), 0.0
		for j := lo; j < hi; j++ {
			logit[j], slope[j] = float64(s.scale)*dot(row(in[plan.SlotQ], r), row(in[plan.SlotK], key(j))), float64(s.scale)
			if c := float64(s.softCap); c > 0 {
				th := math.Tanh(logit[j] / c)
				logit[j], slope[j] = c*th, slope[j]*(1-th*th)
			}
			rowSum += math.Exp(logit[j])
		}
		for j := lo; j < hi; j++ {
			axpy(value(out, r), math.Exp(logit[j])/rowSum, value(in[plan.SlotV], key(j)))
		}
		in[plan.SlotLSE][r], in[plan.SlotDelta][r] = math.Log(rowSum), dot(value(out, r), value(in[plan.SlotDOut], r))
		for j := lo; j < hi; j++ {
			p := math.Exp(logit[j]) / rowSum
			ds := p * (dot(value(in[plan.SlotDOut], r), value(in[plan.SlotV], key(j))) - in[plan.SlotDelta][r]) * slope[j]
			axpy(value(in[plan.SlotDV], key(j)), p, value(in[plan.SlotDOut], r))
			axpy(row(in[plan.SlotDQ], r), ds, row(in[plan.SlotK], key(j)))
			axpy(row(in[plan.SlotDK], key(j)), ds, row(in[plan.SlotQ], r))
		}
	}
	return out
}

// attnNear requires each value within tol of the largest, and exact infinities.
func attnNear(t *testing.T, name string, got, want []float64, tol float64) {
	t.Helper()
	largest := 0.0
	for _, w := range want {
		if !math.IsInf(w, 0) {
			largest = max(largest, math.Abs(w))
		}
	}
	for i, w := range want {
		if got[i] != w && !(math.Abs(got[i]-w) <= tol*largest) {
			t.Fatalf("%s[%d] = %v, want %v within %.2g", name, i, got[i], w, tol*largest)
		}
	}
}

// attnCheck runs both passes by run and compares them with the reference.
func attnCheck(t *testing.T, s attnShape, target ptx.Target, mask attnMask, run func([][]byte, []*tile.Launch)) {
	t.Helper()
	rng := rand.New(rand.NewPCG(3, 4))
	in := make([][]float64, plan.SlotDV+1)
	s.valueDim = cmp.Or(s.valueDim, s.dim)
	queries, keys := s.batch*s.queries*s.heads, s.batch*s.keys*s.kvHeads
	in[plan.SlotQ], in[plan.SlotDOut] = tiletest.Random(rng, queries*s.dim), tiletest.Random(rng, queries*s.valueDim)
	in[plan.SlotK], in[plan.SlotV] = tiletest.Random(rng, keys*s.dim), tiletest.Random(rng, keys*s.valueDim)
	for i := range s.batch * s.queries {
		lo, hi := mask(s, i%s.queries, rng)
		in[plan.SlotLo], in[plan.SlotHi] = append(in[plan.SlotLo], float64(lo)), append(in[plan.SlotHi], float64(hi))
	}
	out := attnReference(s, in)
	var buffers [][]byte
	for slot, elem := range []ptx.Type{s.elem, s.elem, s.elem, ptx.S32, ptx.S32, s.elem, ptx.F32, ptx.F32} {
		buffers = append(buffers, tiletest.Bytes(elem, in[slot]))
	}
	// Weights and results are each rounded once to the element type; sums and
	// exponentials in fp32 add a few parts in a million.
	const fp32 = 4e-6
	tol := 2*tiletest.Epsilon(s.elem) + fp32

	launches, err := attnForward(s, target)
	require.NoError(t, err)
	forward := slices.Concat(buffers[:plan.SlotOut], [][]byte{tiletest.Blank(s.elem, queries*s.valueDim), tiletest.Blank(ptx.F32, queries)})
	run(forward, launches)
	attnNear(t, "out", tiletest.Floats(s.elem, forward[plan.SlotOut]), out, tol)
	lseTol := fp32
	if s.softCap > 0 && s.elem == ptx.BF16 {
		lseTol += 0x1p-11 // tanh.approx
	}
	attnNear(t, "lse", tiletest.Floats(ptx.F32, forward[plan.SlotLSE]), in[plan.SlotLSE], lseTol)

	launches, err = attnBackward(s, target)
	require.NoError(t, err)
	buffers = append(buffers, tiletest.Blank(s.elem, queries*s.dim), tiletest.Blank(s.elem, keys*s.dim), tiletest.Blank(s.elem, keys*s.valueDim))
	run(buffers, launches)
	for slot, name := range map[int]string{plan.SlotDQ: "dq", plan.SlotDK: "dk", plan.SlotDV: "dv"} {
		attnNear(t, name, tiletest.Floats(s.elem, buffers[slot]), in[slot], tol)
	}
}

// One target and type for each atom and pipeline.
var attnPaths = []struct {
	target string
	elem   ptx.Type
}{{"sm_61", ptx.BF16}, {"sm_70", ptx.F16}, {"sm_75", ptx.F16}, {"sm_86", ptx.BF16}, {"sm_90", ptx.BF16}, {"sm_90", ptx.F32}}

var attnCases = []struct {
	mask string
	slow bool
	attnShape
}{
	{"causal", false, attnShape{batch: 1, queries: 270, keys: 290, heads: 2, kvHeads: 1, dim: 24, scale: 0.2}},
	{"random", false, attnShape{batch: 2, queries: 20, keys: 70, heads: 2, kvHeads: 2, dim: 128, scale: 0.1, softCap: 2}},
	{"window", false, attnShape{batch: 1, queries: 9, keys: 140, heads: 1, kvHeads: 1, dim: 256, scale: 0.06}},
	{"none", false, attnShape{batch: 1, queries: 3, keys: 7, heads: 1, kvHeads: 1, dim: 64, scale: 1}},
	{"all", false, attnShape{batch: 2, queries: 5, keys: 3, heads: 3, kvHeads: 1, dim: 5, scale: -0.5}},
	{"causal", false, attnShape{batch: 2, queries: 1, keys: 300, heads: 6, kvHeads: 2, dim: 64, scale: 0.125}},
	{"random", true, attnShape{batch: 5, queries: 1, keys: 600, heads: 20, kvHeads: 1, dim: 37, scale: 0.2, softCap: 3}},
	{"window", true, attnShape{batch: 2, queries: 3, keys: 520, heads: 2, kvHeads: 1, dim: 256, scale: 0.06}},
	{"none", true, attnShape{batch: 1, queries: 1, keys: 90, heads: 2, kvHeads: 2, dim: 128, scale: 1}},
	{"packed", true, attnShape{batch: 2, queries: 400, keys: 400, heads: 4, kvHeads: 2, dim: 64, scale: 0.125}},
	{"causal", true, attnShape{batch: 1, queries: 400, keys: 400, heads: 2, kvHeads: 1, dim: 128, scale: 0.09}},
	{"random", true, attnShape{batch: 1, queries: 150, keys: 200, heads: 2, kvHeads: 1, dim: 80, scale: 0.1}},
	{"window", true, attnShape{batch: 1, queries: 150, keys: 200, heads: 2, kvHeads: 1, dim: 201, scale: 0.1, softCap: 30}},
	{"causal", true, attnShape{batch: 1, queries: 150, keys: 100, heads: 2, kvHeads: 1, dim: 192, scale: 0.1}},
	{"causal", true, attnShape{batch: 1, queries: 40, keys: 40, heads: 1, kvHeads: 1, dim: 1, scale: 0}},
	{"causal", true, attnShape{batch: 1, queries: 140, keys: 150, heads: 2, kvHeads: 1, dim: 512, scale: 0.04}},
	{"random", true, attnShape{batch: 2, queries: 20, keys: 70, heads: 2, kvHeads: 2, dim: 328, valueDim: 600, scale: 0.05, softCap: 5}},
	{"packed", true, attnShape{batch: 1, queries: 270, keys: 270, heads: 2, kvHeads: 1, dim: 256, scale: 0.06}},
	{"causal", true, attnShape{batch: 1, queries: 150, keys: 150, heads: 2, kvHeads: 2, dim: 192, valueDim: 128, scale: 0.07}},
	{"random", true, attnShape{batch: 3, queries: 1, keys: 100, heads: 4, kvHeads: 1, dim: 576, valueDim: 512, scale: 0.04}},
	{"causal", true, attnShape{batch: 2, queries: 1, keys: 50, heads: 2, kvHeads: 1, dim: 255, scale: 0.06}},
	{"random", false, attnShape{batch: 37, queries: 1, keys: 70, heads: 2, kvHeads: 1, dim: 16, valueDim: 8, scale: 0.3}},
}

func attnSkipSlow(t *testing.T, slow bool) {
	t.Helper()
	if slow && os.Getenv("HEDDLE_SLOW") != "1" {
		t.Skip("slow: set HEDDLE_SLOW=1")
	}
}

func TestAttention(t *testing.T) {
	for _, path := range attnPaths {
		for _, c := range attnCases {
			t.Run(fmt.Sprintf("%s %s %s %dx%d dim %d", path.target, path.elem, c.mask, c.queries, c.keys, c.dim), func(t *testing.T) {
				attnSkipSlow(t, c.slow)
				t.Parallel()
				target := tiletest.Target(t, path.target)
				target.SMs = 2 // so that blocks take several items, in several sections
				c.elem = path.elem
				attnCheck(t, c.attnShape, target, attnMasks[c.mask], func(buffers [][]byte, launches []*tile.Launch) {
					tiletest.Simulate(t, target, buffers, launches...)
				})
			})
		}
	}
}

// One sequence's keys go to more workers than the merging kernel takes at once.
func TestAttentionMergesManySplits(t *testing.T) {
	target := tiletest.Target(t, "sm_86")
	s := attnShape{batch: 1, queries: 1, keys: 1300, heads: 2, kvHeads: 1, dim: 16, elem: ptx.BF16, scale: 0.5}
	attnCheck(t, s, target, attnMasks["causal"], func(buffers [][]byte, launches []*tile.Launch) {
		tiletest.Simulate(t, target, buffers, launches...)
	})
}

// The first tile of keys has work for three items, and the second for fewer. Heads of 160 take
// separate kernels for dk and dv, each with its own partial sums.
func TestAttentionSplitsTheQueriesOfFewKeys(t *testing.T) {
	for _, dim := range []int{16, 160} {
		t.Run(fmt.Sprintf("dim %d", dim), func(t *testing.T) {
			attnSkipSlow(t, dim > 16)
			target := tiletest.Target(t, "sm_90")
			s := attnShape{batch: 1, queries: 200, keys: 200, heads: 8, kvHeads: 1, dim: dim, elem: ptx.BF16, scale: 0.2}
			require.Equal(t, 3, s.keySplits(target, 2, 2))
			attnCheck(t, s, target, attnMasks["causal"], func(buffers [][]byte, launches []*tile.Launch) {
				tiletest.Simulate(t, target, buffers, launches...)
			})
		})
	}
}

// A card with the TMA and no wgmma, as Blackwell is, has a producer feed mma.sync.
func TestAttentionWithAProducerAndSynchronousAtoms(t *testing.T) {
	target := tiletest.Target(t, "sm_90")
	target.Unit, target.SMs = ptx.M16N8K16, 2
	s := attnShape{batch: 1, queries: 150, keys: 170, heads: 2, kvHeads: 1, dim: 64, elem: ptx.BF16, scale: 0.2}
	attnCheck(t, s, target, attnMasks["causal"], func(buffers [][]byte, launches []*tile.Launch) {
		require.Contains(t, launches[len(launches)-1].PTX, "cp.async.bulk.tensor")
		require.NotContains(t, launches[len(launches)-1].PTX, "wgmma")
		tiletest.Simulate(t, target, buffers, launches...)
	})
}

func attnBoth(t *testing.T, s attnShape, target ptx.Target) []*tile.Launch {
	t.Helper()
	s.valueDim = cmp.Or(s.valueDim, s.dim)
	forward, err := attnForward(s, target)
	require.NoError(t, err)
	if s.pageSize > 0 || s.queries == 1 { // which only generation has
		return forward
	}
	backward, err := attnBackward(s, target)
	require.NoError(t, err)
	return append(forward, backward...)
}

func TestAttentionAssembles(t *testing.T) {
	training := attnShape{batch: 2, queries: 2048, keys: 2048, heads: 32, kvHeads: 8, scale: 0.1}
	capped, prefill := training, training
	capped.softCap = 50
	prefill.pages, prefill.pageSize = 1000, 64
	decoding := prefill
	decoding.queries = 1
	for _, path := range attnPaths {
		for _, dims := range [][2]int{{37, 37}, {64, 64}, {96, 96}, {128, 128}, {192, 128}, {256, 256}, {512, 512}} {
			for name, s := range map[string]attnShape{"training": training, "capped": capped, "prefill": prefill, "decoding": decoding} {
				if name == "capped" && (dims[0] == 192 || dims[0] == 512) || s.pageSize > 0 && dims[0]%128 != 0 { // to save time
					continue
				}
				t.Run(fmt.Sprintf("%s %s dims %v %s", path.target, path.elem, dims, name), func(t *testing.T) {
					attnSkipSlow(t, dims[0] != 128 || name != "training" || path.target != "sm_90" || path.elem != ptx.BF16)
					t.Parallel()
					target := tiletest.Target(t, path.target)
					s.dim, s.valueDim, s.elem = dims[0], dims[1], path.elem
					for _, l := range attnBoth(t, s, target) {
						t.Run(l.Name, func(t *testing.T) { tiletest.Assemble(t, target, l) })
					}
				})
			}
		}
	}
}

func TestAttentionHasATilingForEveryHeadSize(t *testing.T) {
	attnSkipSlow(t, true)
	for _, path := range attnPaths {
		for _, dims := range [][2]int{{8, 1024}, {1024, 8}, {1023, 1021}, {1024, 1024}, {640, 256}, {256, 8}, {32, 224}, {384, 384}} {
			s := attnShape{batch: 2, keys: 640, heads: 4, kvHeads: 2, dim: dims[0], valueDim: dims[1], elem: path.elem, scale: 0.1, softCap: 9}
			for _, use := range []struct{ queries, pages, pageSize int }{{300, 0, 0}, {300, 9, attnPageMultiple}, {1, 9, attnPageMultiple}} {
				s.queries, s.pages, s.pageSize = use.queries, use.pages, use.pageSize
				target := tiletest.Target(t, path.target)
				for _, l := range attnBoth(t, s, target) {
					require.LessOrEqual(t, l.Shared, target.SharedPerBlock, "%s %+v", path.target, s)
				}
			}
		}
	}
}

func TestAttentionLengthsShareKernels(t *testing.T) {
	for _, name := range []string{"sm_75", "sm_90"} {
		target := tiletest.Target(t, name)
		s := attnShape{batch: 2, queries: 2048, keys: 2048, heads: 4, kvHeads: 2, dim: 64, elem: ptx.F16, scale: 0.1}
		want := attnBoth(t, s, target)
		s.batch, s.queries, s.keys = 1, 17, 333
		for i, l := range attnBoth(t, s, target) {
			require.Equal(t, want[i].PTX, l.PTX)
		}
	}
}
