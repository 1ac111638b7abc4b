package cpu

import (
	"bytes"
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/tensor"
)

type val = *tensor.Tensor

// input is a placeholder that build fills with normal floats, or integers below 100.
func input(dtype tensor.DType, shape ...int) val { return tensor.Placeholder(dtype, shape...) }
func f32(shape ...int) val                       { return input(tensor.F32, shape...) }

// indices returns integers that are below limit.
func indices(limit int32, shape ...int) val {
	r, data := rand.New(rand.NewPCG(1, uint64(limit))), make([]int32, ir.Size(shape))
	for i := range data {
		data[i] = r.Int32N(limit)
	}
	return tensor.FromSlice(data, shape...)
}

// build plans roots, and makes buffers of which all but the parameters are NaN.
func build(t testing.TB, roots ...val) (*plan.Plan, [][]byte) {
	nodes := make([]*ir.Node, len(roots))
	for i, root := range roots {
		nodes[i] = (*ir.Node)(root)
	}
	g, bound, err := ir.Capture(nodes)
	require.NoError(t, err)
	p, r := plan.New(g, Planning), rand.New(rand.NewPCG(1, 2))
	buffers := make([][]byte, len(p.Buffers))
	for n, b := range p.Buffers {
		buffers[n] = Alloc(b.Bytes())
		switch {
		case n >= p.Params:
			copy(buffers[n], bytes.Repeat([]byte{0xff}, b.Bytes()))
		case bound.Params[n].Def().Data != nil:
			_, err := bound.Params[n].Def().Data.ReadAt(buffers[n], 0)
			require.NoError(t, err)
		default:
			for i := range b.Size {
				v := r.NormFloat64()
				if b.DType.Class() != ir.F32 {
					v = float64(r.IntN(100))
				}
				b.DType.Encode(buffers[n][i*b.DType.Bytes():], v)
			}
		}
	}
	return p, buffers
}

func clone(buffers [][]byte) [][]byte {
	out := make([][]byte, len(buffers))
	for n, b := range buffers {
		out[n] = Alloc(len(b))
		copy(out[n], b)
	}
	return out
}

// check holds each kernel of roots to the reference on every path, from the same
// inputs, and wants the same bits from any number of threads.
func check(t *testing.T, roots ...val) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	whole, before := build(t, roots...)
	require.NotEmpty(t, whole.Kernels)
	for _, k := range whole.Kernels {
		p, want := &plan.Plan{Kernels: []*plan.Kernel{k}}, clone(before)
		runReference(p, want)
		for _, path := range simd.Paths() {
			alone, together := clone(before), clone(before)
			for threads, buffers := range map[int][][]byte{1: alone, 5: together} {
				runtime.GOMAXPROCS(threads)
				require.NoError(t, compile(p, path, threads).Run(t.Context(), buffers))
			}
			for _, n := range k.Buffers {
				if i, got, want := mismatch(whole.Buffers[n].DType, alone[n], want[n]); i >= 0 {
					t.Fatalf("%s: element %d of buffer %d is %g, want %g, in\n%v", path.Name, i, n, got, want, k)
				}
				require.True(t, bytes.Equal(alone[n], together[n]), "%s: threads change the result of\n%v", path.Name, k)
			}
		}
		before = want
	}
}

// mismatch returns the first element that is off by more than a last place of its
// dtype, plus fp32's error in a short sum of values like the largest; or else -1.
func mismatch(d ir.DType, got, want []byte) (i int, g, w float64) {
	slack, relative := 0.0, map[ir.DType]float64{ir.BF16: 0x1p-7, ir.F16: 0x1p-10}[d]
	for at := 0; at < len(want) && d.Class() == ir.F32; at += d.Bytes() {
		if v := math.Abs(d.Decode(want[at:])); v < math.Inf(1) {
			slack = max(slack, 2e-6*v)
		}
	}
	for at := 0; at < len(want); at += d.Bytes() {
		g, w = d.Decode(got[at:]), d.Decode(want[at:])
		if g != w && !(math.Abs(g-w) <= slack+relative*math.Abs(w)) && !(math.IsNaN(g) && math.IsNaN(w)) {
			return at / d.Bytes(), g, w
		}
	}
	return -1, 0, 0
}

func checkAll(t *testing.T, cases map[string][]val) {
	for name, roots := range cases {
		t.Run(name, func(t *testing.T) { check(t, roots...) })
	}
}

func TestIndexOutOfRange(t *testing.T) {
	for _, bad := range []int32{-1, 5} {
		at := tensor.FromSlice([]int32{0, bad, 4}, 3, 1)
		for _, root := range []val{f32(5, 40).Gather(0, at), f32(5, 40).ScatterAdd(0, at, f32(3, 40))} {
			p, buffers := build(t, root)
			assert.ErrorIs(t, Compile(p).Run(t.Context(), buffers), backend.IndexError(5))
		}
	}
	check(t, f32(5, 40).Take(0, indices(5, 3))) // the error does not outlive its run
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	p, buffers := build(t, f32(3).Exp())
	assert.ErrorIs(t, Compile(p).Run(ctx, buffers), context.Canceled)
}

func attentionBlock() val {
	heads := f32(100, 64).RMSNorm(1e-5).MatMul(f32(128, 64).T()).Reshape(100, 4, 32)
	return tensor.Attention(heads, heads, heads, tensor.AttentionOptions{Causal: true}).SiLU().Sum()
}

func TestRunsAtOnce(t *testing.T) {
	p, start := build(t, attentionBlock())
	program, want := Compile(p), clone(start)
	require.NoError(t, program.Run(t.Context(), want))
	var runs sync.WaitGroup
	for range 4 {
		runs.Go(func() {
			got := clone(start)
			assert.NoError(t, program.Run(t.Context(), got))
			assert.Equal(t, want[p.Params], got[p.Params])
		})
	}
	runs.Wait()
}

func TestKernelsDoNotAllocate(t *testing.T) {
	p, buffers := build(t, attentionBlock())
	for _, path := range simd.Paths() {
		program, pool := compile(p, path, 2), acquirePool(path)
		pool.threads = 1
		assert.Zero(t, testing.AllocsPerRun(2, func() {
			for _, l := range program.launches {
				pool.bind(buffers, l.buffers, l.offsets)
				l.kernel.run(pool)
			}
		}), path.Name)
		pool.release()
	}
}
