package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/test/mpitest"
)

func TestFullGivesAModel(t *testing.T) {
	out, data := t.TempDir(), eightRows(t)
	r := heddle(t, "finetune --json --device cpu --full --rank 4 --steps 2 --schedule constant --add-tokens <weft> --model", llama, "--data", data, "--eval-data", data, "--out", out)
	require.InEpsilon(t, 2e-5, r.lines(t, "step")[0].LR, 1e-6)
	require.Contains(t, r.err, "--rank has no effect")
	require.Contains(t, r.err, "fp32 weights, fp32 gradients and fp32 moments")
	last := filepath.Join(out, "checkpoints", "step-2.ckpt")
	for _, trained := range [][]string{{"--model", out}, {"--model", filepath.Join(out, "best")}, {"--adapter", last}} {
		got := heddle(t, "eval --json --device cpu --data", append([]string{data}, trained...)...).lines(t, "eval")[0]
		require.InEpsilon(t, r.lines(t, "eval")[1].Loss, got.Loss, 1e-6, trained)
	}
	require.NotEmpty(t, heddle(t, "generate --json --device cpu --raw --prompt <weft> --max-tokens 2 --model", out).lines(t, "text")[0].IDs)

	heddle(t, "generate --prompt x --adapter", out).requireFailure(t, exitFailed, "name it as --model")
	heddle(t, "finetune --dry-run --adapter", last).requireFailure(t, exitFailed, "add --full")
	heddle(t, "finetune --dry-run --full --quant nf4").requireFailure(t, exitFailed, "--quant")
}

// smallFullRun is [smallRun] for all weights.
func smallFullRun(t *testing.T, steps int, more ...string) []string {
	args := strings.Fields("finetune --json --full --batch 5 --accum 1 --clip 0.5 --weight-decay 0.1 --eval-split 0.125 --eval-every 4" + onRanksDevice)
	return append(append(args, "--lr", fmt.Sprint(0.002/float64(steps)), "--steps", strconv.Itoa(steps), "--model", llama, "--data", eightRows(t)), more...)
}

func TestRanksGiveTheFullRunOfOneProcess(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		args := smallFullRun(t, 5)
		want := alone(t, args)
		for _, c := range []struct {
			ranks int
			shard string
		}{{2, "off"}, {2, "on"}, {3, "on"}} {
			out := t.TempDir()
			r := finish(t, ranks(t, l, c.ranks, "", append(args, "--shard", c.shard, "--out", out)...), nil)
			require.Len(t, r.lines(t, "done"), 1)
			require.Equal(t, c.shard == "on", strings.Contains(r.out, `"sharded":true`))
			requireSameRun(t, want, out)
		}
	})
}

// Each rank has a budget, which fails the run if it is passed, of little more than its share.
func TestRanksHoldTheirShareOfAFullRun(t *testing.T) {
	mpitest.One(t, func(t *testing.T, l mpitest.Launcher) {
		model := t.TempDir()
		width := widthForBudgets(256, 1536)
		config := fmt.Sprintf(`{"model_type": "llama", "vocab_size": 8, "hidden_size": %d, "intermediate_size": %d, "num_hidden_layers": 12, "num_attention_heads": %d}`, width, 3*width, width/64)
		require.NoError(t, os.WriteFile(filepath.Join(model, "config.json"), []byte(config), 0o600))
		args := append(strings.Fields("finetune --json --full --master-weights on --steps 2 --batch 3 --accum 1 --data random:8"+onRanksDevice), "--model", "random:"+model)
		whole := typed(t, "", false, append(args, "--out", t.TempDir()))
		for n := 2; n <= 3; n++ {
			budget := whole.lines(t, "done")[0].PeakBytes / n * 6 / 5
			r := finish(t, ranks(t, l, n, "", append(args, "--max-memory", fmt.Sprint(budget, "B"), "--out", t.TempDir())...), nil)
			require.Contains(t, r.out, `"sharded":true`, r.err)
			require.InEpsilon(t, whole.lines(t, "step")[1].Loss, r.lines(t, "step")[1].Loss, 2e-5)
			require.LessOrEqual(t, r.lines(t, "done")[0].PeakBytes, budget)
			t.Logf("%d ranks: %d of %d bytes", n, r.lines(t, "done")[0].PeakBytes, whole.lines(t, "done")[0].PeakBytes)
		}
	})
}

// The run goes from three ranks with shards to two, to two without shards, and to one process.
func TestRanksResumeAShardedFullRun(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		args, out, pids := smallFullRun(t, 40, "--resume"), t.TempDir(), t.TempDir()
		shell := fmt.Sprintf(`echo $$ > %s/$rank; [ $rank != 0 ] || set -- "$@" --out %s`, shellWord(pids), shellWord(out))
		until := func(signal syscall.Signal, n int, more ...string) result {
			return finish(t, ranks(t, l, n, shell, append(args, more...)...), func() { require.NoError(t, processOf(t, pids, 1).Signal(signal)) })
		}
		require.NotZero(t, until(syscall.SIGKILL, 3, "--shard", "on", "--save-every", "2").status)
		stopped := until(syscall.SIGTERM, 2, "--shard", "on")
		stopped.requireFailure(t, exitInterrupted, "resuming after step", ".ckpt")
		next := until(syscall.SIGTERM, 2, "--shard", "off")
		require.Contains(t, next.err, fmt.Sprint("resuming after step ", lastStep(stopped), "\n"), "a signal to any rank saves the last step")
		require.Len(t, typed(t, "", false, append(args, "--out", out)).lines(t, "done"), 1)
		requireSameRun(t, alone(t, args), out)
	})
}

// Shards are whole blocks of codes, so the ranks' moments are those of one process.
func TestRanksShardMomentsOfEightBits(t *testing.T) {
	mpitest.One(t, func(t *testing.T, l mpitest.Launcher) {
		args, out := smallFullRun(t, 4, "--optimizer", "adamw8bit", "--save-every", "2", "--resume"), t.TempDir()
		want := alone(t, args)
		require.Len(t, finish(t, ranks(t, l, 3, "", append(args, "--shard", "on", "--out", out)...), nil).lines(t, "done"), 1)
		require.NoError(t, os.Remove(filepath.Join(out, "checkpoints", "step-4.ckpt")))
		require.Len(t, finish(t, ranks(t, l, 2, "", append(args, "--shard", "on", "--out", out)...), nil).lines(t, "step"), 2)
		requireSameRun(t, want, out)
	})
}
