package finetune

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func writeFile(t *testing.T, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// snapshot returns the digest of each file under dir, and "" for each folder.
func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		files[name] = ""
		if err == nil && !entry.IsDir() {
			files[name] = runDir(dir).digest(name)
		}
		return err
	}))
	return files
}

// brief returns a trial of one step, with held-out rows and a folder.
func brief(t *testing.T) *trial {
	tr := newFolderTrial()
	tr.Steps, tr.held, tr.Out, tr.Config = 1, tr.examples[:1], t.TempDir(), "steps: 1\n"
	return tr
}

func TestUsersFilesInTheWay(t *testing.T) {
	names := []string{
		metricsFile, recordFile, plotFile, configFile, "tokenizer.json", "chat_template.jinja",
		"best/adapter_config.json", "best/adapter_model.safetensors", "checkpoints/adapter/adapter_config.json", "checkpoints/step-1.ckpt",
	}
	tr := brief(t)
	for _, name := range names {
		for _, resume := range []bool{false, true} {
			tr.Out, tr.Resume = t.TempDir(), resume
			writeFile(t, tr.Out, name, "mine")
			before := snapshot(t, tr.Out)
			_, err := tr.plan(t)
			require.ErrorContains(t, err, "heddle did not write: "+name)
			require.Equal(t, before, snapshot(t, tr.Out))
		}
	}

	tr.Out, tr.Resume, tr.Overwrite = t.TempDir(), false, true
	for _, name := range names {
		writeFile(t, tr.Out, name, "mine")
	}
	tr.run(t)
	for _, name := range names {
		require.Equal(t, "mine", readFile(t, tr.Out, name+".bak"))
		require.NotEqual(t, "mine", readFile(t, tr.Out, name))
	}
}

func TestUsersFilesBesideTheRunStay(t *testing.T) {
	tr := brief(t)
	names := []string{cardFile, ".partial-notes", "checkpoints/adapter/notes.txt", "best/notes.txt", "next-run/notes.txt", "events.out.tfevents.1.host", "checkpoints/partial.tmp"}
	for _, name := range names {
		writeFile(t, tr.Out, name, "mine")
	}
	tr.run(t)
	names = append(names, "checkpoints/step-7.ckpt")
	writeFile(t, tr.Out, "checkpoints/step-7.ckpt", "mine")
	tr.Resume = true
	tr.run(t)
	tr.Resume, tr.Overwrite, tr.held = false, true, nil
	tr.run(t)
	for _, name := range names {
		require.Equal(t, "mine", readFile(t, tr.Out, name))
	}
	require.Equal(t, []string{"best/notes.txt"}, runDir(tr.Out).glob("best/*"), "the earlier run's best adapter is gone")
	require.Equal(t, []string{"next-run/notes.txt"}, runDir(tr.Out).glob("next-run/*"))
}

func TestEditsToTheAdapterSurviveResuming(t *testing.T) {
	tr := brief(t)
	tr.Steps = 2
	tr.interrupt(t, 1)
	writeFile(t, tr.Out, "chat_template.jinja", "mine")
	tr.Resume = true
	_, err := tr.plan(t)
	require.ErrorContains(t, err, "heddle did not write: chat_template.jinja")

	require.NoError(t, os.Remove(filepath.Join(tr.Out, "chat_template.jinja")))
	tr.run(t)
	writeFile(t, tr.Out, "chat_template.jinja", "edited")
	require.Empty(t, tr.run(t).steps)
	require.Equal(t, "edited", readFile(t, tr.Out, "chat_template.jinja"))
}

func TestFileThatComesDuringTheRunStays(t *testing.T) {
	tr := brief(t)
	tr.OnStep = func(Step) { writeFile(t, tr.Out, "tokenizer.json", "mine") }
	_, err := tr.attempt(t.Context(), t)
	require.ErrorContains(t, err, "heddle did not write: tokenizer.json")
	require.ErrorContains(t, err, "step-1.ckpt, from which --resume continues")
	require.Equal(t, "mine", readFile(t, tr.Out, "tokenizer.json"))
}

func TestModelsFolderIsRefused(t *testing.T) {
	tr := brief(t)
	require.NoError(t, os.CopyFS(tr.Out, os.DirFS(llama)))
	tr.model, tr.Overwrite = tr.Out, true
	before := snapshot(t, tr.Out)
	_, err := tr.plan(t)
	require.ErrorContains(t, err, "is a model's folder")
	require.ErrorContains(t, tr.CheckOut(), "is a model's folder")
	require.Equal(t, before, snapshot(t, tr.Out))
}

func TestFailedOverwriteChangesNothing(t *testing.T) {
	tr := brief(t)
	tr.run(t)
	before := snapshot(t, tr.Out)
	tr.Overwrite, tr.LR, tr.Steps, tr.SaveEvery = true, 1e30, 3, 1
	_, err := tr.attempt(t.Context(), t)
	require.ErrorIs(t, err, errNotFinite)
	require.Equal(t, before, snapshot(t, tr.Out))
}

func TestInterruptedOverwriteKeepsBothRuns(t *testing.T) {
	tr := brief(t)
	tr.Steps = 3
	want, _ := tr.unbroken(t)
	old := *tr
	old.Steps = 5
	old.run(t)
	before := snapshot(t, tr.Out)

	tr.Overwrite = true
	tr.interrupt(t, 2)
	require.Subset(t, snapshot(t, tr.Out), before)

	tr.Overwrite, tr.Resume, old.Resume = false, true, true
	_, err := old.plan(t)
	require.ErrorContains(t, err, "remove "+filepath.Join(tr.Out, nextDir))
	require.Len(t, tr.run(t).steps, 1)
	requireSameResult(t, want, tr.Out)
	require.NoDirExists(t, filepath.Join(tr.Out, nextDir))
	require.NoFileExists(t, runDir(tr.Out).checkpoints().Path(5))
	require.Empty(t, runDir(tr.Out).glob("*.bak"))
}

// The first release wrote no manifest, no tokenizer and no run.yaml.
func TestFolderOfTheFirstReleaseIsKnown(t *testing.T) {
	tr := brief(t)
	require.NoError(t, os.CopyFS(tr.Out, os.DirFS("testdata/format1/adamw")))
	for _, dir := range []string{".", interimDir} {
		require.NoError(t, os.CopyFS(filepath.Join(tr.Out, dir), os.DirFS("testdata/format1/adapter")))
	}
	writeFile(t, tr.Out, recordFile, `{"settings": {"the model's weights": "1234"}}`)
	tr.Overwrite = true
	tr.run(t)
	for name := range snapshot(t, tr.Out) {
		require.NotContains(t, name, ".bak")
	}
	require.NoFileExists(t, runDir(tr.Out).checkpoints().Path(3))
}
