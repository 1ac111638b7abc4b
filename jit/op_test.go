package jit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/ptx"
	"github.com/heddle-ml/heddle/tensor"
)

func sumAndProduct(x ...*tensor.Tensor) []*tensor.Tensor {
	return []*tensor.Tensor{x[0].Add(x[1]), x[0].Mul(x[1])}
}

// marked builds sumAndProduct for vectors, with mark added to show that it ran. A
// thread writes its sum before it reads again, so results must not lie over inputs.
func marked(mark float32) jit.Builder {
	return func(k *ptx.Kernel, in, out []jit.Array) (jit.Grid, bool) {
		at := func(a jit.Array) ptx.Addr { return a.Addr.Index(k.Block(1), 4).At(0) }
		for i, op := range []ptx.Op{ptx.Add, ptx.Mul} {
			k.Store(at(out[i]), k.Do(op, k.Load(ptx.F32, at(in[0])), k.Load(ptx.F32, at(in[1]))).Add(mark))
		}
		return jit.Grid{X: 1, Y: in[0].Shape[0], Threads: 1}, len(in[0].Shape) == 1
	}
}

func TestOpsRunInsideGraphs(t *testing.T) {
	eachDevice(t, jit.Options{}, func(t *testing.T, d *jit.Device) {
		m := float32(100)
		if d.Info().ID == "cpu" {
			m = 0
		}
		op, x := jit.NewOp("both", sumAndProduct, marked(100)), vector(1, 2, 3)

		y := op.Apply(x.Neg(), tensor.Full(tensor.F32, 2, 3))
		assert.Equal(t, []float32{-1 + 2*m, -4 + 2*m, -7 + 2*m}, eval(t, d, y[0].Add(y[1])), "computed and constant inputs")
		assert.Equal(t, []float32{1 + m, 4 + m, 9 + m}, eval(t, d, op.Apply(x, x)[1]), "only the second result")
		strided := tensor.FromSlice([]float32{1, 0, 2, 0, 3, 0}, 3, 2).Slice(1, 0, 1).Squeeze(1)
		assert.Equal(t, []float32{2 + m, 4 + m, 6 + m}, eval(t, d, op.Apply(strided, x)[0]), "a view")
		assert.Equal(t, []float32{2, 4, 6}, eval(t, d, op.Apply(x.Unsqueeze(0), x)[0]), "a case that it declines")
		assert.Empty(t, eval(t, d, op.Apply(vector(), vector())[0]))

		other := jit.NewOp("both", sumAndProduct, marked(200))
		assert.Equal(t, []float32{1 + 2*m, 4 + 2*m, 9 + 2*m}, eval(t, d, other.Apply(x, x)[1]), "another op of that name")

		v := tensor.NewVar("v", x)
		y = op.Apply(v.Value(), x)
		require.NoError(t, d.Run(t.Context(), v.Set(y[0]), y[1]))
		assert.Equal(t, []float32{2 + m, 4 + m, 6 + m}, read(t, v.Value()))
		assert.Equal(t, []float32{1 + m, 4 + m, 9 + m}, read(t, y[1]), "it reads a Var that it updates")

		w := vector(5, 6, 7)
		y = op.Apply(x, w)
		assert.Equal(t, []float32{6, 7, 8}, eval(t, d, autograd.Grad(y[0].Add(y[1]).Sum(), x)[0]), "the definition's gradient")
	})
}

func TestOpsTakeAnyNumberOfInputs(t *testing.T) {
	d := open(t, "sim", jit.Options{})
	last := jit.NewOp("last", func(x ...*tensor.Tensor) []*tensor.Tensor { return x[len(x)-1:] },
		func(k *ptx.Kernel, in, out []jit.Array) (jit.Grid, bool) {
			k.Store(out[0].Addr.At(0), k.Load(ptx.F32, in[len(in)-1].Addr.At(0)))
			return jit.Grid{X: 1, Threads: 1}, true
		})
	for _, n := range []int{33, 447, 600} {
		var x []*tensor.Tensor
		for i := range n {
			x = append(x, vector(float32(i+1)))
		}
		assert.Equal(t, []float32{float32(n)}, eval(t, d, last.Apply(x...)[0]))
	}
}

func TestFaultyBuildersGiveErrors(t *testing.T) {
	d := open(t, "sim", jit.Options{Target: "sm_61"})
	one := jit.Grid{X: 1, Threads: 1}
	for want, c := range map[string]struct {
		grid  jit.Grid
		build func(k *ptx.Kernel)
	}{
		"op_test.go":           {one, func(k *ptx.Kernel) { k.Do(ptx.Tanh, k.Const(ptx.F32, 1)) }},
		"builder panicked: no": {one, func(*ptx.Kernel) { panic("no") }},
		"declared a parameter": {one, func(k *ptx.Kernel) { k.Param(ptx.S32) }},
		"shared memory":        {one, func(k *ptx.Kernel) { k.Shared(1<<20, 16) }},
		"threads, not 2048":    {jit.Grid{X: 1, Threads: 2048}, func(*ptx.Kernel) {}},
		"blocks, not 0":        {jit.Grid{Threads: 1}, func(*ptx.Kernel) {}},
		"blocks, not 70000":    {jit.Grid{X: 1, Z: 70000, Threads: 1}, func(*ptx.Kernel) {}},
	} {
		op := jit.NewOp("faulty", sumAndProduct, func(k *ptx.Kernel, _, _ []jit.Array) (jit.Grid, bool) {
			c.build(k)
			return c.grid, true
		})
		err := d.Run(t.Context(), op.Apply(vector(1), vector(2))...)
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "(faulty) for sm_61")
	}
	assert.Equal(t, []float32{-1}, eval(t, d, vector(1).Neg()), "the device goes on")
	assert.Panics(t, func() { jit.NewOp("a-b", sumAndProduct, marked(0)) })
}
