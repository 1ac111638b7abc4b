package dist

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/mpitest"
)

// checkCollectives has rank r hold the rows r and r+10, and weigh the gathered rows by r+1.
func checkCollectives(t *testing.T, w *World, dev *jit.Device) {
	rank, sum := float32(w.Rank()), float32(w.Size()*(w.Size()+1)/2)
	shard := tensor.NewVar("shard", tensor.FromSlice([]float32{rank, rank + 10}))
	all := w.AllGather(shard.Value())
	loss := autograd.Recompute(func(x *tensor.Tensor) *tensor.Tensor {
		rows := w.AllGather(shard.Value())
		return rows.Mul(rows).Mul(x).Sum()
	}, tensor.Scalar(rank+1))
	grad := autograd.Grad(loss, shard.Value())[0]
	require.NoError(t, dev.Run(t.Context(), all, grad))
	require.Equal(t, []float32{0, 10, 1, 11, 2, 12}[:2*w.Size()], read(t, all))
	require.Equal(t, []float32{2 * rank * sum, 2 * (rank + 10) * sum}, read(t, grad))
	if w == nil {
		return
	}

	// The first leaves the last rank only padding, and the second is computed.
	for _, init := range []*tensor.Tensor{tensor.FromSlice(ramp(100, 1)), tensor.FromSlice(ramp(333, 1)).MulConst(1).Neg().Neg()} {
		frozen, before := tensor.NewVar("frozen", init), dev.Stats().Bytes
		(*ir.Var)(frozen).SetStream(&ir.Stream{Rank: w.Rank(), Ranks: w.Size()})
		require.NoError(t, dev.Run(t.Context(), frozen.Value()))
		require.LessOrEqual(t, dev.Stats().Bytes-before, 512)
		doubled := frozen.Value().MulConst(2)
		require.NoError(t, dev.Run(t.Context(), doubled))
		require.Equal(t, ramp(init.Size(), 2), read(t, doubled))
	}
}

func TestCollectivesOfASingleProcess(t *testing.T) { checkCollectives(t, nil, open(t, nil, "cpu")) }

func TestRanksGatherAndScatterInGraphs(t *testing.T) {
	onRanks(t, func(w *World) {
		for _, device := range []string{"cpu", "sim"} {
			checkCollectives(t, w, open(t, w, device))
		}
		require.NoError(t, w.Close(nil))
	})
}

func TestRanksRefuseGraphsWithOtherCollectives(t *testing.T) {
	onRanks(t, func(w *World) {
		err := open(t, w, "cpu").Run(t.Context(), w.AllGather(tensor.FromSlice(ramp(1+w.Rank()/2, 1))))
		require.ErrorContains(t, err, "runs collectives of other types or sizes")
		require.Error(t, w.Close(err))
	})
}

func TestRanksInARunHearOfOneThatFailed(t *testing.T) {
	onRanks(t, func(w *World) {
		dev, err := open(t, w, "cpu"), errors.New("the loom broke")
		if w.Rank() != 1 {
			err = dev.Run(t.Context(), w.AllGather(tensor.FromSlice(ramp(2, 1))))
		}
		require.ErrorContains(t, w.Close(err), "the loom broke")
	})
}

// The stub runs no kernel, so this checks the calls alone.
func TestRanksRunCollectivesThroughNCCL(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		dev := open(t, w, "auto")
		require.NoError(t, dev.Run(t.Context(), w.ReduceScatter(w.AllGather(tensor.FromSlice(ramp(70_001, 1))))))
		require.NoError(t, dev.Close())
		require.NoError(t, w.Close(nil))
		require.Equal(t, "init 2097152 gather scatter destroy ", ncclCalls())
		return
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) { requirePasses(t, l, 2, stubs(t)...) })
}

func TestRanksGiveUpOnOneThatIsSilent(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		w.timeout = 200 * time.Millisecond // only now, since starting may take longer
		if w.Rank() == 0 {
			if os.Getenv("SILENT") == "after the round" {
				_, _ = w.round(gathering, "", nil, nil)
			}
			time.Sleep(time.Hour)
		}
		_, err := w.round(gathering, "", nil, nil)
		if err == nil {
			err = w.answered(w.comm.Sum(make([]float32, 1), w.timeout))
		}
		giveUp(w, w.Close(err))
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		for _, when := range []string{"at once", "after the round"} {
			out, err := launch(t, l, 2, "SILENT="+when)
			require.EqualError(t, err, fmt.Sprint("exit status ", giveUpStatus), out)
			require.Regexp(t, `returned: +rank 1 on \S+ gives up, since the other ranks did not answer within 200ms; HEDDLE_RANK_TIMEOUT`, out)
		}
	})
}

func TestRanksWaitForEachOthersDownloads(t *testing.T) {
	onRanks(t, func(w *World) {
		start := time.Now()
		_, err := Gather(t.Context(), w, true)
		require.NoError(t, err)
		w.timeout = 100 * time.Millisecond
		require.NoError(t, w.RankZeroFirst(t.Context(), func() error {
			time.Sleep(300 * time.Millisecond)
			return nil
		}))
		require.Equal(t, 100*time.Millisecond, w.timeout)
		require.Greater(t, time.Since(start), 600*time.Millisecond, "rank 0 has waited too")
		w.timeout = defaultTimeout
		require.NoError(t, w.Close(nil))
	})
}

// A graph's parameters are in the order of their last updates, which may differ between ranks.
func TestRanksGatherWhateverTheyHaveUpdated(t *testing.T) {
	onRanks(t, func(w *World) {
		dev, gain := open(t, w, "cpu"), tensor.NewVar("gain", tensor.Scalar(float32(2)))
		frozen := tensor.NewVar("frozen", tensor.FromSlice(ramp(5, 1)))
		(*ir.Var)(frozen).SetStream(&ir.Stream{Rank: w.Rank(), Ranks: w.Size()})
		if w.Rank() > 0 {
			gain.Reset(tensor.Scalar(float32(2)))
		}
		doubled := frozen.Value().Mul(gain.Value())
		require.NoError(t, dev.Run(t.Context(), doubled))
		require.Equal(t, ramp(5, 2), read(t, doubled))
		require.NoError(t, w.Close(nil))
	})
}

func TestRanksAbortACollectiveThatNeverEnds(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		dev := open(t, w, "auto")
		checkCard(t, w, dev)
		w.timeout = time.Millisecond
		w.watchCards()
		require.Eventually(t, func() bool { return slices.Contains(strings.Fields(ncclCalls()), "abort") }, time.Minute, time.Millisecond)
		_, err := Gather(t.Context(), w, 0)
		require.ErrorIs(t, w.Close(err), ErrNoAnswer)
		return
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) { requirePasses(t, l, 1, append(stubs(t), "STUB_BUSY=1")...) })
}

func TestTimeoutIsRead(t *testing.T) {
	for text, want := range map[string]time.Duration{"": 30 * time.Minute, "0": 0, "90s": 90 * time.Second, "-1s": -1, "soon": -1} {
		t.Setenv(timeoutVariable, text)
		got, err := timeoutFromEnv()
		if want < 0 {
			require.ErrorContains(t, err, timeoutVariable)
		} else {
			require.Equal(t, want, got)
		}
	}
}
