package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDemo(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("the whole demo takes some seconds; set HEDDLE_SLOW=1")
	}
	t.Chdir(t.TempDir())
	r := heddle(t, "finetune --json")
	evals, answers := r.lines(t, "eval"), r.lines(t, "sample")
	require.Less(t, evals[1].Loss, evals[0].Loss/2)
	require.NotContains(t, answers[0].Text, "matey")
	require.Regexp(t, `^Arr! .*, matey!$`, answers[1].Text)
	require.NotContains(t, heddle(t, "data").out, demoPrompt)
}

func TestDemoReplacesOnlyItsOwnOutput(t *testing.T) {
	data := eightRows(t)
	t.Chdir(t.TempDir())
	const short = "finetune --json --device cpu --steps 1 --batch 1 --accum 1 --eval-split 0.01"
	for range 2 {
		require.Len(t, heddle(t, short).lines(t, "sample"), 2)
	}
	heddle(t, short, "--data", data).requireFailure(t, exitFailed, "--overwrite")
	require.Empty(t, heddle(t, short, "--data", data, "--overwrite").lines(t, "sample"))
	heddle(t, short).requireFailure(t, exitFailed, "--overwrite")
}
