package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/test/mpitest"
)

// deepRun is smallRun for a model of some width, whose 32 blocks outweigh all else.
func deepRun(t *testing.T, steps, width int) []string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"model_type": "llama", "num_hidden_layers": 32,
		"hidden_size": %d, "intermediate_size": %d, "num_attention_heads": %d, "vocab_size": 16, "tie_word_embeddings": false}`, width, 4*width, width/64), 0o600))
	return append(smallRun(t, steps), "--model", "random:"+dir, "--modules", "q_proj,down_proj", "--rank", "2")
}

// Each rank may hold its share and little else, so the ranks shard by themselves.
func TestRanksShardWeightsThatDoNotFit(t *testing.T) {
	mpitest.One(t, func(t *testing.T, l mpitest.Launcher) {
		width := widthForBudgets(128, 1024)
		block := (4 + 3*4) * width * width * 4
		args := append(deepRun(t, 2, width), "--recompute", "on") // which spares the planner its search
		want := alone(t, args)
		for n := 2; n <= 3; n++ {
			out, budget := t.TempDir(), fmt.Sprint(32*block/n+8*block, "B")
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

// The held-out prompt leaves two ranks without a sample of their own to distil. The second job
// adds a token, so its reference is a sharded copy of its weights and not its base.
func TestRanksShardJobsThatGenerate(t *testing.T) {
	mpitest.One(t, func(t *testing.T, l mpitest.Launcher) {
		const common = " --steps 2 --eval-split 0.2 --score regex:e"
		for flags, more := range map[string][]string{
			smallGRPO + " --lr 1e-3 --dora":                                {"--reward", "regex:e"},
			smallGRPO + " --lr 1e-4 --full --add-tokens <weft>":            {"--reward", "regex:e"},
			"finetune --batch 2 --accum 1 --max-tokens 3 --full" + onLlama: {"--teacher", llama, "--teacher-quant", "int4"},
		} {
			args := slices.Concat(strings.Fields(flags+common+onRanksDevice), more, []string{"--data", promptRows(t)})
			wantOut, out := t.TempDir(), t.TempDir()
			want := typed(t, "", false, append(args, "--out", wantOut))
			got := finish(t, ranks(t, l, 3, "", append(args, "--shard", "on", "--out", out)...), nil)
			require.Len(t, got.lines(t, "step"), 2)
			require.Contains(t, got.out, `"sharded":true`)
			samples := func(dir string) string {
				text, err := os.ReadFile(filepath.Join(dir, "samples.jsonl"))
				require.NoError(t, err)
				return string(text)
			}
			require.Equal(t, samples(wantOut), samples(out), flags)
			for i, step := range want.lines(t, "step") {
				require.InDelta(t, step.Loss, got.lines(t, "step")[i].Loss, 2e-6, "%s: terms of about 1, which may cancel", flags)
				require.InEpsilon(t, step.GradNorm, got.lines(t, "step")[i].GradNorm, 2e-5, flags)
			}
			for i, e := range want.objects(t, "eval") {
				require.Equal(t, e["score"], got.objects(t, "eval")[i]["score"], flags)
			}
		}
	})
}

// The ranks that still work need the weights of one that has failed, and the checkpoint needs every shard.
func TestRanksWithShardsSaveWhenAScorerFails(t *testing.T) {
	mpitest.One(t, func(t *testing.T, l mpitest.Launcher) {
		for _, c := range []struct{ rank, flags, program, want string }{
			{"1", "--reward", "read -r line; echo '{\"reward\": 1}'; read -r line; echo '{\"reward\": 0}'; read -r line; echo '{\"reward\": 0}'", "the reward"},
			{"0", "--eval-split 0.2 --eval-every 1 --reward regex:e --score", "read -r line; echo '{\"reward\": 1}'", "the score"},
		} {
			// The program answers the first step, or the first evaluation. On one rank it then ends.
			program := filepath.Join(t.TempDir(), "reward.sh")
			script := fmt.Sprintf("%s\n[ $OMPI_COMM_WORLD_RANK$PMI_RANK = %s ] || while read -r line; do echo '{\"reward\": 0}'; done\n", c.program, c.rank)
			require.NoError(t, os.WriteFile(program, []byte(script), 0o600))
			args := append(strings.Fields(smallGRPO+onRanksDevice+" --steps 3 --full --lr 1e-4 --shard on "+c.flags), "cmd:sh "+shellWord(program))
			finish(t, ranks(t, l, 2, "", append(args, "--data", promptRows(t), "--out", t.TempDir())...), nil).requireFailure(t, exitFailed, c.want, "step-1.ckpt")
		}
	})
}

// Most of the time the other rank is within a step of its engine.
func TestRanksWithShardsStopWhileGenerating(t *testing.T) {
	mpitest.One(t, func(t *testing.T, l mpitest.Launcher) {
		args, pids := strings.Fields(smallGRPO+onRanksDevice+" --steps 1000 --max-tokens 40 --reward regex:e --shard on"), t.TempDir()
		cmd := ranks(t, l, 2, fmt.Sprintf("echo $$ > %s/$rank", shellWord(pids)), append(args, "--data", promptRows(t), "--out", t.TempDir())...)
		r := finish(t, cmd, func() {
			time.Sleep(30 * time.Millisecond)
			require.NoError(t, processOf(t, pids, 1).Signal(syscall.SIGTERM))
		})
		r.requireFailure(t, exitInterrupted, "interrupted", ".ckpt")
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
