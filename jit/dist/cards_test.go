package dist

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/mpitest"
)

const pipNCCL = "lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2"

// stubs builds a driver with two cards, and an NCCL where pip would put it. With
// HEDDLE_NCCL_H, the path of an nccl.h, that is compiled against NVIDIA's
// declarations; CPATH must then lead to CUDA's headers. It returns the environment
// in which ranks find both.
func stubs(t *testing.T) []string {
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("no C compiler to build a stub driver and NCCL with")
	}
	dir := t.TempDir()
	driver, nccl := filepath.Join(dir, "libcuda.so.1"), filepath.Join(dir, pipNCCL)
	require.NoError(t, os.MkdirAll(filepath.Dir(nccl), 0o700))
	header := []string{}
	if path := os.Getenv("HEDDLE_NCCL_H"); path != "" {
		header = []string{"-include", path}
	}
	for _, args := range [][]string{
		{"-DVERSION=12090", "-o", driver, "../internal/cuda/testdata/stub.c"},
		append(header, "-o", nccl, "testdata/nccl.c", driver),
	} {
		out, err := exec.CommandContext(t.Context(), "cc", append(args, "-shared", "-fPIC")...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return []string{"LD_LIBRARY_PATH=" + dir, "VIRTUAL_ENV=" + dir, "STUB_DIR=" + dir}
}

// checkCard sums Vars, which takes no kernel, since the stub runs none.
func checkCard(t *testing.T, w *World, dev *jit.Device) {
	short, long := tensor.NewVar("short", tensor.FromSlice(ramp(3, w.Rank()+1))), tensor.NewVar("long", tensor.FromSlice(ramp(70_001, w.Rank()+1)))
	for range 2 {
		require.NoError(t, w.SumVars(t.Context(), dev, short, tensor.NewVar("empty", tensor.FromSlice([]float32{})), long))
	}
	all := w.Size() * w.Size() * (w.Size() + 1) / 2
	require.Equal(t, ramp(3, all), read(t, short.Value()))
	require.Equal(t, ramp(70_001, all), read(t, long.Value()))
}

// ncclCalls returns the calls that the stub has noted in this rank.
func ncclCalls() string {
	calls, _ := os.ReadFile(filepath.Join(os.Getenv("STUB_DIR"), fmt.Sprint("calls-", os.Getpid())))
	return string(calls)
}

func TestRanksOnCards(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		dev := open(t, w, "auto")
		require.Equal(t, fmt.Sprint("cuda:", w.Rank()%2), dev.Info().ID)
		require.Regexp(t, os.Getenv("WANT"), w.String())
		free := 5 << 30
		if w.Size() == 3 && w.Rank() != 1 {
			free /= 2
		}
		require.Equal(t, free, dev.Info().FreeMemory)
		checkCard(t, w, dev)
		want := ""
		if len(w.cards) > 0 {
			want = "init 2097152 [ 3 70001 ] [ 3 70001 ] destroy "
		}
		require.NoError(t, dev.Close())
		require.NoError(t, w.Close(nil))
		require.Equal(t, want, ncclCalls())
		return
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		env := stubs(t)
		requirePasses(t, l, 1, append(env, "WANT=^1 rank on 1 machine, summing through NCCL 2.28.9$")...)
		requirePasses(t, l, 2, append(env, "WANT=^2 ranks on 1 machine, summing through NCCL 2.28.9$")...)
		requirePasses(t, l, 2, append(env, "HEDDLE_NCCL=off", "WANT=MPI(CH)?, since rank 0 has no NCCL")...)
		requirePasses(t, l, 3, append(env, "WANT=MPI(CH)?, since ranks 0 and 2 share a card$")...)
	})
}

func TestRanksAbortNCCLWhenOneFails(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		dev := open(t, w, "cuda")
		err := errors.New("the loom broke")
		if w.Rank() == 0 {
			err = w.SumVars(t.Context(), dev, tensor.NewVar("v", tensor.FromSlice(ramp(3, 1))))
		}
		require.ErrorContains(t, w.Close(err), "the loom broke")
		require.Equal(t, "init 2097152 abort ", ncclCalls(), "no sum is queued that a rank will not join")
		return
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) { requirePasses(t, l, 2, stubs(t)...) })
}

func TestRanksFallBackFromAnNCCLThatTheyFound(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		dev := open(t, w, "cuda")
		require.Regexp(t, os.Getenv("WANT"), w.String())
		checkCard(t, w, dev)
		require.NoError(t, w.Close(nil))
		require.Regexp(t, "^(init 2097152 abort )?$", ncclCalls())
		return
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		env := stubs(t)
		for fault, want := range map[string]string{
			"id":     "rank 0 .* listening for the other ranks",
			"init":   "rank 0 .* no route",
			"kernel": "rank 1 .* trying a sum",
			"sum":    "rank 0 .* NCCL summed 2 copies",
		} {
			requirePasses(t, l, 2, append(env, "STUB_FAULT="+fault, "WANT=summing through (Open MPI|MPICH), since "+want)...)
		}
		requirePasses(t, l, 1, append(env, "STUB_FAULT=init", "WANT=^1 rank on 1 machine, without NCCL, since .* no route")...)
	})
}

func TestRanksDoNotWaitForOneThatIsStuckInNCCL(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		failureTimeout = 200 * time.Millisecond
		_, err := w.Open(t.Context(), "cuda")
		giveUp(w, w.Close(err))
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		out, err := launch(t, l, 2, append(stubs(t), "STUB_FAULT=stuck")...)
		require.Error(t, err)
		require.Regexp(t, "rank 1 .* did not answer.* connecting the cards", out)
	})
}

func TestRanksReportNCCLsError(t *testing.T) {
	if w := joinAsRank(t); w != nil {
		_, err := w.Open(t.Context(), "cuda")
		require.Regexp(t, os.Getenv("WANT"), w.Close(err))
		return
	}
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		env := stubs(t)
		chosen := append(slices.Clip(env), "HEDDLE_NCCL="+filepath.Join(strings.TrimPrefix(env[0], "LD_LIBRARY_PATH="), pipNCCL))
		requirePasses(t, l, 2, append(chosen, "STUB_FAULT=init", `WANT=connecting the cards: no route \(NCCL error 2\).*HEDDLE_NCCL=off`)...)
		requirePasses(t, l, 2, append(chosen, "STUB_FAULT=sum", "WANT=NCCL summed 2 copies of .* to 0")...)
		requirePasses(t, l, 2, append(env, "HEDDLE_NCCL=/missing.so", "WANT=HEDDLE_NCCL: .*/missing.so")...)
	})
}

func TestPlacementsOnSeveralMachines(t *testing.T) {
	placements := []placement{{Host: "a", Card: "1", Free: 80}, {Host: "b", Card: "1", Free: 80}, {Host: "a", Card: "2", Free: 80}}
	_, usable := ncclUsable(placements)
	assert.True(t, usable, "machines repeat each other's bus ids")
	assert.Zero(t, shareOf(placements, placements[1]))

	for want, last := range map[string]placement{
		", since ranks 1 and 3 share a card": {Host: "b", Card: "1", Free: 70},
		", since rank 3 has no card":         {Host: "b"},
		", since rank 3 has no NCCL":         {Host: "c", Card: "1", NoNCCL: "no NCCL"},
	} {
		why, usable := ncclUsable(append(slices.Clip(placements), last))
		assert.False(t, usable)
		assert.Equal(t, want, why)
	}
	assert.Equal(t, 35, shareOf(append(placements, placement{Host: "b", Card: "1", Free: 70}), placements[1]))
}
