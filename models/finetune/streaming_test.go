package finetune

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
)

// deepModel returns a random model of twelve blocks, whose weights outweigh its activations.
// keys are more of its config, and replace those before them.
func deepModel(t *testing.T, keys string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{
		"model_type": "llama", "num_hidden_layers": 12, "hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 2,
		"num_key_value_heads": 2, "head_dim": 32, "vocab_size": 16, "tie_word_embeddings": false, "initializer_range": 0.1`+keys+`}`), 0o600))
	return "random:" + dir
}

// deepTrial returns two steps of two short rows, with every block recomputed as a streamed job has it.
func deepTrial(t *testing.T, keys string) *trial {
	tr := newTrial()
	tr.model, tr.Steps, tr.Recompute = deepModel(t, keys), 2, "on"
	return tr
}

func TestJobThatDoesNotFitIsStreamed(t *testing.T) {
	tr := deepTrial(t, "")
	tr.held, tr.lora.Modules = tr.examples[:2], []string{"q_proj", "down_proj"}
	want := tr.run(t)
	const block = (4*64*64 + 3*64*256) * 4

	tr.Recompute, tr.device.MaxMemory = "auto", want.plan.Bytes-4*block
	r := tr.run(t)
	require.Equal(t, want.steps, r.steps)
	require.Equal(t, want.evals, r.evals)
	require.Equal(t, want.weights(t), r.weights(t))
	require.LessOrEqual(t, r.dev.Stats().PeakBytes, r.plan.Bytes)
	require.Greater(t, r.plan.Bytes, tr.device.MaxMemory-block, "as many blocks as fit stay")
	require.Equal(t, r.plan.Streamed*block+2*2048*64*4, r.plan.FileBytes, "the CPU pins nothing")
	require.LessOrEqual(t, r.plan.SentBytes, int64(2*r.plan.FileBytes))

	tr.device.MaxMemory = block
	_, err := tr.plan(t)
	require.ErrorIs(t, err, jit.ErrOutOfMemory)
	require.ErrorContains(t, err, "even with the model's weights streamed")
}

func TestStreamingChangesNoBitOfAnyKindOfWeight(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it compiles two models in three ways; set HEDDLE_SLOW=1")
	}
	const experts = `, "model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32`
	for name, c := range map[string]struct {
		keys string
		load func(*models.Options)
	}{
		"experts in NF4":        {experts, func(o *models.Options) { o.Quant = "nf4" }},
		"int8, and a tied head": {`, "tie_word_embeddings": true`, func(o *models.Options) { o.MatMul = "int8" }},
	} {
		t.Run(name, func(t *testing.T) {
			tr := deepTrial(t, c.keys+`, "num_hidden_layers": 4`)
			tr.load, tr.lora.Dropout, tr.Batch, tr.examples = c.load, 0, 3, rowsOf(64).examples
			gradient := func(c memoryPlan) (grad []float32, sent int) {
				r, err := tr.plan(t)
				require.NoError(t, err)
				_, err = r.planner.need(t.Context(), c)
				require.NoError(t, err)
				r.state.MemoryPlan, r.plan.PassTokens, r.plan.Interleaved = c, c.PassTokens, max(c.Interleaved, 1)
				_, grad = r.gradient(t)
				require.Equal(t, c.Interleaved > 1, r.backward.interleaved.program != nil)
				return grad, r.planner.memory[c].Streamed
			}
			want, _ := gradient(memoryPlan{PassTokens: 64, Recomputed: 4})
			alone, sentAlone := gradient(memoryPlan{PassTokens: 64, Recomputed: 4, Streamed: 4, Interleaved: 1})
			together, sent := gradient(memoryPlan{PassTokens: 64, Recomputed: 4, Streamed: 4, Interleaved: 3})
			require.Positive(t, length(want))
			require.Equal(t, want, alone)
			require.Equal(t, want, together)
			require.Positive(t, sent)
			require.Equal(t, sentAlone, sent, "three micro-batches send as much as one")
		})
	}
}

func TestHostBudgetDividesPinnedWeightsFromFiles(t *testing.T) {
	tr := deepTrial(t, "")
	tr.lora.Modules = []string{"q_proj"}
	r, err := tr.plan(t)
	require.NoError(t, err)
	const block, table, inputs = (4*64*64 + 3*64*256) * 4, 2048 * 64 * 4, 12 * 64 * 64 * 4
	p := r.planner
	for host, pinned := range map[int]int{math.MaxInt: 12*block + table, table + inputs + 5*block + 1: 5 * block, table + inputs: 0} {
		p.hostBudget = host
		c := p.allStreamed(64, 1, "auto")
		require.Equal(t, 12, c.Offloaded)
		require.NoError(t, p.place(c))
		require.Equal(t, pinned, p.placer.Usage().Pinned)
		require.Equal(t, 12*block+table-pinned, p.placer.Usage().Files)
	}
}

