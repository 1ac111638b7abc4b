package cuda_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/cuda"
	"github.com/heddle-ml/heddle/tensor"
)

// The fake fails the test if the trial's memory or the communicator is left behind.
func TestConnectCleansUpWhenAnotherRankFails(t *testing.T) {
	for failing := range 3 {
		t.Run(fmt.Sprint("step ", failing), func(t *testing.T) {
			fake, elsewhere, steps := cuda.NewFake(t), errors.New("no code for sm_70"), 0
			d := open(t, jit.Options{})
			_, err := fake.NCCL().Connect(backend.AccessTo(d).Device, cuda.NCCLID{}, 0, 2, func(err error) error {
				steps++
				if steps > failing {
					return elsewhere
				}
				return err
			})
			require.ErrorIs(t, err, elsewhere)
			require.Equal(t, failing+1, steps)

			sum := filled(2, 5).Sum()
			require.NoError(t, d.Run(t.Context(), sum), "the card stays usable")
			require.Equal(t, []float32{10}, read(t, sum))
			require.NoError(t, d.Close())
			require.Equal(t, fake.Calls()["PrimaryCtxRetain"], fake.Calls()["PrimaryCtxRelease"])
		})
	}
}

func TestSumKeepsItsPlaceAmongGraphs(t *testing.T) {
	fake := cuda.NewFake(t)
	d := open(t, jit.Options{Unfused: true})
	inside := backend.AccessTo(d)
	c, err := fake.NCCL().Connect(inside.Device, cuda.NCCLID{}, 1, 3, func(err error) error { return err })
	require.NoError(t, err)

	v := tensor.NewVar("v", filled(0, 5))
	add, err := d.Compile(nil, v.Set(v.Value().AddConst(1).Abs().AddConst(1).Abs()))
	require.NoError(t, err)
	step := func() {
		run(t, add)
		require.NoError(t, inside.Overwrite(t.Context(), []*ir.Node{(*ir.Node)(v.Value())},
			func(blocks []backend.Block, _ func() error) (backend.Await, error) { return c.Sum(blocks) }))
	}
	step()
	step()
	calls := during(fake, step)
	require.Equal(t, 1, calls["GraphLaunch"])
	require.NotContains(t, calls, "StreamSynchronize")
	require.Positive(t, fake.Queued(), "the host does not wait for a sum")
	require.Equal(t, slices.Repeat([]float32{((2*3+2)*3 + 2) * 3}, 5), read(t, v.Value()))

	require.NoError(t, d.Close())
	require.NoError(t, c.Close())
	calls = fake.Calls()
	require.Equal(t, calls["PrimaryCtxRetain"], calls["PrimaryCtxRelease"])
}

// agreeing stands for ranks that all run the same program.
type agreeing struct{ backend.Ranks }

func (agreeing) Agree(backend.Collectives) error { return nil }

func TestGathersOverlapKernelsAndTheHostDoesNotWait(t *testing.T) {
	const n, blocks = 128, 6
	fake := cuda.NewFake(t)
	d := open(t, jit.Options{Unfused: true})
	inside := backend.AccessTo(d).Device
	inside.Connect(agreeing{})
	c, err := fake.NCCL().Connect(inside, cuda.NCCLID{}, 1, 2, func(err error) error { return err })
	require.NoError(t, err)
	y := filled(1, n)
	for i := range blocks {
		w := tensor.NewVar("w", filled(float32(i+1), n))
		(*ir.Var)(w).SetStream(&ir.Stream{Rank: 1, Ranks: 2})
		y = y.Mul(w.Value())
	}
	p, err := d.Compile(nil, y)
	require.NoError(t, err)
	run(t, p)
	run(t, p)
	var product *tensor.Tensor
	calls := during(fake, func() { product = run(t, p)[0] })
	require.NotContains(t, calls, "StreamSynchronize")
	require.Positive(t, fake.Queued())
	require.Equal(t, slices.Repeat([]float32{720}, n), read(t, product))
	require.Equal(t, 3*blocks*n*4, fake.Sent)
	require.NoError(t, errors.Join(d.Close(), c.Close()))
}
