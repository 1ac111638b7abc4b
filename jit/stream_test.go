package jit_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// A tower has blocks of two frozen matrices and a trained gain, whose gradient a program adds up.
type tower struct {
	frozen      [][2]*tensor.Var
	gain, grad  *tensor.Var
	frozenBytes int // of one block
}

func newTower(blocks, width int) *tower {
	m := &tower{frozenBytes: 2 * width * width * 4}
	m.gain, m.grad = tensor.NewVar("gain", gaussian(1, width)), tensor.NewVar("grad", tensor.Zeros(tensor.F32, width))
	for i := range blocks {
		uploaded := make([]float32, width*width)
		for j := range uploaded {
			uploaded[j] = float32((i+j*j)%7-3) / float32(width)
		}
		m.frozen = append(m.frozen, [2]*tensor.Var{
			tensor.NewVar(fmt.Sprint("computed", i), tensor.Normal(tensor.Scalar(int32(i)), width, width).MulConst(0.1)),
			tensor.NewVar(fmt.Sprint("uploaded", i), tensor.FromSlice(uploaded).Reshape(width, width)),
		})
	}
	return m
}

func (m *tower) stream(s ir.Stream) *tower {
	for _, block := range m.frozen {
		group := new(s)
		for _, v := range block {
			(*ir.Var)(v).SetStream(group)
		}
	}
	return m
}

func (m *tower) compile(t *testing.T, d *jit.Device, rows int) *jit.Program {
	key := tensor.Placeholder(tensor.I32)
	x := tensor.Normal(key, rows, m.gain.Value().Size())
	for _, w := range m.frozen {
		x = autograd.Offload(func(x *tensor.Tensor) *tensor.Tensor {
			return x.Add(x.Mul(m.gain.Value()).MatMul(w[0].Value()).Tanh().MatMul(w[1].Value()))
		}, x)
	}
	loss := x.Mul(x).Sum()
	p, err := d.Compile([]*tensor.Tensor{key}, loss, m.grad.Set(m.grad.Value().Add(autograd.Grad(loss, m.gain.Value())[0])))
	require.NoError(t, err)
	return p
}

// The programs have two sizes, and the interleaved one runs twice, so a card also replays its graphs.
func TestStreamingAndInterleavingChangeNoBit(t *testing.T) {
	eachDevice(t, jit.Options{}, func(t *testing.T, d *jit.Device) {
		const blocks = 4
		rows, width := 3, 8
		if d.Info().ID == "cuda:0" {
			rows, width = 512, 2048 // so that a copy takes longer than a block
		}
		keys := []*tensor.Tensor{tensor.Scalar(int32(1)), tensor.Scalar(int32(2)), tensor.Scalar(int32(3))}
		resident := newTower(blocks, width)
		large, small := resident.compile(t, d, rows), resident.compile(t, d, rows-1)
		var want []float32
		for range 2 {
			for i, p := range []*jit.Program{large, small, large} {
				want = append(want, read(t, run(t, p, keys[i])[0])...)
			}
		}
		for name, stream := range map[string]ir.Stream{"pinned": {Pin: true}, "in files": {Dir: t.TempDir()}} {
			m := newTower(blocks, width).stream(stream)
			large, small := m.compile(t, d, rows), m.compile(t, d, rows-1)
			p, err := d.Interleave(large, small, large)
			require.NoError(t, err)
			var got []float32
			for range 2 {
				outputs := run(t, p, keys...)
				got = append(got, read(t, outputs[0])[0], read(t, outputs[2])[0], read(t, outputs[4])[0])
			}
			assert.Equal(t, want, got, name)
			assert.Equal(t, read(t, resident.grad.Value()), read(t, m.grad.Value()), name)
			assert.Equal(t, read(t, resident.frozen[1][0].Value()), read(t, m.frozen[1][0].Value()), name)
			// The last two blocks stay for their backward pass.
			assert.Equal(t, (2*blocks-2)*m.frozenBytes, p.Memory().Streamed, name)
			assert.Equal(t, 2*width*4, p.Memory().Vars, name)
		}
	})
}

func TestInterleavedProgramsSeeEachOthersUpdates(t *testing.T) {
	d, m := open(t, "cpu", jit.Options{}), newTower(3, 4).stream(ir.Stream{})
	state := tensor.NewVar("state", gaussian(2, 1, 4))
	x := state.Value()
	for _, w := range m.frozen {
		x = x.MatMul(w[0].Value()).AddConst(1)
	}
	step, err := d.Compile(nil, state.Set(x))
	require.NoError(t, err)
	run(t, step)
	want := read(t, run(t, step)[0])

	state.Reset(gaussian(2, 1, 4))
	twice, err := d.Interleave(step, step)
	require.NoError(t, err)
	assert.Equal(t, want, read(t, run(t, twice)[1]))
}

