package finetune

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

const llama = "testdata/llama"

// A trial describes a small job on the CPU. Its adapter has a B that is not zero
// and an alpha that is not its rank, so that faults of scale show.
type trial struct {
	Options
	on        string // the device, if not the CPU
	device    jit.Options
	model     string
	dtype     tensor.DType
	load      func(*models.Options) // may be nil
	lora      models.AdapterOptions
	adapter   string // a saved one to start from instead
	examples  []dataset.Example
	held      []dataset.Example
	read      dataset.Options               // of which the modes count
	objective func(*models.Model) Objective // replaces that of Options
	adjust    func(*Job)
}

func newTrial() *trial {
	tr := &trial{Options: DefaultOptions(), model: llama, dtype: tensor.F32, lora: models.DefaultAdapterOptions()}
	tr.Batch, tr.Steps, tr.LR = 2, 4, 1e-2
	tr.lora.Rank, tr.lora.Alpha, tr.lora.Dropout = 4, 6, 0.1
	for word := range strings.FieldsSeq("loom spool thread shuttle reed warp weft heddle") {
		tr.examples = append(tr.examples, dataset.Example{Text: "the weaver counted " + strings.Repeat(word+" ", len(word)-3)})
	}
	return tr
}

// newFolderTrial is [newTrial] for the tests of a run's files, which plan many jobs. With two
// kinds of module those compile in half the time.
func newFolderTrial() *trial {
	tr := newTrial()
	tr.lora.Modules = []string{"v_proj", "down_proj"}
	return tr
}

// An outcome is a job, and what it has reported.
type outcome struct {
	*Job
	steps   []Step
	evals   []Evaluation
	notices []string
}

// plan returns the job, which is closed when the test ends.
func (tr *trial) plan(t *testing.T) (*outcome, error) {
	t.Helper()
	dev, err := jit.Open(cmp.Or(tr.on, "cpu"), tr.device)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dev.Close()) })
	load := models.DefaultOptions()
	load.DType, load.WeightCacheDir = tr.dtype, "off"
	if tr.load != nil {
		tr.load(&load)
	}
	model, err := models.Load(t.Context(), tr.model, load)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	adapter, err := model.NewAdapter(tr.lora)
	if tr.adapter != "" {
		adapter, err = model.LoadAdapter(t.Context(), tr.adapter)
	}
	require.NoError(t, err)

	r, o := new(outcome), tr.Options
	if tr.held != nil {
		o.Eval = tr.collect(t, model, tr.held)
	}
	if tr.objective != nil {
		o.Objective = tr.objective(model)
	}
	o.Notice = func(message string) { r.notices = append(r.notices, message) }
	o.OnEval = func(e Evaluation) { r.evals = append(r.evals, e) }
	o.OnStep = func(s Step) {
		s.Took = 0 // which no two runs share
		r.steps = append(r.steps, s)
		if tr.OnStep != nil {
			tr.OnStep(s)
		}
	}
	r.Job, err = New(t.Context(), dev, model, adapter, tr.collect(t, model, tr.examples), o)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	for i, w := range adapter.Vars() {
		if strings.Contains(w.Name(), "lora_B") {
			noise := tensor.Normal(tensor.Scalar(int32(i)), w.Value().Shape()...)
			require.NoError(t, dev.Run(t.Context(), w.Set(noise.MulConst(0.05))))
		}
	}
	if tr.adjust != nil {
		tr.adjust(r.Job)
	}
	return r, nil
}

func (tr *trial) collect(t *testing.T, model *models.Model, examples []dataset.Example) *dataset.Dataset {
	t.Helper()
	o := dataset.DefaultOptions()
	o.CacheDir, o.Preferences, o.Prompts = t.TempDir(), tr.read.Preferences, tr.read.Prompts
	data, err := dataset.Collect(t.Context(), func(yield func(dataset.Example, error) bool) {
		for _, example := range examples {
			if !yield(example, nil) {
				return
			}
		}
	}, model.Tokenizer(), o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, data.Close()) })
	return data
}

// attempt runs the job and releases its folder.
func (tr *trial) attempt(ctx context.Context, t *testing.T) (*outcome, error) {
	t.Helper()
	r, err := tr.plan(t)
	require.NoError(t, err)
	err = r.Run(ctx)
	require.NoError(t, r.Close())
	return r, err
}

func (tr *trial) run(t *testing.T) *outcome {
	t.Helper()
	r, err := tr.attempt(t.Context(), t)
	require.NoError(t, err)
	return r
}

// interrupt cancels the job when it reports the given step.
func (tr trial) interrupt(t *testing.T, step int) *outcome {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tr.OnStep = func(s Step) {
		if s.Step == step {
			cancel()
		}
	}
	r, err := tr.attempt(ctx, t)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "--resume")
	require.Equal(t, step, r.state.Step, "not even a step that was queued ahead follows")
	return r
}

func (r *outcome) weights(t *testing.T) []float32 { return flatten(t, r.params.weights) }

func flatten(t *testing.T, vars []*tensor.Var) (all []float32) {
	t.Helper()
	for _, v := range vars {
		values, err := tensor.ToSlice[float32](v.Value())
		require.NoError(t, err)
		all = append(all, values...)
	}
	return all
}

// firstStep takes the first step's micro-batches without its update, and calls look while their gradient is there.
func (r *outcome) firstStep(t *testing.T, look func()) tally {
	t.Helper()
	s, err := r.begin(t.Context(), 1)
	require.NoError(t, err)
	require.NoError(t, r.queue(t.Context(), s, len(s.microBatches)))
	look()
	s.norm, err = r.params.apply(t.Context(), 0, math.NaN())
	require.NoError(t, err)
	sum, _, err := s.wait()
	require.NoError(t, err)
	sum.add(s.tally)
	return sum
}

func (r *outcome) gradient(t *testing.T) (loss float64, grad []float32) {
	t.Helper()
	sum := r.firstStep(t, func() { grad = flatten(t, r.params.grads) })
	return sum.Loss.value(), grad
}

// rowsOfLengths returns a micro-batch for each length, whose row has its index as its number.
func rowsOfLengths(lengths ...int) (rows []microBatch) {
	for i, n := range lengths {
		rows = append(rows, microBatch{groups: []Group{{{Number: i}}}, tokens: n, targets: n - 1})
	}
	return rows
}

func rowNumbers(m microBatch) (numbers []int) {
	for _, row := range slices.Concat(m.groups...) {
		numbers = append(numbers, row.Number)
	}
	return numbers
}

func length(v []float32) (l2 float64) {
	for _, x := range v {
		l2 = math.Hypot(l2, float64(x))
	}
	return l2
}

// requireNear compares vectors by their relative L2 distance.
func requireNear(t *testing.T, want, got []float32, tolerance float64) {
	t.Helper()
	require.Len(t, got, len(want))
	gap := slices.Clone(got)
	for i := range gap {
		gap[i] -= want[i]
	}
	require.Less(t, length(gap)/length(want), tolerance)
}
