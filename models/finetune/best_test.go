package finetune

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/dataset"
)

// overfitting returns a trial whose held-out loss falls for a few steps and then rises.
func overfitting() *trial {
	tr := newFolderTrial()
	tr.Steps, tr.EvalEvery, tr.Patience, tr.Schedule = 100, 2, 2, "constant"
	tr.held = []dataset.Example{{Text: "the weaver counted seven bright lamps by the door"}}
	return tr
}

// lossOf returns the held-out loss of a saved adapter.
func (r *outcome) lossOf(t *testing.T, name string) float64 {
	t.Helper()
	adapter, err := r.model.LoadAdapter(t.Context(), name)
	require.NoError(t, err)
	e, err := Evaluate(t.Context(), r.dev, r.model, adapter, r.options.Eval, EvaluateOptions{})
	require.NoError(t, err)
	return e.Loss
}

func TestPatienceKeepsTheBestAdapter(t *testing.T) {
	tr := overfitting()
	want, whole := tr.unbroken(t)
	best := slices.MinFunc(whole.evals, func(a, b Evaluation) int { return cmp.Compare(a.Loss, b.Loss) })
	last := whole.evals[len(whole.evals)-1]
	require.Positive(t, best.Step)
	require.Len(t, whole.steps, best.Step+tr.Patience*tr.EvalEvery)
	got, _ := whole.Best()
	require.Equal(t, best, got)
	require.InEpsilon(t, best.Loss, whole.lossOf(t, filepath.Join(want, bestDir)), 1e-6)
	require.InEpsilon(t, last.Loss, whole.lossOf(t, want), 1e-6)
	require.Len(t, whole.notices, 2)
	require.Contains(t, whole.notices[0], "--patience")
	require.Contains(t, whole.notices[1], fmt.Sprintf("rose from %.4f after step %d to %.4f", best.Loss, best.Step, last.Loss))

	steps := tr.interrupt(t, best.Step).steps // before the best evaluation
	tr.Resume = true
	steps = append(steps, tr.interrupt(t, best.Step+tr.EvalEvery+1).steps...) // with some patience used up
	steps = append(steps, tr.run(t).steps...)
	require.Equal(t, whole.steps, steps)
	require.Empty(t, tr.run(t).steps, "a run that stopped early is finished")
	requireSameResult(t, want, tr.Out)
	require.Equal(t, snapshot(t, filepath.Join(want, bestDir)), snapshot(t, filepath.Join(tr.Out, bestDir)))
}

func TestPatienceNeedsNoFolder(t *testing.T) {
	r := overfitting().run(t)
	best, _ := r.Best()
	require.Len(t, r.steps, best.Step+4)
}

func TestWarmupRatio(t *testing.T) {
	for _, c := range []struct {
		ratio       float64
		steps, want int
	}{{0.03, 100, 3}, {0.07, 100, 7}, {0.03, 101, 4}, {0.03, 10, 1}, {1, 9, 9}, {0, 9, 0}} {
		require.Equal(t, c.want, Options{WarmupRatio: c.ratio}.warmupSteps(c.steps), c)
	}
}
