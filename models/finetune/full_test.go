package finetune

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

const modelFile = "model.safetensors"

func newFullTrial(dtype tensor.DType) *trial {
	tr := newTrial()
	tr.lora, tr.dtype, tr.LR, tr.Steps = models.AdapterOptions{Full: true}, dtype, 1e-3, 3
	return tr
}

func byName(t *testing.T, vars []*tensor.Var) map[string][]float32 {
	all := map[string][]float32{}
	for _, v := range vars {
		all[v.Name()] = flatten(t, []*tensor.Var{v})
	}
	return all
}

// The plain loop trains the model's own Vars, so it shares neither the adapter nor the job's layouts.
func TestFullFollowsAPlainLoop(t *testing.T) {
	tr := newFullTrial(tensor.F32)
	tr.Shuffle, tr.Schedule, tr.WeightDecay, tr.Out = false, "constant", 20, t.TempDir()
	r := tr.run(t)
	require.True(t, r.params.OneMicroBatch)
	for _, v := range r.model.Vars() {
		storage, _ := (*ir.Var)(v).Storage()
		require.Nil(t, storage, "the base's %s takes no memory", v.Name())
	}

	dev, plain := fixture.OpenCPU(t), fixture.Load(t, llama, func(o *models.Options) { o.Trainable = true })
	isNorm := func(v *tensor.Var) bool { return strings.Contains(v.Name(), "norm") }
	matrices := optim.NewAdamW(tr.LR, slices.DeleteFunc(plain.Vars(), isNorm)...)
	norms := optim.NewAdamW(tr.LR, slices.DeleteFunc(plain.Vars(), func(v *tensor.Var) bool { return !isNorm(v) })...)
	matrices.WeightDecay = tr.WeightDecay
	for i, step := range r.steps {
		rows := make([]dataset.Row, tr.Batch)
		for j := range rows {
			var err error
			rows[j], err = r.data.Row(i*tr.Batch + j)
			require.NoError(t, err)
		}
		loss := plain.Losses(fixture.Pack(rows), models.Pass{}).Sum().MulConst(1 / float64(step.Tokens-tr.Batch))
		grads, norm := optim.ClipNorm(autograd.Grad(loss, values(plain.Vars())...), tr.Clip)
		require.NoError(t, dev.Run(t.Context(), loss, norm, optim.StepAll(plain.Vars(), grads, matrices, norms)))
		require.InEpsilon(t, fixture.Values(t, dev, loss)[0], step.Loss, 1e-5)
		require.InEpsilon(t, fixture.Values(t, dev, norm)[0], step.GradNorm, 1e-4)
	}

	saved := fixture.Load(t, tr.Out)
	require.True(t, fixture.Arch(saved).Tied)
	require.Equal(t, byName(t, r.adapter.Vars()), byName(t, saved.Vars()))
	requireNear(t, flatten(t, plain.Vars()), flatten(t, saved.Vars()), 1e-5)
	require.NoFileExists(t, filepath.Join(tr.Out, adapterConfig))
	require.Contains(t, readFile(t, tr.Out, cardFile), "library_name: transformers")
	require.ErrorContains(t, r.adapter.Save(t.TempDir()), "export")
}

// The model has 637 million parameters, and its activations take less than a byte for each.
func TestFullGivesUpPrecisionOnlyToFit(t *testing.T) {
	tr := newFullTrial(tensor.BF16)
	config := fixture.Config(fixture.Object{"hidden_size": 8192, "intermediate_size": 4096, "num_hidden_layers": 2, "num_attention_heads": 64, "num_key_value_heads": 32})
	tr.model = "random:" + fixture.Folder(t, weights.JSONFile(weights.ConfigName, config))
	tr.on, tr.device, tr.Recompute = "none", jit.Options{Target: "sm_80"}, "off"
	within := func(bytesPerParameter float64) (*outcome, error) {
		tr.MaxMemory = int(bytesPerParameter * 637e6)
		return tr.plan(t)
	}
	lean := storage{StochasticRounding: true, Moments8Bit: true, OneMicroBatch: true}
	offloaded := lean
	offloaded.HalfGradients, offloaded.OffloadedOptimizer = true, true
	for budget, want := range map[float64]storage{15: {OneMicroBatch: true}, 13.9: lean, 5: offloaded} {
		r, err := within(budget)
		require.NoError(t, err)
		require.Equal(t, want, r.params.storage)
		require.Equal(t, want.StochasticRounding, strings.Contains(strings.Join(r.notices, ""), "master weights do not fit"))
		require.Equal(t, want.OffloadedOptimizer, r.plan.HostBytes > 2*r.plan.Trainable)
	}
	_, err := within(3.9)
	require.ErrorContains(t, err, "an adapter needs far less")

	tr.MasterWeights = "on"
	r, err := within(5)
	require.NoError(t, err)
	require.True(t, r.plan.MasterWeights && r.plan.OffloadedOptimizer)
	require.Equal(t, "adamw", r.plan.Optimizer)
}

// Only the simulator has a host apart from its device.
func TestNoStorageChangesTheStep(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("takes seconds in the simulator; set HEDDLE_SLOW=1")
	}
	tr := newFullTrial(tensor.BF16)
	tr.model, tr.Steps, tr.on = narrowLlama(t), 2, "sim"
	tr.examples = []dataset.Example{{Text: "~1~2"}, {Text: "~3"}}
	want := tr.run(t)
	for _, s := range []storage{{}, {HalfGradients: true, OffloadedOptimizer: true}} {
		tr.adjust = func(j *Job) {
			c := j.state.MemoryPlan
			c.Storage = s
			require.NoError(t, j.planner.adopt(c))
		}
		tr.Out, tr.Resume = t.TempDir(), true
		tr.interrupt(t, 1)
		got := tr.run(t)
		require.Equal(t, s.OffloadedOptimizer, slices.ContainsFunc(got.params.moments(), func(v *tensor.Var) bool { return (*ir.Var)(v).OnHost() }))
		requireNear(t, want.weights(t), got.weights(t), 1e-4)
	}
}

