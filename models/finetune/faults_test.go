package finetune

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// editedLlama copies the test model, and lets edit change each weight's bytes.
func editedLlama(t *testing.T, edit func(name string, shape []int, data []byte)) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(llama)))
	file := []byte(readFile(t, dir, "model.safetensors"))
	start := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]struct {
		Shape   []int
		Offsets [2]uint64 `json:"data_offsets"`
	}
	require.NoError(t, json.Unmarshal(file[8:start], &header))
	for name, w := range header {
		edit(name, w.Shape, file[start+w.Offsets[0]:start+w.Offsets[1]])
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600))
	return dir
}

func TestUntrainedTokenIsNamed(t *testing.T) {
	tok, err := models.LoadTokenizer(t.Context(), llama, models.DefaultOptions())
	require.NoError(t, err)
	id, err := tok.EndOfTurn()
	require.NoError(t, err)
	tr := newTrial()
	tr.model = editedLlama(t, func(name string, shape []int, data []byte) {
		if strings.Contains(name, "embed_tokens") || strings.Contains(name, "lm_head") {
			width := len(data) / shape[0]
			clear(data[int(id)*width:][:width])
		}
	})
	tr.examples = []dataset.Example{{Messages: []tokenizer.Message{{Role: "user", Content: "a"}, {Role: "assistant", Content: "b"}}}}
	r := tr.run(t)
	require.Len(t, r.notices, 1)
	require.Contains(t, r.notices[0], tok.Decode([]int32{id}))
	require.Contains(t, r.notices[0], "--modules-to-save embed_tokens,lm_head")

	tr.lora.ModulesToSave = []string{"embed_tokens", "lm_head"}
	require.Empty(t, tr.run(t).notices, "the remedy works")
}

// scaleUp multiplies the weights with the given names.
func scaleUp(t *testing.T, j *Job, factor float64, names ...string) {
	for _, w := range j.model.Vars() {
		for _, name := range names {
			if strings.Contains(w.Name(), name) {
				require.NoError(t, j.dev.Run(t.Context(), w.Set(w.Value().MulConst(factor))))
			}
		}
	}
}

func TestActivationsBeyondFP16(t *testing.T) {
	tr := newTrial()
	tr.adjust = func(j *Job) { scaleUp(t, j, 2000, "gate_proj", "up_proj") }
	tr.run(t) // fp32 has the range

	tr.dtype, tr.Out = tensor.F16, t.TempDir()
	r, err := tr.attempt(t.Context(), t)
	require.ErrorContains(t, err, "--dtype bf16")
	require.NoFileExists(t, filepath.Join(tr.Out, adapterFile))
	require.True(t, finite(length(r.weights(t))))
}

func TestFaultNamesTheLastCheckpoint(t *testing.T) {
	for want, fault := range map[string]func(*Job){
		"the loss is not finite (NaN)": func(j *Job) { scaleUp(t, j, math.NaN(), "o_proj") },
		"closed":                       func(j *Job) { require.NoError(t, j.dev.Close()) },
	} {
		tr := newTrial()
		var job *Job
		tr.Steps, tr.SaveEvery, tr.Out, tr.adjust = 8, 2, t.TempDir(), func(j *Job) { job = j }
		tr.OnStep = func(s Step) {
			if s.Step == 3 {
				fault(job)
			}
		}
		_, err := tr.attempt(t.Context(), t)
		require.ErrorContains(t, err, "step 4: ")
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "the last good checkpoint is "+job.folder.checkpoints().Path(2))
		require.FileExists(t, filepath.Join(tr.Out, interimDir, adapterFile))
		require.NoFileExists(t, filepath.Join(tr.Out, adapterFile))
	}
}

func TestOverflowedWeightsAreNotSaved(t *testing.T) {
	tr := newTrial()
	tr.Steps, tr.LR, tr.WeightDecay, tr.Out = 1, 1e30, 1e30, t.TempDir()
	_, err := tr.attempt(t.Context(), t)
	require.ErrorContains(t, err, "lower --lr")
	require.NoFileExists(t, filepath.Join(tr.Out, adapterFile))
}

func TestRuinousLastUpdateFails(t *testing.T) {
	tr := newTrial()
	tr.Steps = 1
	for lr, want := range map[float64]string{1e30: "after the last update is not finite", 1e7: "after the last update is that of equal logits"} {
		tr.LR, tr.Out = lr, t.TempDir()
		r, err := tr.attempt(t.Context(), t)
		require.ErrorContains(t, err, want)
		require.NoError(t, r.checkWeights(t.Context()), "only a forward pass shows it")
		require.NoFileExists(t, filepath.Join(tr.Out, adapterFile))
	}
	tr.LR, tr.Out = 100, ""
	require.Contains(t, strings.Join(tr.run(t).notices, ""), "worse than guessing")
}

func TestEqualLogitsFailAModelThatBeganWorseThanGuessing(t *testing.T) {
	for steps, want := range map[int]string{1: "after the last update is that of equal logits", 4: "step 2: the loss is that of equal logits"} {
		tr := newTrial()
		tr.Steps, tr.LR, tr.examples = steps, 1e7, []dataset.Example{{Text: "Zq~ Xj^ Kv@"}}
		r, err := tr.attempt(t.Context(), t)
		require.Greater(t, r.steps[0].Loss, r.uniformLoss()+0.1)
		require.ErrorContains(t, err, want)
	}
}

// With a warm-up the first update changes nothing, and the second ruins the adapter.
func TestLastGoodCheckpointIsGood(t *testing.T) {
	for name, start := range map[string]func(*trial){
		"saved every step":       func(*trial) {},
		"saved by the last step": func(tr *trial) { tr.Steps = 2 },
		"saved by an interrupt":  func(tr *trial) { tr.interrupt(t, 2); tr.Resume = true },
	} {
		tr := newTrial()
		tr.LR, tr.Warmup, tr.SaveEvery, tr.Out = 1e30, 1, 1, t.TempDir()
		start(tr)
		r, err := tr.attempt(t.Context(), t)
		store := runDir(tr.Out).checkpoints()
		require.ErrorContains(t, err, "the last good checkpoint is "+store.Path(1), name)
		require.NoFileExists(t, store.Path(2), name)
		r.options.Eval = r.data
		require.Equal(t, r.lossOf(t, store.Path(1)), r.lossOf(t, filepath.Join(tr.Out, interimDir)), name)
	}
}
