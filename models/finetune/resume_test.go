package finetune

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/tensor"
)

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

// metrics returns a folder's lines, without their times.
func metrics(t *testing.T, dir string) (lines []map[string]any) {
	t.Helper()
	for text := range strings.Lines(readFile(t, dir, metricsFile)) {
		var line map[string]any
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		delete(line, "ms")
		lines = append(lines, line)
	}
	return lines
}

func requireSameResult(t *testing.T, want, got string) {
	t.Helper()
	digest := func(dir, name string) [sha256.Size]byte { return sha256.Sum256([]byte(readFile(t, dir, name))) }
	for _, name := range []string{adapterFile, plotFile, cardFile} {
		require.Equal(t, digest(want, name), digest(got, name), name)
	}
	require.Equal(t, metrics(t, want), metrics(t, got))
	events, err := filepath.Glob(filepath.Join(got, "events.*"))
	require.NoError(t, err)
	require.Len(t, events, 1)
}

// unbroken runs tr, and gives it a new folder.
func (tr *trial) unbroken(t *testing.T) (dir string, r *outcome) {
	dir = t.TempDir()
	tr.Out = dir
	r = tr.run(t)
	tr.Out = t.TempDir()
	return dir, r
}

func TestResumeIsIdentical(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.F32, tensor.F16} {
		tr := newFolderTrial()
		tr.Steps, tr.held, tr.EvalEvery, tr.dtype = 12, tr.examples[:2], 4, dtype
		tr.adjust = func(j *Job) {
			j.overlap = true
			if j.plan.Resumed == 0 {
				j.scale.factor *= 1 << 8 // so that in fp16 it has changed by the checkpoint
			}
		}
		want, whole := tr.unbroken(t)

		steps := tr.interrupt(t, 4).steps // at an epoch's end, and before its evaluation
		tr.Resume = true
		steps = append(steps, tr.interrupt(t, 6).steps...)
		steps = append(steps, tr.run(t).steps...)
		require.Equal(t, whole.steps, steps)
		requireSameResult(t, want, tr.Out)
	}
}

func TestResumeSkipsADamagedCheckpoint(t *testing.T) {
	tr := newFolderTrial()
	tr.Steps, tr.SaveEvery = 6, 2
	want, _ := tr.unbroken(t)
	store := tr.interrupt(t, 4).folder.checkpoints()
	require.NoError(t, os.Truncate(store.Path(4), int64(len(readFile(t, store.Path(4)))/2)))

	tr.Resume = true
	r := tr.run(t)
	require.Len(t, r.notices, 1)
	require.Contains(t, r.notices[0], "step-4.ckpt: the checkpoint is damaged")
	require.Equal(t, 3, r.steps[0].Step)
	requireSameResult(t, want, tr.Out)

	for _, step := range []int{4, 6} {
		require.NoError(t, os.Truncate(store.Path(step), 100))
	}
	_, err := tr.plan(t)
	require.ErrorContains(t, err, "no whole checkpoint")
}

func TestResumeAfterAFailedSave(t *testing.T) {
	tr := newFolderTrial()
	tr.Steps, tr.SaveEvery = 6, 2
	want, _ := tr.unbroken(t)
	obstacle := runDir(tr.Out).checkpoints().Path(4)
	tr.OnStep = func(s Step) {
		if s.Step == 3 {
			require.NoError(t, os.Mkdir(obstacle, 0o700))
		}
	}
	_, err := tr.attempt(t.Context(), t)
	require.ErrorContains(t, err, "saving the checkpoint of step 4")
	require.ErrorContains(t, err, "step-2.ckpt")

	require.NoError(t, os.Remove(obstacle))
	tr.Resume, tr.OnStep = true, nil
	tr.run(t)
	requireSameResult(t, want, tr.Out)
}

func TestCheckpointComesWithTime(t *testing.T) {
	tr := newFolderTrial()
	var job *Job
	tr.Steps, tr.Out, tr.adjust = 6, t.TempDir(), func(j *Job) { job = j }
	tr.OnStep = func(s Step) {
		if s.Step == 2 {
			job.folder.dueAt = job.folder.dueAt.Add(-saveInterval)
		}
	}
	steps, err := tr.run(t).folder.checkpoints().Steps()
	require.NoError(t, err)
	require.Equal(t, []int{3, 6}, steps)
}

func TestResumeNamesTheDifference(t *testing.T) {
	first := newFolderTrial()
	first.Out = t.TempDir()
	first.interrupt(t, 1)
	first.Resume = true
	for want, change := range map[string]func(*trial){
		`--lr was "0.01" and is now "0.02"`:        func(tr *trial) { tr.LR = 0.02 },
		`--rank was "4" and is now "2"`:            func(tr *trial) { tr.lora.Rank = 2 },
		`--dtype was "fp32" and is now "bf16"`:     func(tr *trial) { tr.dtype = tensor.BF16 },
		`--adapter was "none" and is now "other"`:  func(tr *trial) { tr.AdapterName = "other" },
		`--eval-data or --eval-split was "none"`:   func(tr *trial) { tr.held = tr.examples },
		`--data, as tokenised was "8 rows`:         func(tr *trial) { tr.examples = append(tr.examples[1:8:8], tr.examples[0]) },
		`--epochs, in steps was "4" and is now "9`: func(tr *trial) { tr.Steps = 9 },
	} {
		tr := *first
		change(&tr)
		_, err := tr.plan(t)
		require.ErrorContains(t, err, want)
		require.Equal(t, 1, strings.Count(err.Error(), " was "), err)
	}
	require.Equal(t, 2, first.run(t).steps[0].Step, "refusals leave the run as it was")
}

func TestFolderIsGuarded(t *testing.T) {
	tr := newFolderTrial()
	tr.Out = t.TempDir()
	refused := func(want string) {
		t.Helper()
		_, err := tr.plan(t)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, tr.CheckOut(), want)
	}
	holder, err := tr.plan(t)
	require.NoError(t, err)
	refused("another run is using")
	require.NoError(t, holder.Close())

	tr.interrupt(t, 2)
	refused("stopped after step 2")

	readme := filepath.Join(tr.Out, cardFile)
	require.NoError(t, os.WriteFile(readme, []byte("mine"), 0o600))
	tr.Overwrite = true
	require.Len(t, tr.run(t).steps, tr.Steps)
	require.Equal(t, "mine", readFile(t, readme))
	tr.Overwrite = false
	refused(fmt.Sprintf("%s holds an adapter", tr.Out))
}