func TestStreamedModelRunsInLessMemoryThanItsWeights(t *testing.T) {
	m := newTower(24, 64).stream(ir.Stream{})
	d := open(t, "cpu", jit.Options{MaxMemory: 6 * m.frozenBytes})
	p := m.compile(t, d, 2)
	need, err := d.Need(t.Context(), jit.Workload{Programs: []*jit.Program{p}})
	require.NoError(t, err)
	run(t, p, tensor.Scalar(int32(1)))
	assert.LessOrEqual(t, d.Stats().PeakBytes, need)
}

func TestComputedWeightsAreCachedOnDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	load := func(init *tensor.Tensor) []float32 {
		v := tensor.NewVar("v", init)
		(*ir.Var)(v).SetStream(&ir.Stream{Dir: dir})
		defer v.Free()
		return eval(t, open(t, "cpu", jit.Options{}), v.Value().MulConst(2))
	}
	source, _ := ones(3)
	assert.Equal(t, []float32{4, 4, 4}, load(source.AddConst(1)))
	assert.Equal(t, []float32{4, 4, 4}, load(vector(0, 0, 0).AddConst(1)), "the file stands for the same graph")
	assert.Equal(t, []float32{6, 6, 6}, load(source.AddConst(2)), "another graph has another file")

	files, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	require.Len(t, files, 2)
	for _, file := range files {
		info, err := os.Stat(file)
		require.NoError(t, err)
		assert.True(t, runtime.GOOS == "windows" || info.Mode().Perm() == 0o600, "the weights may be private")
		require.NoError(t, os.Truncate(file, 5))
	}
	assert.Equal(t, []float32{4, 4, 4}, load(source.AddConst(1)), "a short file is written again")

	dir = filepath.Join(files[0], "below a file")
	assert.Equal(t, []float32{4, 4, 4}, load(source.AddConst(1)), "a folder that cannot be written is no error")
}

func TestStreamedVarsRefuseWhatWouldBeWrong(t *testing.T) {
	d, v := open(t, "cpu", jit.Options{}), tensor.NewVar("v", vector(1, 2))
	early, err := d.Compile(nil, v.Value().Sum())
	require.NoError(t, err)
	(*ir.Var)(v).SetStream(&ir.Stream{})
	_, err = early.Run(t.Context())
	require.ErrorContains(t, err, "compile it again")
	require.ErrorContains(t, d.Run(t.Context(), v.Set(vector(3, 4))), "cannot be set")

	shard := tensor.NewVar("shard", vector(1, 2))
	(*ir.Var)(shard).SetStream(&ir.Stream{Ranks: 2})
	require.ErrorContains(t, d.Run(t.Context(), shard.Value().Sum()), "dist.World.Open")
	_, err = shard.Value().Bytes()
	require.ErrorContains(t, err, "divided among the ranks")
}

// The second program reads the casts that the first has made, and the head has a segment to itself.
func TestInterleavingWithSharedCastsAndALargeHeadChangesNoBit(t *testing.T) {
	const width, rows, vocabulary = 64, 256, 1024
	d := open(t, "cpu", jit.Options{})
	gradient := func(stream bool, times int) ([]float32, jit.Memory) {
		m, head := newTower(8, width), tensor.NewVar("head", gaussian(3, width, vocabulary))
		trained := tensor.NewVar("trained", gaussian(4, 16, width, width).MulConst(0.01))
		if stream {
			m.stream(ir.Stream{})
			(*ir.Var)(head).SetStream(&ir.Stream{})
		}
		key := tensor.Placeholder(tensor.I32)
		x := tensor.Normal(key, rows, width).Mul(m.gain.Value())
		for i, w := range m.frozen {
			x = autograd.Recompute(func(x *tensor.Tensor) *tensor.Tensor {
				low := x.Cast(tensor.BF16).MatMul(trained.Value().Slice(0, i, i+1).Reshape(width, width).Cast(tensor.BF16))
				return x.MatMul(w[0].Value()).Tanh().Add(low.Cast(tensor.F32))
			}, x)
		}
		loss := x.Slice(0, 0, 1).MatMul(head.Value()).Sum()
		one, err := d.Compile([]*tensor.Tensor{key}, m.grad.Set(m.grad.Value().Add(autograd.Grad(loss, m.gain.Value())[0])))
		require.NoError(t, err)
		p, err := d.Interleave(slices.Repeat([]*jit.Program{one}, times)...)
		require.NoError(t, err)
		for range 2 / times {
			run(t, p, slices.Repeat([]*tensor.Tensor{tensor.Scalar(int32(5))}, times)...)
		}
		return read(t, m.grad.Value()), p.Memory()
	}
	want, _ := gradient(false, 1)
	_, alone := gradient(true, 1)
	got, together := gradient(true, 2)
	assert.Equal(t, want, got)
	assert.Equal(t, alone.Streamed, together.Streamed)
}
