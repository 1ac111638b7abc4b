package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/test/mpitest"
)

// The weights of deepRun's model, of which each of the 32 blocks has a 32nd.
const deepBlock, deepWeights = (4*128*128 + 3*128*512) * 4, 32 * (4*128*128 + 3*128*512) * 4

// deepRun is smallRun for a model whose weights outweigh all else.
func deepRun(t *testing.T, steps int) []string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"model_type": "llama", "num_hidden_layers": 32,
		"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 2, "vocab_size": 16, "tie_word_embeddings": false}`), 0o600))
	return append(smallRun(t, steps), "--model", "random:"+dir, "--modules", "q_proj,down_proj", "--rank", "2")
}

// Each rank may hold its share and little else, so the ranks shard by themselves.
func TestRanksShardWeightsThatDoNotFit(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		args := deepRun(t, 3)
		want := alone(t, args)
		for n := 2; n <= 3; n++ {
			out, budget := t.TempDir(), fmt.Sprint(deepWeights/n+10*deepBlock, "B")
			r := finish(t, ranks(t, l, n, "", append(args, "--out", out, "--max-memory", budget)...), nil)
			require.Len(t, r.lines(t, "done"), 1)
			require.Contains(t, r.out, `"sharded":true`)
			require.Contains(t, r.out, `"streamed_blocks":0`)
			requireSameRun(t, want, out)
		}
	})
}

// LoftQ reads the sharded weights before the first step, and a teacher's are sharded too.
func TestRanksShardForLoftQAndATeacher(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		args, out := append(smallRun(t, 2), "--quant", "nf4", "--init", "loftq", "--modules", "q_proj", "--teacher", llama), t.TempDir()
		r := finish(t, ranks(t, l, 2, "", append(args, "--shard", "on", "--out", out)...), nil)
		require.Contains(t, r.out, `"sharded":true`)
		require.Len(t, r.lines(t, "done"), 1)
		requireSameRun(t, alone(t, args), out)
	})
}

// The run goes from three sharded ranks, of which one is killed, to two, of which one is stopped, to one process.
func TestRanksResumeAShardedRun(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		args, out, pids := append(smallRun(t, 60), "--resume", "--shard", "on"), t.TempDir(), t.TempDir()
		run := func(n int, signal os.Signal) result {
			shell := fmt.Sprintf("echo $$ > %s/$rank", shellWord(pids))
			return finish(t, ranks(t, l, n, shell, append(args, "--out", out, "--save-every", "2")...), func() {
				require.NoError(t, processOf(t, pids, 1).Signal(signal))
			})
		}
		killed := run(3, os.Kill)
		require.NotZero(t, killed.status)
		require.Contains(t, killed.out, `"sharded":true`)
		for rank := range 3 {
			requireEnded(t, processOf(t, pids, rank))
		}
		run(2, syscall.SIGTERM).requireFailure(t, exitInterrupted, "resuming after step", "interrupted", ".ckpt")
		require.Len(t, typed(t, "", false, append(args, "--out", out)).lines(t, "done"), 1)
		requireSameRun(t, alone(t, args), out)
	})
}

func TestRanksEndWithOneThatIsSilent(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		pids := t.TempDir()
		cmd := ranks(t, l, 2, fmt.Sprintf("echo $$ > %s/$rank", shellWord(pids)), append(smallRun(t, 1000), "--shard", "on", "--out", t.TempDir())...)
		cmd.Env = append(cmd.Env, "HEDDLE_RANK_TIMEOUT=5s")
		r := finish(t, cmd, func() {
			require.NoError(t, exec.CommandContext(t.Context(), "kill", "-STOP", strconv.Itoa(processOf(t, pids, 1).Pid)).Run())
		})
		require.NotZero(t, r.status)
		require.Regexp(t, `rank 0 on \S+ gives up, since the other ranks did not answer within 5s`, r.err)
		requireEnded(t, processOf(t, pids, 1))
	})
}

// processOf returns the process of a rank, which has written its id to a file in dir.
func processOf(t *testing.T, dir string, rank int) *os.Process {
	text, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(rank)))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	p, err := os.FindProcess(pid)
	require.NoError(t, err)
	return p
}
