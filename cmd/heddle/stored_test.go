package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// A failure here means that users would lose what they have stored. The files are
// never to be written again; their README has the commands that the tests repeat.
const (
	format2    = testdata + "format2"
	storedRuns = "finetune --json --device cpu --model model --eval-split 0.25 --batch 2 --accum 1 --steps 6 --save-every 3 --lr 0.01 --warmup 1 "
)

// These allow for another order of sums.
const (
	fp32Rounding = 2e-5
	bf16Rounding = 2e-3
)

func enterStoredRuns(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(format2)))
	t.Chdir(dir)
}

func storedMetrics(t *testing.T, run string) result {
	text, err := os.ReadFile(filepath.Join(run, "metrics.jsonl"))
	require.NoError(t, err)
	return result{out: string(text)}
}

func TestStoredRunsResume(t *testing.T) {
	for _, c := range []struct {
		run, flags string
		rounding   float64
	}{
		{"full", "--data text.jsonl --full --dtype bf16", bf16Rounding},
		{"dpo", "--data pairs.jsonl --rank 2 --dora", fp32Rounding},
		{"grpo", "--data prompts.jsonl --rank 2 --reward regex:e --max-tokens 3 --generations 4 --beta 0.1", fp32Rounding},
	} {
		t.Run(c.run, func(t *testing.T) {
			enterStoredRuns(t)
			want := storedMetrics(t, c.run).lines(t, "")
			require.Len(t, heddle(t, storedRuns+c.flags, "--resume", "--out", c.run).lines(t, "step"), 3)
			got := storedMetrics(t, c.run).lines(t, "")
			require.Len(t, got, len(want))
			for i, w := range want {
				require.InDelta(t, w.Loss, got[i].Loss, c.rounding*max(w.Loss, 1), "%s %d", w.Event, w.Step) // GRPO's is near 0
				require.InDelta(t, w.GradNorm, got[i].GradNorm, 10*c.rounding*w.GradNorm, "step %d", w.Step)
			}
		})
	}
}

func TestStoredWeightsGiveTheirLoss(t *testing.T) {
	enterStoredRuns(t)
	want := storedMetrics(t, "full").lines(t, "eval")
	const goOn = "--data text.jsonl --full --dtype bf16 --adapter last.ckpt --out next"
	got := heddle(t, storedRuns+goOn).lines(t, "eval")
	require.InEpsilon(t, want[len(want)-1].Loss, got[0].Loss, bf16Rounding)
}
