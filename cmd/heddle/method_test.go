package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/test/mpitest"
)

// methodRows returns a file of five rows, each with a prompt and the columns that more gives for its index.
func methodRows(t *testing.T, more func(i int) fields) string {
	var rows []fields
	for i := range 5 {
		rows = append(rows, more(i))
		rows[i]["prompt"] = fmt.Sprintf("the weaver counted %d", 7*i)
	}
	return dataFile(t, rows...)
}

func pairRows(t *testing.T) string {
	return methodRows(t, func(i int) fields { return fields{"chosen": " red spools", "rejected": strings.Repeat(" boats", i+1)} })
}

func labelledRows(t *testing.T) string {
	return methodRows(t, func(i int) fields { return fields{"completion": strings.Repeat(" keys", i+1), "label": i%2 == 0} })
}

func promptRows(t *testing.T) string { return methodRows(t, func(int) fields { return fields{} }) }

// objects is lines for fields that a method adds.
func (r result) objects(t *testing.T, event string) (found []fields) {
	t.Helper()
	require.Zero(t, r.status, r.err)
	for text := range strings.Lines(r.out) {
		var object fields
		require.NoError(t, json.Unmarshal([]byte(text), &object))
		if object["event"] == event {
			found = append(found, object)
		}
	}
	return found
}

func TestTheMethodFollowsTheColumnsAndFlags(t *testing.T) {
	for _, c := range []struct {
		method, flags, data, metric string
		lr                          float64
	}{
		{"dpo", "--loss ipo", pairRows(t), "margin", 1e-5},
		{"kto", "--full", labelledRows(t), "accuracy", 1e-6},
		{"grpo", "--reward regex:e --reward regex:o --reward-weights 1,2 --max-tokens 3", promptRows(t), "reward_2", 1e-5},
		{"distill", "--teacher " + llama + " --teacher-quant int8 --max-tokens 3", promptRows(t), "completion_tokens", 2e-4},
	} {
		out := t.TempDir()
		r := heddle(t, "finetune --steps 1 --batch 2 --accum 1 "+c.flags+onLlama, "--data", c.data, "--out", out)
		require.Equal(t, c.method, r.objects(t, "plan")[0]["method"])
		require.Contains(t, r.err, "method: "+c.method+", since")
		step := r.objects(t, "step")[0]
		require.Contains(t, step, c.metric)
		require.InDelta(t, c.lr, step["lr"], 0)

		again := heddle(t, "finetune --json --config", filepath.Join(out, "run.yaml"), "--out", t.TempDir()).objects(t, "step")[0]
		again["ms"] = step["ms"]
		require.Equal(t, step, again)
	}
}

func TestWrongMethodFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	for args, want := range map[string]string{
		"--method dpo --loss dapo":           "sigmoid",
		"--method dpo --beta 0":              "--beta",
		"--method sft --reward exact":        "--method grpo",
		"--reward exact --teacher tiny":      "--method distill",
		"--reward exact --generations 1":     "--generations",
		"--reward exact --temperature 0":     "--temperature",
		"--reward exact --reward-weights 1,": "--reward-weights",
		"--reward exactly":                   "regex",
		"--method grpo":                      "--reward",
		"--method distill":                   "--teacher",
		"--teacher tiny --beta 2":            "--beta",
		"--max-tokens 5":                     "--score",
		"--score exact --data rows.jsonl":    "--eval-split",
	} {
		heddle(t, "finetune "+args).requireFailure(t, exitUsage, want)
	}
}

func TestDataThatDoesNotSuitTheMethod(t *testing.T) {
	try := func(flags, data string) result {
		return heddle(t, "finetune --dry-run "+flags+onLlama, "--data", data)
	}
	try("--method sft", pairRows(t)).requireFailure(t, exitFailed, "--method dpo")
	try("--method dpo", labelledRows(t)).requireFailure(t, exitFailed, "--method kto")
	try("--beta 0.2", eightRows(t)).requireFailure(t, exitFailed, "the method is sft")
	try("--teacher tiny", eightRows(t)).requireFailure(t, exitFailed, "another vocabulary")
	try("--reward regex:a --reward exact", eightRows(t)).requireFailure(t, exitFailed, "--answer-field")
}

func TestDataShowsWhatIsPreferred(t *testing.T) {
	shown := heddle(t, "data --limit 1 --model "+llama, "--data", pairRows(t)).out
	require.Regexp(t, `(?s)row 1, chosen: .*⟦ red spools<\|eot_id\|>⟧.*row 1, rejected: .*⟦ boats<\|eot_id\|>⟧`, shown)
	require.Contains(t, heddle(t, "data --json --model "+llama, "--data", pairRows(t)).objects(t, "row")[0], "rejected_mask")
	require.Equal(t, false, heddle(t, "data --json --model "+llama, "--data", labelledRows(t)).objects(t, "row")[1]["label"])
	require.Contains(t, heddle(t, "data --model "+llama, "--data", labelledRows(t)).err, "method: kto")
}

