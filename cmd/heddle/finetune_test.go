package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const onLlama = " --json --device cpu --model " + llama

// The figures are those of transformers 5.17.0's Trainer with PEFT 0.18.1. The
// data has ten rows, so every third step is a short one.
func TestAgreesWithTrainer(t *testing.T) {
	out, data := t.TempDir(), " --data "+testdata+"text.jsonl"
	steps := heddle(t, "finetune --shuffle=false --batch 2 --accum 2 --steps 8 --lr 4e-3 --warmup 2 --schedule cosine --weight-decay 0.5 --clip 0.3"+
		onLlama+data, "--adapter", testdata+"llama-lora", "--out", out).lines(t, "step")
	want := []line{
		{Loss: 0.8726717, GradNorm: 0.7007105, LR: 0},
		{Loss: 0.8954228, GradNorm: 0.8232393, LR: 0.002},
		{Loss: 2.9175544, GradNorm: 1.5223558, LR: 0.004},
		{Loss: 0.7893029, GradNorm: 0.2527565, LR: 0.0037320508},
		{Loss: 0.7589561, GradNorm: 0.3065123, LR: 0.003},
		{Loss: 2.7491930, GradNorm: 1.0284245, LR: 0.002},
		{Loss: 0.7609053, GradNorm: 0.1706315, LR: 0.001},
		{Loss: 0.7257383, GradNorm: 0.2628506, LR: 0.0002679492},
	}
	require.Len(t, steps, len(want))
	for i, s := range steps {
		require.InEpsilon(t, want[i].Loss, s.Loss, 2e-5)
		require.InEpsilon(t, want[i].GradNorm, s.GradNorm, 1e-4)
		require.InDelta(t, want[i].LR, s.LR, 1e-10)
	}
	tuned := heddle(t, "eval"+onLlama+data, "--adapter", out).lines(t, "eval")[0]
	require.Equal(t, 1202, tuned.Targets)
	require.InEpsilon(t, 0.9618903, tuned.Loss, 2e-5)
}

func TestFinetuneThenEval(t *testing.T) {
	out, data := filepath.Join(t.TempDir(), "new"), eightRows(t)
	train := func(flags string) result {
		return heddle(t, "finetune --batch 3 --accum 1 --epochs 1.5 --lr 0.01 --rank 2"+onLlama+flags, "--data", data, "--eval-data", data, "--out", out)
	}
	r := train(" --profile")
	all, steps, evals := r.lines(t, ""), r.lines(t, "step"), r.lines(t, "eval")
	plan, done := all[0], all[len(all)-1]
	require.Equal(t, []string{"plan", "done", out}, []string{plan.Event, done.Event, done.Out})
	require.Positive(t, done.PeakBytes)
	require.Contains(t, r.err, "training "+grouped(int64(plan.Trainable))+" parameters")
	require.Contains(t, r.err, "dtype: fp32, since")
	require.Regexp(t, `step 5/5: loss \d\.\d+, \d+ tokens/s, [\d.]+[KM]iB, 0s left`, r.err)

	require.Len(t, steps, plan.Steps)
	tokens, ofStep := 0, 0.0
	for i, s := range steps {
		require.Equal(t, i+1, s.Step)
		require.InDelta(t, 0.01*float64(5-i)/5, s.LR, 1e-12)
		require.Positive(t, s.MS)
		tokens += s.Tokens
	}
	require.Equal(t, plan.Tokens, tokens)
	for _, k := range r.lines(t, "profile") {
		ofStep += k.OfStep
		require.InDelta(t, k.FloorMS/k.MS, k.Share, 1e-9)
		if strings.HasPrefix(k.Ops, "attention") {
			require.Positive(t, k.FloorMS)
		}
	}
	require.InDelta(t, 1, ofStep, 1e-9)

	logged, err := os.ReadFile(filepath.Join(out, "metrics.jsonl"))
	require.NoError(t, err)
	require.Equal(t, len(steps)+len(evals), strings.Count(string(logged), "\n"))
	require.Contains(t, r.out, string(logged))

	// The adapter names its own base.
	saved := heddle(t, "eval --json --rows --device cpu --adapter", out, "--data", data)
	require.Len(t, saved.lines(t, "row"), 8)
	require.InEpsilon(t, evals[1].Loss, saved.lines(t, "eval")[0].Loss, 1e-6)
	require.Less(t, evals[1].Loss, evals[0].Loss)

	refused := train("")
	refused.requireFailure(t, exitFailed, "--overwrite")
	require.Equal(t, 1, strings.Count(refused.err, "\n"), "it is refused before any work")
	require.Equal(t, evals, train(" --overwrite").lines(t, "eval"))
}

func TestRowWithoutTargets(t *testing.T) {
	long := fields{"prompt": strings.Repeat("~", 100), "completion": "cut off"}
	train := func(out string, rows ...fields) result {
		return heddle(t, "finetune --max-length 64"+onLlama, "--out", out, "--data", dataFile(t, rows...))
	}
	r := train(t.TempDir(), fields{"prompt": "a", "completion": "b"}, long)
	require.Positive(t, r.lines(t, "step")[0].Loss)
	require.Contains(t, r.err, "line 2")

	out := t.TempDir()
	train(out, long).requireFailure(t, exitFailed, "--max-length")
	require.NoFileExists(t, filepath.Join(out, "adapter_model.safetensors"))
}

func TestDryRunNeedsNoCard(t *testing.T) {
	heddle(t, "finetune --dry-run --target sm_80 --max-memory 1MiB --model", llama).requireFailure(t, exitFailed, "needs", "there is 1MiB", "--max-memory")

	t.Chdir(t.TempDir())
	const job = "finetune --dry-run --json --model random:smollm2-135m --data random:2048 --batch 2 --accum 1 --steps 5 "
	r := heddle(t, job+"--target sm_75 --max-memory 15GiB")
	require.Equal(t, []line{{Event: "plan", Target: "sm_75", Steps: 5, Tokens: 5 * 4096, Trainable: 4_884_480, PassTokens: 4096}}, r.lines(t, ""))
	require.Contains(t, r.err, "dtype: fp16")
	require.NoDirExists(t, "out")
}

func TestKernels(t *testing.T) {
	out := t.TempDir()
	kernels := heddle(t, "kernels --json --target sm_80 --overwrite --save-every 5 --data random:128 --model", llama, "--out", out).lines(t, "kernel")
	tensorCores := false
	for _, k := range kernels {
		ptx, err := os.ReadFile(k.File)
		require.NoError(t, err)
		require.Contains(t, string(ptx), ".target sm_80")
		require.NotEmpty(t, k.Ops)
		tensorCores = tensorCores || strings.Contains(string(ptx), "mma.sync")
	}
	require.True(t, tensorCores)
}
