package finetune

import (
	"context"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/tensor"
)

// custom is an objective whose parts a test gives. It edits the groups of SFT.
type custom struct {
	about Description
	edit  func([]Group) []Group
	loss  func(*Outputs) (*tensor.Tensor, Metrics)
}

func (c custom) Describe(*dataset.Dataset) (Description, error) { return c.about, nil }
func (c custom) Loss(out *Outputs) (*tensor.Tensor, Metrics)    { return c.loss(out) }

func (c custom) Groups(ctx context.Context, b *Batch) ([]Group, error) {
	groups, err := SFT{}.Groups(ctx, b)
	b.Report("rows", float64(len(b.Rows)))
	if c.edit != nil {
		groups = c.edit(groups)
	}
	return groups, err
}

// numbered gives each row its number as a value, and each target its id.
func numbered(groups []Group) []Group {
	for _, g := range groups {
		row := &g[0]
		row.Values, row.TargetValues = map[string]float32{"number": float32(row.Number)}, map[string][]float32{}
		for i, id := range row.IDs {
			if row.Targets[i] {
				row.TargetValues["id"] = append(row.TargetValues["id"], float32(id))
			}
		}
	}
	return groups
}

func TestAnObjectiveGetsMeansOverTheWholeStep(t *testing.T) {
	tr := newTrial()
	tr.Batch, tr.Steps, tr.held = len(tr.examples), 1, tr.examples
	tr.Objective = custom{edit: numbered, loss: func(out *Outputs) (*tensor.Tensor, Metrics) {
		hidden := out.Hidden().Cast(tensor.F32)
		perRow := out.RowSums(out.LogProbs().Neg().Add(hidden.Mul(hidden).Mean(1))).Div(out.RowLengths())
		return perRow.Mul(out.Value("number")), Metrics{
			"id": out.TargetValue("id"), "number": out.PerTarget(out.Value("number")), "ids": out.RowSums(out.TargetValue("id")), "loss": perRow,
		}
	}}
	whole, err := tr.plan(t)
	require.NoError(t, err)
	loss, grad := whole.gradient(t)

	var ids, numbers, targets float64
	for i := range whole.data.Len() {
		row, err := whole.data.Row(i)
		require.NoError(t, err)
		for _, id := range row.IDs[1:] {
			ids, numbers, targets = ids+float64(id), numbers+float64(i), targets+1
		}
	}
	tr.Out, tr.adjust = t.TempDir(), func(j *Job) { j.plan.PassTokens, j.passTokens = 32, 32 }
	parted, err := tr.plan(t)
	require.NoError(t, err)
	partedLoss, partedGrad := parted.gradient(t)
	require.InEpsilon(t, loss, partedLoss, 1e-5)
	requireNear(t, grad, partedGrad, 1e-5)

	require.NoError(t, parted.Run(t.Context()))
	want := map[string]float64{"id": ids / targets, "number": numbers / targets, "ids": ids / 8, "rows": 8}
	for _, line := range metrics(t, tr.Out) {
		for name, value := range want {
			require.InEpsilon(t, value, line[name], 1e-6, name)
		}
	}
	require.InEpsilon(t, loss, metrics(t, tr.Out)[1]["loss"], 1e-5, "a metric cannot hide the loss")
}

func TestAFaultyObjectiveIsRefused(t *testing.T) {
	reads := func(out *Outputs) (*tensor.Tensor, Metrics) { return out.LogProbs().Mul(out.TargetValue("w")), nil }
	for want, c := range map[string]custom{
		"neither [targets] nor": {loss: func(out *Outputs) (*tensor.Tensor, Metrics) { return out.LogProbs().Sum(), nil }},
		`TargetValues["w"]`:     {loss: reads},
		`Values["w"]`: {loss: func(out *Outputs) (*tensor.Tensor, Metrics) {
			return out.RowSums(out.LogProbs()).Mul(out.Value("w")), nil
		}},
		"groups of 2 rows": {loss: SFT{}.Loss, about: Description{GroupRows: 2}},
		"made 4 groups":    {loss: SFT{}.Loss, edit: func(groups []Group) []Group { return slices.Repeat(groups, 2) }},
		"made 0 groups":    {loss: SFT{}.Loss, edit: func([]Group) []Group { return nil }},
	} {
		tr := newTrial()
		tr.Objective = c
		r, err := tr.plan(t)
		if err == nil {
			err = r.Run(t.Context())
		}
		require.ErrorContains(t, err, want)
	}
}

// onlineDPO runs the reference in each step, on the rows that share their prompts.
type onlineDPO struct{ DPO }

func (d onlineDPO) Loss(out *Outputs) (*tensor.Tensor, Metrics) {
	return out.RowSums(out.Reference().LogProbs()).Sub(out.Value("reference")).Abs().Add(out.RowSums(out.LogProbs()).MulConst(0)), nil
}