func TestEvaluationAndGenerationStream(t *testing.T) {
	tr := deepTrial(t, `, "hidden_size": 128`)
	results := func(budget int) (loss float64, ids []int32, notices []string) {
		dev, err := jit.Open("cpu", jit.Options{MaxMemory: budget})
		require.NoError(t, err)
		defer func() { require.NoError(t, dev.Close()) }()
		load := func() *models.Model {
			o := models.DefaultOptions()
			o.Notice = func(message string) { notices = append(notices, message) }
			model, err := models.Load(t.Context(), tr.model, o)
			require.NoError(t, err)
			return model
		}
		model := load()
		e, err := Evaluate(t.Context(), dev, model, nil, tr.collect(t, model, tr.examples[:2]), EvaluateOptions{})
		require.NoError(t, err)
		require.NoError(t, model.Close())
		model = load()
		defer model.Close()
		o := model.DefaultGenerateOptions()
		o.MaxTokens = 3
		for token, err := range model.Generate(t.Context(), dev, []int32{7, 8, 9}, o) {
			require.NoError(t, err)
			ids = append(ids, token.ID)
		}
		return e.Loss, ids, notices
	}
	wantLoss, wantIDs, notices := results(0)
	require.Empty(t, notices)
	loss, ids, notices := results(6 << 20) // the weights take 8 MiB
	require.Equal(t, wantLoss, loss)
	require.Equal(t, wantIDs, ids)
	require.Len(t, notices, 2)
	require.Contains(t, notices[1], "blocks are streamed")
}

func TestLockstepGivesRanksTheSameBuckets(t *testing.T) {
	shares := [][]microBatch{rowsOfLengths(300, 10), rowsOfLengths(70), nil}
	for rank, share := range shares {
		padded := lockstep(shares, rank)
		require.Equal(t, []models.Bucket{models.BucketFor(300, 299), models.BucketFor(10, 9)}, []models.Bucket{padded[0].bucket(), padded[1].bucket()})
		require.Len(t, padded, 2)
		require.Equal(t, join(share).tokens, join(padded).tokens)
		require.Len(t, slices.Concat(padded[0].groups, padded[1].groups), len(share))
	}
}

func TestTeacherThatDoesNotFitIsStreamed(t *testing.T) {
	t.Run("beside an adapter", func(t *testing.T) { checkTeacherIsStreamed(t, newTrial()) })
	t.Run("before all weights lose precision", func(t *testing.T) {
		tr := newTrial()
		tr.lora.Full = true
		checkTeacherIsStreamed(t, tr)
	})
}

func checkTeacherIsStreamed(t *testing.T, tr *trial) {
	name := deepModel(t, `, "num_hidden_layers": 6, "intermediate_size": 1024`)
	tr.model, tr.Steps, tr.Recompute = narrowLlama(t), 1, "on"
	tr.objective = func(*models.Model) Objective {
		teacher, err := models.Load(t.Context(), name, models.DefaultOptions())
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, teacher.Close()) })
		return DefaultDistill(teacher)
	}
	want := tr.run(t)
	tr.device.MaxMemory = want.plan.Bytes - 1<<20
	r := tr.run(t)
	require.Equal(t, want.steps, r.steps)
	require.Equal(t, want.weights(t), r.weights(t))
	require.Positive(t, r.plan.Streamed)
	require.Equal(t, "adamw", r.plan.Optimizer)
	require.Nil(t, (*ir.Var)(r.model.Vars()[0]).Stream(), "the student stays")
}

// The engine needs room for the blocks that it visits, where a step's workspace has them too.
func TestStreamedJobGeneratesWithinItsPlan(t *testing.T) {
	tr := newGRPOTrial(func(g *GRPO) { g.Beta, g.Generations, g.Generate.MaxTokens = 0, 2, 2 })
	tr.model, tr.Steps, tr.Recompute = deepModel(t, `, "num_hidden_layers": 6, "hidden_size": 256, "intermediate_size": 1024`), 1, "on"
	tr.lora.Modules = []string{"q_proj"}
	tr.device.MaxMemory = 20 << 20
	r := tr.run(t)
	require.Positive(t, r.plan.Streamed)
	require.Greater(t, r.planner.engineWorkspace(), r.planner.generation.workspace+2*3*256*1024*4, "the MLPs of two blocks")
	require.LessOrEqual(t, r.dev.Stats().PeakBytes, r.plan.Bytes)
}

// DoRA's magnitudes are computed from the base, which must not load it before the plan has placed it.
func TestStreamedRunResumes(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it plans a deep model five times; set HEDDLE_SLOW=1")
	}
	tr := deepTrial(t, "")
	tr.lora.DoRA, tr.lora.Modules, tr.Steps = true, []string{"q_proj"}, 3
	roomy, err := tr.plan(t)
	require.NoError(t, err)
	tr.Recompute, tr.device.MaxMemory = "auto", roomy.plan.Bytes-1<<20
	want, _ := tr.unbroken(t)
	tr.interrupt(t, 1)
	tr.Resume = true
	require.Positive(t, tr.interrupt(t, 2).plan.Streamed)
	tr.device.MaxMemory = 0
	last := tr.run(t)
	require.Zero(t, last.plan.Streamed)
	require.Empty(t, last.notices, "it keeps its rounding")
	requireSameResult(t, want, tr.Out)
}

// A card's queue holds only so many launches, so queueing a step may last until it has nearly run.
func TestStepIsTimedByItsEndAndNotByWhenTheNextIsQueued(t *testing.T) {
	const delay = 300 * time.Millisecond
	tr := newTrial()
	tr.Steps, tr.Out = 2, t.TempDir()
	var queued time.Time
	tr.adjust = func(j *Job) {
		j.overlap = true
		j.objective = slowGroups{j.objective, func() { time.Sleep(delay); queued = time.Now() }}
	}
	steps := tr.run(t).state.Steps
	require.Less(t, steps[0].Ended, queued.UnixNano())
	require.Greater(t, time.Duration(steps[1].Took), delay/2)
}

// slowGroups calls wait before it makes the groups of the second step.
type slowGroups struct {
	Objective
	wait func()
}

func (s slowGroups) Groups(ctx context.Context, b *Batch) ([]Group, error) {
	if b.Step == 2 {
		s.wait()
	}
	return s.Objective.Groups(ctx, b)
}