func TestEvalGivesTheHeldOutFiguresOfARun(t *testing.T) {
	for _, data := range []string{pairRows(t), labelledRows(t)} {
		out := t.TempDir()
		held := heddle(t, "finetune --steps 3 --lr 2e-3 --adapter "+llama+"-lora"+onLlama, "--data", data, "--eval-data", data, "--out", out).objects(t, "eval")[1]
		r := heddle(t, "eval --rows --reference "+llama+"-lora"+onLlama, "--data", data, "--adapter", out)
		require.Len(t, r.objects(t, "row"), 5)
		require.Positive(t, held["margin"])
		for _, name := range []string{"loss", "margin", "accuracy"} {
			require.InEpsilon(t, held[name], r.objects(t, "eval")[0][name], 1e-4, name)
		}
	}
	alone := heddle(t, "eval"+onLlama, "--data", pairRows(t))
	require.InEpsilon(t, math.Ln2, alone.objects(t, "eval")[0]["loss"], 1e-5)
	require.Contains(t, alone.err, "--reference")
}

// rewardProgram rewards long lines, and does what fault says in place of its thirteenth answer.
func rewardProgram(t *testing.T, fault string) string {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("the reward program needs sh")
	}
	return `cmd:sh -c 'n=0; while read -r l; do n=$((n+1)); [ $n = 13 ] && ` + fault + `; echo "{\"reward\": ${#l}}"; done'`
}

const smallGRPO = "finetune --batch 2 --accum 1 --generations 3 --max-tokens 3 --lr 1e-2 --beta 0.1 --rank 4" + onLlama

func TestARewardProgramThatFailsLeavesACheckpoint(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it waits for a program that hangs; set HEDDLE_SLOW=1")
	}
	data := promptRows(t)
	for fault, want := range map[string]string{"exit 4": "exit status 4", "echo nonsense": "nonsense", "sleep 60": "--score-timeout"} {
		args := []string{"--data", data, "--out", t.TempDir()}
		if fault == "sleep 60" {
			args = append(args, "--score-timeout", "3s")
		}
		heddle(t, smallGRPO+" --steps 3", append(args, "--reward", rewardProgram(t, fault))...).requireFailure(t, exitFailed, want, "step-2.ckpt")
		require.Len(t, heddle(t, smallGRPO+" --steps 3 --resume", append(args, "--reward", rewardProgram(t, ":"))...).lines(t, "step"), 1)
	}
}

func TestAKilledGRPORunResumesToTheSameAdapter(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it takes three runs of twelve steps; set HEDDLE_SLOW=1")
	}
	args := append(strings.Fields(smallGRPO+" --steps 12 --save-every 2 --resume"), "--data", promptRows(t), "--reward", rewardProgram(t, ":"))
	want, out := alone(t, args), t.TempDir()
	cmd := exec.CommandContext(t.Context(), os.Args[0], append(args, "--out", out)...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	require.NotZero(t, finish(t, cmd, func() { require.NoError(t, cmd.Process.Kill()) }).status)
	require.Less(t, len(typed(t, "", false, append(args, "--out", out)).lines(t, "step")), 12)
	for _, name := range []string{"adapter_model.safetensors", "samples.jsonl"} {
		a, err := os.ReadFile(filepath.Join(want, name))
		require.NoError(t, err)
		b, err := os.ReadFile(filepath.Join(out, name))
		require.NoError(t, err)
		require.Equal(t, a, b, name)
	}
}

func TestRanksGiveEachMethodsRunOfOneProcess(t *testing.T) {
	mpitest.One(t, func(t *testing.T, l mpitest.Launcher) {
		common := " --steps 3 --eval-split 0.2" + onRanksDevice
		for _, args := range [][]string{
			append(strings.Fields("finetune --batch 2 --accum 1 --lr 1e-3"+onLlama+common), "--data", pairRows(t)),
			append(strings.Fields("finetune --batch 2 --accum 1 --lr 1e-3"+onLlama+common), "--data", labelledRows(t)),
			append(strings.Fields(smallGRPO+common+" --lr 1e-3 --loss cispo --score regex:e"), "--data", promptRows(t), "--reward", rewardProgram(t, ":")),
		} {
			want := typed(t, "", false, append(args, "--out", t.TempDir()))
			got := finish(t, ranks(t, l, 3, "", append(args, "--out", t.TempDir())...), nil)
			for _, event := range []string{"step", "eval"} {
				require.Len(t, got.objects(t, event), len(want.objects(t, event)))
				for i, line := range want.objects(t, event) {
					for _, name := range []string{"loss", "grad_norm", "reward", "score", "kl"} {
						if value, ok := line[name].(float64); ok {
							require.InDelta(t, value, got.objects(t, event)[i][name], 1e-3*max(math.Abs(value), 0.1), "%s of %v", name, line)
						}
					}
				}
			}
		}
	})
}
