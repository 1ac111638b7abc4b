package dist

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/mpitest"
)

// asRank tells a test that it is running in one of the ranks that it has started.
const asRank = "HEDDLE_TEST_AS_RANK"

// launch runs the calling test again as so many ranks, and returns their output.
func launch(t *testing.T, l mpitest.Launcher, ranks int, env ...string) (string, error) {
	test, _, _ := strings.Cut(t.Name(), "/")
	cmd := l.Command(t, ranks, "-test.run=^"+test+"$")
	cmd.Env = slices.Concat(cmd.Env, env, []string{asRank + "=1"})
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func requirePasses(t *testing.T, l mpitest.Launcher, ranks int, env ...string) {
	t.Helper()
	out, err := launch(t, l, ranks, env...)
	require.NoError(t, err, out)
	require.Equal(t, ranks, strings.Count(out, "PASS"), out)
}

// joinAsRank returns nil unless the process is a rank.
func joinAsRank(t *testing.T) *World {
	if os.Getenv(asRank) == "" {
		return nil
	}
	w, err := Join()
	require.NoError(t, err)
	require.NotNil(t, w)
	return w
}

// onRanks requires test to pass on each of three ranks.
func onRanks(t *testing.T, test func(w *World)) {
	if w := joinAsRank(t); w != nil {
		require.Equal(t, 3, w.Size())
		test(w)
		return
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) { requirePasses(t, l, 3) })
}

// giveUp ends the ranks as the command does after [ErrNoAnswer].
func giveUp(w *World, err error) {
	fmt.Fprintln(os.Stderr, "returned:", err)
	w.Abort(giveUpStatus)
}

const giveUpStatus = 3

func open(t *testing.T, w *World, name string) *jit.Device {
	dev, err := w.Open(t.Context(), name, jit.Options{CacheDir: "off"})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func read(t *testing.T, x *tensor.Tensor) []float32 {
	values, err := tensor.ToSlice[float32](x)
	require.NoError(t, err)
	return values
}

// ramp returns 0, step, 2·step and so on, modulo what floats add exactly.
func ramp(n, step int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i % 1021 * step)
	}
	return values
}

// checkSums has rank r contribute r+1 times a ramp.
func checkSums(t *testing.T, w *World, dev *jit.Device) {
	const long = 70_001 // too long to be a host argument
	mine, all := w.Rank()+1, w.Size()*(w.Size()+1)/2
	short, held := tensor.FromSlice(ramp(3, mine)), tensor.FromSlice(ramp(long, mine))
	sums, err := w.Sum(t.Context(), dev, short, tensor.Zeros(tensor.F32, 0), held, held, short.MulConst(2).Cast(tensor.BF16))
	require.NoError(t, err)
	for i, want := range [][]float32{ramp(3, all), {}, ramp(long, all), ramp(long, all), ramp(3, 2*all)} {
		require.Equal(t, want, read(t, sums[i]), "sum %d", i)
	}
	require.Equal(t, ramp(long, mine), read(t, held), "a term is left as it was")

	fresh, used := tensor.NewVar("fresh", short), tensor.NewVar("used", tensor.Zeros(tensor.F32, 3))
	require.NoError(t, dev.Run(t.Context(), used.Set(short)))
	require.NoError(t, w.SumVars(t.Context(), dev, fresh, used))
	doubled := used.Value().MulConst(2)
	require.NoError(t, dev.Run(t.Context(), doubled, fresh.Value()))
	require.Equal(t, ramp(3, all), read(t, fresh.Value()))
	require.Equal(t, ramp(3, 2*all), read(t, doubled))
}

func TestSingleProcess(t *testing.T) {
	w, err := Join()
	require.NoError(t, err)
	require.Nil(t, w)
	require.Equal(t, []int{0, 1}, []int{w.Rank(), w.Size()})
	dev := open(t, w, "cpu")
	checkSums(t, w, dev)
	_, err = w.Sum(t.Context(), dev, tensor.Scalar(int32(1)))
	require.ErrorContains(t, err, "floats")
	v := tensor.NewVar("v", tensor.Zeros(tensor.F32))
	require.ErrorContains(t, w.SumVars(t.Context(), dev, v, v), "twice")
	require.NoError(t, w.Close(nil))
}

func TestALoneRankTakesNoCallAfterClose(t *testing.T) {
	w := &World{hosts: []string{"loom"}} // as Join makes it under mpirun -n 1
	dev := open(t, w, "cpu")
	require.NoError(t, w.Close(nil))
	_, opened := w.Open(t.Context(), "cpu")
	_, gathered := Gather(t.Context(), w, 0)
	for _, err := range []error{opened, gathered, w.SumVars(t.Context(), dev)} {
		require.ErrorIs(t, err, errClosed)
	}
}

func TestRanksSum(t *testing.T) {
	onRanks(t, func(w *World) {
		checkSums(t, w, open(t, w, "sim"))
		cpu := open(t, w, "cpu")
		checkSums(t, w, cpu)
		require.LessOrEqual(t, cpu.Info().FreeMemory, cpu.Info().TotalMemory/3)
		require.Regexp(t, `^3 ranks on 1 machine, summing through (Open MPI|MPICH)$`, w.String())
		require.NoError(t, w.Close(nil))
		require.ErrorIs(t, w.SumVars(t.Context(), cpu), errClosed)
	})
}

