package finetune

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

// savedAdapter returns the folder of a new adapter for the trials' model.
func savedAdapter(t *testing.T, seed uint64) string {
	o, dir := newTrial().lora, t.TempDir()
	o.Seed = seed
	adapter, err := fixture.Load(t, llama, func(o *models.Options) { o.Tokenizer = "" }).NewAdapter(o)
	require.NoError(t, err)
	require.NoError(t, fixture.OpenCPU(t).Run(t.Context(), values(adapter.Vars())...))
	require.NoError(t, adapter.Save(dir))
	return dir
}

// Each of these decides a run's result, and none is in its checkpoints.
func TestResumeNoticesAnotherReferenceTeacherOrScore(t *testing.T) {
	first, second := savedAdapter(t, 1), savedAdapter(t, 2)
	tr := newTrial()
	tr.Out, tr.held, tr.adapter = t.TempDir(), tr.examples[:1], first
	teaching := func(adapter string) func(*models.Model) Objective {
		return func(student *models.Model) Objective {
			d := DefaultDistill(student)
			d.TeacherAdapter = fixture.LoadAdapter(t, student, adapter)
			return d
		}
	}
	tr.objective = teaching(first)
	tr.interrupt(t, 1)
	tr.Resume = true
	for want, change := range map[string]func(*trial){
		`the weights of --adapter was "fingerprint`:     func(tr *trial) { tr.adapter = second },
		`the teacher's adapter was "fingerprint`:        func(tr *trial) { tr.objective = teaching(second) },
		`--score was "none" and is now "a Go function"`: func(tr *trial) { tr.Score = byLength },
	} {
		other := *tr
		change(&other)
		_, err := other.plan(t)
		require.ErrorContains(t, err, want)
	}
	tr.adapter = savedAdapter(t, 1)
	r, err := tr.plan(t)
	require.NoError(t, err)
	require.Equal(t, 1, r.plan.Resumed, "a copy is the same adapter")
}

func TestAReferenceThatLacksATokenSaysSo(t *testing.T) {
	tr := newTrial()
	tr.model, tr.read.Preferences = "tiny", dataset.PairedPreferences
	tr.load = func(o *models.Options) { o.AddTokens = []string{"<x>"} }
	tr.examples = []dataset.Example{{Prompt: "a", Completion: "<x>", Rejected: "b"}}
	r, err := tr.plan(t)
	require.NoError(t, err)
	_, err = Evaluate(t.Context(), r.dev, r.model, r.adapter, r.data, EvaluateOptions{})
	require.ErrorIs(t, err, jit.ErrIndex)
	require.ErrorContains(t, err, "the reference lacks token 2048")
}

// The model has a spare row for the token, so the vocabulary does not grow.
func TestTheReferenceOfAFullRunHasItsAddedTokens(t *testing.T) {
	tr := newGRPOTrial()
	tr.model = "random:" + fixture.ModelFolder(t, fixture.Config(fixture.Object{"vocab_size": 2056}))
	tr.load = func(o *models.Options) { o.AddTokens = []string{"weaver"} }
	tr.lora, tr.Steps = models.AdapterOptions{Full: true}, 1
	r := tr.run(t)
	require.False(t, r.lora.ChangesVocabulary())
	require.NotNil(t, r.reference.snapshot)
	require.Less(t, r.steps[0].Metrics["kl"], 1e-8)
}