func TestFullResumesIdentically(t *testing.T) {
	for masters, dtype := range map[string]tensor.DType{"on": tensor.F16, "off": tensor.BF16} {
		tr := newFullTrial(dtype)
		tr.MasterWeights, tr.held, tr.EvalEvery = masters, tr.examples[:1], 1
		tr.adjust = func(j *Job) {
			j.overlap = true
			if j.plan.Resumed == 0 {
				j.scale.factor *= 1 << 4 // so that in fp16 steps are taken again
			}
		}
		if masters == "off" {
			tr.Optimizer = "adamw8bit"
		}
		want, whole := tr.unbroken(t)
		require.Equal(t, masters == "on", whole.plan.MasterWeights)
		require.Less(t, whole.evals[3].Loss, whole.evals[0].Loss)

		steps := tr.interrupt(t, 2).steps
		tr.Resume = true
		require.Equal(t, whole.steps, append(steps, tr.run(t).steps...))
		finished := tr.run(t)
		require.Empty(t, finished.steps)
		require.Equal(t, whole.weights(t), finished.weights(t))
		for _, name := range []string{modelFile, filepath.Join(bestDir, modelFile)} {
			require.Equal(t, runDir(want).digest(name), runDir(tr.Out).digest(name), name)
		}

		// The last checkpoint holds the weights alone, and serves as an adapter.
		path := runDir(tr.Out).checkpoints().Path(3)
		file, err := checkpoint.Open(path)
		require.NoError(t, err)
		require.NoError(t, file.Close())
		require.Len(t, file.Tensors, len(whole.adapter.Vars()))
		loaded := fixture.LoadAdapter(t, finished.model, path)
		require.Equal(t, byName(t, finished.adapter.Vars()), byName(t, loaded.Vars()))
		loaded.Free()
	}
}

func TestFullKeepsItsPrecisionOnResuming(t *testing.T) {
	tr := newFullTrial(tensor.BF16)
	tr.Out, tr.Recompute = t.TempDir(), "off"
	roomy, err := tr.plan(t)
	require.NoError(t, err)
	require.NoError(t, roomy.Close())
	tr.MaxMemory = roomy.plan.Bytes - 6*roomy.plan.Trainable
	require.False(t, tr.interrupt(t, 1).plan.MasterWeights)

	tr.MaxMemory, tr.Resume = 0, true
	resumed := tr.run(t)
	require.False(t, resumed.plan.MasterWeights)
	require.Equal(t, "adamw8bit", resumed.plan.Optimizer)
	require.NotContains(t, strings.Join(resumed.notices, ""), "do not fit")
}

func TestFullReplacesOnlyARunsModel(t *testing.T) {
	tr := brief(t)
	tr.lora = models.AdapterOptions{Full: true}
	tr.run(t)
	_, err := tr.plan(t)
	require.ErrorContains(t, err, "holds a trained model already")

	tr.Overwrite = true
	for _, dir := range []string{".", bestDir} {
		own := *tr
		own.model = filepath.Join(tr.Out, dir)
		_, err = own.plan(t)
		require.ErrorContains(t, err, "which it starts from")
	}

	student := *tr
	student.Objective = DefaultDistill(fixture.Load(t, tr.Out, func(o *models.Options) { o.Tokenizer = "" }))
	_, err = student.plan(t)
	require.ErrorContains(t, err, "which it starts from")

	// An adapter's run removes all of the model.
	tr.lora = newTrial().lora
	tr.run(t)
	for name := range snapshot(t, tr.Out) {
		require.NotContains(t, []string{modelFile, modelConfig}, filepath.Base(name))
	}

	// An adapter of the user's must not stay beside the model.
	tr.Out, tr.lora = t.TempDir(), models.AdapterOptions{Full: true}
	writeFile(t, tr.Out, adapterConfig, "mine")
	tr.run(t)
	require.NoFileExists(t, filepath.Join(tr.Out, adapterConfig))
	require.Equal(t, "mine", readFile(t, tr.Out, adapterConfig+".bak"))

	tr.Out = t.TempDir()
	require.NoError(t, os.CopyFS(tr.Out, os.DirFS(llama)))
	_, err = tr.plan(t)
	require.ErrorContains(t, err, "is a model's folder")
}

// These have experts, buffers, transposed stacks and a second embedding.
func TestFullSavesWhatItTrained(t *testing.T) {
	cases := fixture.Cases(t)
	for _, name := range []string{"lora-gemma4", "gpt-oss"} {
		tr := newFullTrial(tensor.F32)
		tr.Steps, tr.WeightDecay, tr.Out = 1, 1, t.TempDir()
		cases[name].Config["vocab_size_per_layer_input"] = 2048
		tr.model = "random:" + fixture.ModelFolder(t, cases[name].Config)
		r := tr.run(t)
		trained, saved := byName(t, r.adapter.Vars()), fixture.Load(t, tr.Out)
		require.Equal(t, trained, byName(t, saved.Vars()))
		for _, m := range fixture.Arch(r.model).All {
			unchanged := slices.Equal(trained[m.WeightName()], flatten(t, []*tensor.Var{m.Weight.Var}))
			require.Equal(t, m.Frozen, unchanged, m.Path)
		}
	}
}