func TestRanksPassMoreThanOneMessage(t *testing.T) {
	onRanks(t, func(w *World) {
		const n = 4<<20 + 5
		dev := open(t, w, "cpu")
		sums, err := w.Sum(t.Context(), dev, tensor.FromSlice(ramp(n, w.Rank())))
		require.NoError(t, err)
		require.True(t, slices.Equal(ramp(n, 3), read(t, sums[0])))

		values := [][]byte{nil, bytes.Repeat([]byte("warp "), n), []byte("weft")}
		got, err := Gather(t.Context(), w, values[w.Rank()])
		require.NoError(t, err)
		require.True(t, slices.EqualFunc(values, got, bytes.Equal))

		data := values[1]
		if w.Rank() != 1 {
			data = make([]byte, len(data))
		}
		require.NoError(t, w.Broadcast(t.Context(), data, 1))
		require.True(t, bytes.Equal(values[1], data))
		require.ErrorContains(t, w.Broadcast(t.Context(), data, 3), "no rank 3")

		const third = n/3 + 1 // so that the last rank's part lies in two messages
		part := w.ReduceScatter(tensor.FromSlice(ramp(3*third, w.Rank())))
		require.NoError(t, dev.Run(t.Context(), part))
		require.True(t, slices.Equal(ramp(3*third, 3)[w.Rank()*third:][:third], read(t, part)))
		require.NoError(t, w.Close(nil))
	})
}

func TestRanksEndWithTheMessageOfOne(t *testing.T) {
	onRanks(t, func(w *World) {
		dev, err := open(t, w, "cpu"), errors.New("the loom broke")
		switch w.Rank() {
		case 0: // in a sum
			_, err = w.Sum(t.Context(), dev, tensor.Scalar(float32(1)))
			require.Error(t, err)
		case 1: // with its work done
			err = nil
		default:
			require.Same(t, err, w.Close(err))
			return
		}
		err = w.Close(err)
		require.Regexp(t, `^rank 2 on \S+ failed: the loom broke$`, err)
		require.NotErrorIs(t, err, context.Canceled)
	})
}

func TestRanksAreInterruptedWithOne(t *testing.T) {
	onRanks(t, func(w *World) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if w.Rank() == 1 {
			cancel()
		}
		_, err := Gather(ctx, w, 0)
		require.ErrorIs(t, w.Close(err), context.Canceled)
	})
}

func TestRanksThatSumOtherSizes(t *testing.T) {
	onRanks(t, func(w *World) {
		_, err := w.Sum(t.Context(), open(t, w, "cpu"), tensor.Zeros(tensor.F32, 4+w.Rank()/2))
		require.Regexp(t, `rank 2 on \S+ sums tensors of other types or sizes than rank 0`, w.Close(err))
	})
}

func TestRanksThatEndEarly(t *testing.T) {
	onRanks(t, func(w *World) {
		var err error
		if w.Rank() != 1 {
			_, err = Gather(t.Context(), w, 0)
		}
		require.Regexp(t, `rank 1 on \S+ has ended while rank 0 gathers values`, w.Close(err))
	})
}

func TestRanksOutliveOneThatHasClosed(t *testing.T) {
	onRanks(t, func(w *World) {
		require.NoError(t, w.Close(nil))
		w.Abort(giveUpStatus)                                        // which now does nothing
		time.Sleep(time.Duration(w.Rank()) * 200 * time.Millisecond) // and then each must pass
	})
}

func TestRanksThatNeverAnswer(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		failureTimeout = 100 * time.Millisecond
		if w.Rank() == 0 {
			time.Sleep(time.Hour) // as if for a card that waits for the other's
		}
		cause := errors.New("the loom broke")
		err := w.Close(cause)
		require.ErrorIs(t, err, ErrNoAnswer)
		require.ErrorIs(t, err, cause)
		require.NoError(t, w.Close(nil), "it makes no further call of MPI")
		runtime.GC() // the buffers that MPI still has must outlive the World
		time.Sleep(50 * time.Millisecond)
		giveUp(w, err)
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		out, err := launch(t, l, 2)
		require.Error(t, err)
		require.Regexp(t, `returned: +rank 1 on \S+ gives up, since .*: the loom broke`, out)
		require.Equal(t, 1, strings.Count(out, "the loom broke"), "the library prints nothing")
	})
}

func TestRanksKeepGosSignals(t *testing.T) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	defer signal.Stop(signals)
	onRanks(t, func(w *World) {
		var nowhere *header
		require.Panics(t, func() { fmt.Println(nowhere.Bytes) })
		self, err := os.FindProcess(os.Getpid())
		require.NoError(t, err)
		require.NoError(t, self.Signal(syscall.SIGTERM))
		require.Equal(t, syscall.SIGTERM, <-signals)
		require.NoError(t, w.Close(nil))
	})
}

func TestRanksWithoutTheirLibrary(t *testing.T) {
	if os.Getenv(asRank) != "" {
		_, err := Join()
		require.ErrorContains(t, err, os.Getenv(asRank))
		require.ErrorContains(t, err, "HEDDLE_MPI")
		return
	}
	// An srun that offers MPI no way to connect, so that each task finds itself alone.
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		for want, env := range map[string]string{
			"missing.so":              "HEDDLE_MPI=/missing.so",
			"launcher started 2 rank": "PATH=" + strings.TrimSuffix(string(l), "mpirun") + ":" + os.Getenv("PATH"),
		} {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestRanksWithoutTheirLibrary$")
			cmd.Env = slices.Concat(l.Command(t, 1).Env, []string{env, "SLURM_STEP_NUM_TASKS=2", asRank + "=" + want})
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
		}
	})
}