// The window holds any pair, but not a micro-batch.
func TestTheReferenceSharesPromptsUnderASlidingWindow(t *testing.T) {
	tr := methodTrials(t)["dpo"]
	tr.model = "random:" + fixture.ModelFolder(t, fixture.Config(fixture.Object{"model_type": "mistral", "sliding_window": 100}))
	tr.Objective, tr.Batch, tr.Steps = onlineDPO{DefaultDPO()}, 8, 1
	r := tr.run(t)
	require.True(t, r.pairs)
	require.Less(t, r.steps[0].Loss, 1e-4)
}

func TestDefaultLRKnowsAMethodInAnyForm(t *testing.T) {
	for _, o := range []Objective{DPO{}, &KTO{}, &GRPO{}, onlineDPO{}} {
		require.Equal(t, []float64{1e-5, 1e-6}, []float64{DefaultLR(o, false), DefaultLR(o, true)}, "%T", o)
	}
	require.Equal(t, []float64{2e-4, 2e-5}, []float64{DefaultLR(Distill{}, false), DefaultLR(nil, true)})
}

// methodTrials returns a trial for each method but SFT.
func methodTrials(t *testing.T) map[string]*trial {
	trials := map[string]*trial{"dpo": newTrial(), "kto": newTrial(), "grpo": newGRPOTrial(), "distill": newTrial()}
	for name, mode := range map[string]dataset.PreferenceMode{"dpo": dataset.PairedPreferences, "kto": dataset.LabelledPreferences} {
		tr := trials[name]
		tr.read.Preferences = mode
		for i, x := range tr.examples {
			tr.examples[i] = dataset.Example{Prompt: x.Text, Completion: "ferry", Rejected: "robot"}
		}
	}
	tr := trials["distill"]
	for i, x := range tr.examples {
		tr.examples[i] = dataset.Example{Messages: chatOf(x.Text, "12")[:1+i%2]} // every other one is sampled
	}
	tr.read.Prompts = dataset.AllPrompts
	tr.objective = func(student *models.Model) Objective {
		load := models.DefaultOptions()
		load.DType, load.Quant = student.DType(), "int4"
		teacher, err := models.Load(t.Context(), llama, load)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, teacher.Close()) })
		d := DefaultDistill(teacher)
		d.Generate.MaxTokens = 4
		return d
	}
	return trials
}

func TestEveryMethodResumesIdentically(t *testing.T) {
	for name, tr := range methodTrials(t) {
		t.Run(name, func(t *testing.T) {
			tr.examples, tr.lora.Modules = tr.examples[:3], newFolderTrial().lora.Modules
			tr.Steps, tr.held, tr.EvalEvery = 5, tr.examples[:2], 2
			tr.adjust = func(j *Job) { j.overlap = true }
			want, whole := tr.unbroken(t)
			steps := tr.interrupt(t, 2).steps
			tr.Resume = true
			require.Equal(t, whole.steps, append(steps, tr.run(t).steps...))
			requireSameResult(t, want, tr.Out)
			if whole.training.Samples {
				require.Equal(t, readFile(t, want, samplesFile), readFile(t, tr.Out, samplesFile))
			}
			if whole.training.Reference {
				require.InDelta(t, map[string]float64{"dpo": math.Ln2, "kto": 0.5}[name], whole.evals[0].Loss, 1e-5)
				require.Zero(t, whole.evals[0].Metrics["accuracy"])
				require.Less(t, whole.evals[3].Loss, whole.evals[0].Loss-0.01)
			}

			tr.Objective, tr.objective = custom{loss: SFT{}.Loss}, nil
			_, err := tr.plan(t)
			require.ErrorContains(t, err, `--method was "`+name+`"`)
		})
	}
}

func TestEveryMethodTrainsAllWeightsAndDoRA(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it takes eight runs; set HEDDLE_SLOW=1")
	}
	for _, full := range []bool{true, false} {
		for name, tr := range methodTrials(t) {
			tr.lora.Full, tr.lora.DoRA, tr.lora.Dropout, tr.Steps, tr.LR = full, !full, 0, 2, 1e-3
			r := tr.run(t)
			require.Positive(t, r.steps[0].GradNorm, name)
			switch name {
			case "dpo":
				require.InDelta(t, math.Ln2, r.steps[0].Loss, 1e-5)
				require.Positive(t, r.steps[1].Metrics["margin"])
				require.Nil(t, r.reference.model, "the reference has no weights")
			case "grpo":
				require.InDelta(t, 0, r.steps[0].Metrics["kl"], 1e-6)
				require.Greater(t, r.steps[1].Metrics["kl"], 1e-5)
				require.Less(t, r.steps[1].Metrics["logprob_gap"], 1e-4, "the engine has seen the update")
			}
		}
	}
}
