package finetune

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

func TestMicroBatchesChangeNoResult(t *testing.T) {
	tr := newTrial()
	tr.examples = []dataset.Example{
		{Prompt: strings.Repeat("an old loom ", 6), Completion: "a"},
		{Prompt: "a", Completion: strings.Repeat(" 12 red spools", 6)},
	}
	for _, dropout := range []float64{0, 0.5} {
		tr.lora.Dropout = dropout
		r, err := tr.plan(t)
		require.NoError(t, err)
		loss, grad := r.gradient(t)
		r.plan.PassTokens = 1 // a micro-batch for each row
		splitLoss, splitGrad := r.gradient(t)
		require.InEpsilon(t, loss, splitLoss, 1e-6)
		requireNear(t, grad, splitGrad, 1e-5)
		if dropout > 0 {
			continue
		}
		var rows []Evaluation
		_, err = Evaluate(t.Context(), r.dev, r.model, r.adapter, r.data, EvaluateOptions{
			OnRow: func(e Evaluation) { rows = append(rows, e) },
		})
		require.NoError(t, err)
		a, b := float64(rows[0].Targets), float64(rows[1].Targets)
		require.Greater(t, b, 5*a)
		require.InEpsilon(t, (a*rows[0].Loss+b*rows[1].Loss)/(a+b), loss, 1e-6, "every target weighs the same")
	}
}

func TestBackwardPassHasTheForwardMask(t *testing.T) {
	tr := newTrial()
	tr.lora.Dropout = 0.5
	r, err := tr.plan(t)
	require.NoError(t, err)
	_, grad := r.gradient(t)
	for _, c := range []struct {
		recompute string
		unfused   bool
	}{{"on", false}, {"off", true}, {"on", true}} {
		tr.Recompute, tr.device.Unfused = c.recompute, c.unfused
		other, err := tr.plan(t)
		require.NoError(t, err)
		require.Equal(t, c.recompute == "on", other.plan.Recomputed > 0)
		_, otherGrad := other.gradient(t)
		requireNear(t, grad, otherGrad, 1e-5)
	}

	// Along the gradient, the loss's slope is the gradient's length.
	lossAfter := func(move float64) float64 {
		rest := grad
		for _, w := range r.params.weights {
			v := w.Value()
			direction := tensor.FromSlice(rest[:v.Size()], v.Shape()...)
			rest = rest[v.Size():]
			require.NoError(t, r.dev.Run(t.Context(), w.Set(v.Add(direction.MulConst(move/length(grad))))))
		}
		loss, _ := r.gradient(t)
		return loss
	}
	const h = 2e-3
	ahead := lossAfter(h)
	require.InEpsilon(t, length(grad), (ahead-lossAfter(-2*h))/(2*h), 2e-3)
}

func TestEachStepHasItsOwnMask(t *testing.T) {
	tr := newTrial()
	tr.examples, tr.LR, tr.Steps = tr.examples[:1], 0, 2
	steps := tr.run(t).steps
	require.NotEqual(t, steps[0].Loss, steps[1].Loss)
}

func TestOverlapChangesNoBit(t *testing.T) {
	tr := newTrial()
	tr.Batch, tr.Steps, tr.held, tr.EvalEvery = 3, 7, tr.examples[:2], 3
	tr.adjust = func(j *Job) { j.plan.PassTokens = 32 }
	want := tr.run(t)
	tr.adjust = func(j *Job) { j.plan.PassTokens, j.overlap = 32, true }
	got := tr.run(t)
	require.Equal(t, want.steps, got.steps)
	require.Equal(t, want.evals, got.evals)
	require.Equal(t, want.weights(t), got.weights(t))

	var evaluated []int
	for _, e := range got.evals {
		evaluated = append(evaluated, e.Step)
	}
	require.Equal(t, []int{0, 3, 6, 7}, evaluated)
	require.Less(t, got.evals[3].Loss, got.evals[0].Loss)
}

func TestNormsDoNotDecay(t *testing.T) {
	tr := newTrial()
	tr.Steps, tr.lora.ModulesToSave = 1, []string{"input_layernorm"}
	plain := tr.run(t).params
	tr.WeightDecay = 5
	decayed := tr.run(t).params
	n := len(plain.groups[0].Weights())
	require.NotEmpty(t, plain.weights[n:])
	require.Equal(t, flatten(t, plain.weights[n:]), flatten(t, decayed.weights[n:]))
	require.InEpsilon(t, 0.95, length(flatten(t, decayed.weights[:n]))/length(flatten(t, plain.weights[:n])), 0.01)
}

func TestLengthsSharePrograms(t *testing.T) {
	tr := newTrial()
	tr.Batch, tr.Steps, tr.examples = 1, 0, nil
	for n := 17; n <= 216; n += 7 {
		tr.examples = append(tr.examples, dataset.Example{Text: strings.Repeat("~", n)})
	}
	r, err := tr.plan(t)
	require.NoError(t, err)
	require.NoError(t, r.Run(t.Context()))
	require.Len(t, r.steps, 29)
	require.LessOrEqual(t, len(r.backward.inOrder), 8)
}

func TestOverflowedStepIsRedone(t *testing.T) {
	tr := newTrial()
	want := tr.run(t)
	tr.dtype, tr.adjust = tensor.F16, func(j *Job) { j.scale.factor = 1 << 26 }
	got := tr.run(t)
	require.Less(t, got.scale.factor, float64(1<<26))
	require.Len(t, got.steps, len(want.steps))
	for i, s := range got.steps {
		require.Equal(t, want.steps[i].LR, s.LR)
		require.InEpsilon(t, want.steps[i].Loss, s.Loss, 0.01)
		require.InEpsilon(t, want.steps[i].GradNorm, s.GradNorm, 0.03)
	}

	// The micro-batch that was queued behind an overflowed step must leave no trace.
	tr.adjust = func(j *Job) { j.scale.factor, j.overlap = 1<<26, true }
	require.True(t, slices.Equal(got.weights(t), tr.run(t).weights(t)))
}
