package finetune

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

var byLength = score.Func(func(_ context.Context, s score.Sample) (float64, error) { return float64(len(s.Completion)), nil })

func chatOf(question, answer string) []tokenizer.Message {
	return []tokenizer.Message{{Role: "user", Content: question}, {Role: "assistant", Content: answer}}
}

func newGRPOTrial(edits ...func(*GRPO)) *trial {
	tr, g := newTrial(), DefaultGRPO(byLength)
	for i, x := range tr.examples {
		tr.examples[i] = dataset.Example{Messages: chatOf(x.Text, "12")}
	}
	g.Generations, g.Generate.MaxTokens, g.Beta = 3, 4, 0.1
	for _, edit := range edits {
		edit(&g)
	}
	tr.Objective, tr.read.Prompts, tr.lora.Dropout = g, dataset.OnlyPrompts, 0
	return tr
}

func samplesOf(t *testing.T, dir string) (lines []sampleLine) {
	for text := range strings.Lines(readFile(t, dir, samplesFile)) {
		lines = append(lines, sampleLine{})
		require.NoError(t, json.Unmarshal([]byte(text), &lines[len(lines)-1]))
	}
	return lines
}

func TestGRPORaisesTheHeldOutRewardAndScore(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it trains until the reward has risen; set HEDDLE_SLOW=1")
	}
	tr := newGRPOTrial(func(g *GRPO) { g.Beta, g.Generations = 0, 8 })
	tr.examples, tr.held = tr.examples[:6], tr.examples[6:]
	tr.Steps, tr.Out, tr.Score, tr.ScoreGenerate = 12, t.TempDir(), byLength, DefaultGenerateOptions()
	tr.ScoreGenerate.MaxTokens = 4
	r := tr.run(t)
	for _, name := range []string{"reward", "score"} {
		require.Greater(t, r.evals[1].Metrics[name], 1.3*r.evals[0].Metrics[name], name)
	}
	best, _ := r.Best()
	require.Equal(t, r.evals[1], best)
	require.Contains(t, readFile(t, tr.Out, plotFile), "held-out reward")

	lines := samplesOf(t, tr.Out)
	require.Len(t, lines, (12+2)*2*8)
	for _, line := range lines {
		require.InDelta(t, len(strings.TrimSuffix(line.Completion, "<|eot_id|>")), float64(line.Reward), 2, "the log pairs a text with its reward")
	}
	require.Contains(t, readFile(t, tr.Out, pageFile), "# The samples of step 12")
}

func TestAFailingRewardLeavesACheckpoint(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it takes six runs; set HEDDLE_SLOW=1")
	}
	for want, fail := range map[string]func() (float64, error){
		"out of paper":    func() (float64, error) { return 0, errors.New("out of paper") },
		"a finite number": func() (float64, error) { return math.NaN(), nil },
	} {
		var calls, last atomic.Int64
		tr := newGRPOTrial(func(g *GRPO) {
			g.Rewards = []score.Scorer{score.Func(func(ctx context.Context, s score.Sample) (float64, error) {
				if calls.Add(1) == last.Load() {
					return fail()
				}
				return byLength(ctx, s)
			})}
		})
		tr.Steps = 3
		whole, _ := tr.unbroken(t)
		last.Store(calls.Load() + 2*6 + 2)
		_, err := tr.attempt(t.Context(), t)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "step-2.ckpt, from which --resume continues")

		// A run that is killed leaves samples of steps that its checkpoint lacks.
		log := filepath.Join(tr.Out, samplesFile)
		require.NoError(t, os.WriteFile(log, []byte(readFile(t, log)+samplesStart+`"step":3,"ro`), 0o600))
		tr.Resume = true
		tr.run(t)
		requireSameResult(t, whole, tr.Out)
		require.Equal(t, samplesOf(t, whole), samplesOf(t, tr.Out))
	}
}

func TestOnlyRoundingPartsTheSamplerFromTheTrainer(t *testing.T) {
	tr := newGRPOTrial(func(g *GRPO) {
		g.Beta, g.Generate.Temperature, g.Generate.TopP, g.Generate.RepetitionPenalty = 0, 0.7, 0.5, 1.3
	})
	tr.Steps, tr.lora.Dropout = 1, 0.3
	r := tr.run(t)
	require.InDelta(t, 1, r.steps[0].Metrics["importance_weight"], 1e-3)
	require.Less(t, r.steps[0].Metrics["logprob_gap"], 1e-4)
	require.Contains(t, strings.Join(r.notices, ""), "dropout of 0.3 has no effect")
}

func TestARunWarnsIfEverySampleIsMasked(t *testing.T) {
	tr := newGRPOTrial(func(g *GRPO) { g.Beta, g.MaskTruncated, g.Generate.Stop = 0, true, []int32{} }) // no token ends a sample
	tr.Steps = 1
	r := tr.run(t)
	require.Less(t, r.steps[0].Metrics[noSignalMetric], 1.0)
	require.Zero(t, r.steps[0].GradNorm)
	require.Contains(t, strings.Join(r.notices, ""), "teaches nothing")
}

func TestARolloutTrainsOnlyTheModelsTokens(t *testing.T) {
	const reply = "<|start_header_id|>user<|end_header_id|>\n\nagain<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
	var replies atomic.Int64
	tr := newGRPOTrial(func(g *GRPO) {
		g.Generate.MaxTokens, g.Generate.StopStrings, g.Rewards = 80, []string{"e"}, nil
		g.Rollout = func(ctx context.Context, e *Episode) error {
			var written, given string
			for turn := range 1 + int(e.options.Seed%3) { // so that they do not end together
				if turn > 0 {
					if err := e.Reply(tokenizer.Message{Role: "user", Content: "again"}); err != nil {
						return err
					}
				}
				start := len(e.Row.IDs)
				if _, err := e.Generate(ctx); err != nil {
					return err
				}
				written += e.tok.Decode(e.Row.IDs[start:])
			}
			var trained []int32
			for i, id := range e.Row.IDs[len(e.Prompt.IDs):] {
				if e.Row.Targets[len(e.Prompt.IDs)+i] {
					trained = append(trained, id)
				} else {
					given += e.tok.Decode([]int32{id})
				}
			}
			assert.Equal(t, written, e.tok.Decode(trained))
			assert.Len(t, e.LogProbs, len(trained))
			assert.Empty(t, strings.ReplaceAll(strings.ReplaceAll(given, reply, ""), "<|eot_id|>", ""))
			assert.Equal(t, strings.Count(given, reply), strings.Count(e.tok.Decode(e.Row.IDs), "<|eot_id|>"+reply), "each turn is closed once")
			assert.NotContains(t, e.tok.Decode(e.Row.IDs), "<|eot_id|><|eot_id|>")
			assert.LessOrEqual(t, len(e.Row.IDs), len(e.Prompt.IDs)+80)
			replies.Add(int64(strings.Count(given, reply)))
			e.Reward = float64(len(written))
			return nil
		}
	})
	tr.Steps = 2
	first := tr.run(t)
	require.Positive(t, replies.Load())
	require.Less(t, first.steps[1].Metrics["logprob_gap"], 1e-4, "the trainer sees the context that the sampler saw")
	require.Equal(t, first.steps, tr.run(t).steps)
}

func TestAnEpisodeEndsAtTheContext(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it fills the context; set HEDDLE_SLOW=1")
	}
	tr := newGRPOTrial(func(g *GRPO) {
		g.Generations, g.Generate.MaxTokens, g.Generate.StopStrings = 2, 1000, []string{" "}
		g.Rollout = func(ctx context.Context, e *Episode) error {
			for !e.Truncated {
				e.Append(make([]int32, 150)...)
				if _, err := e.Generate(ctx); err != nil {
					return err
				}
			}
			assert.InDelta(t, 512-75, len(e.Row.IDs), 75, "the model's context is 512")
			return nil
		}
	})
	tr.Steps, tr.Batch = 1, 1
	require.InDelta(t, 1, tr.run(t).steps[0].Metrics["truncated"], 0)
}

func TestARefusalNamesFlagsThatSuitTheMethod(t *testing.T) {
	tr := newGRPOTrial()
	r, err := tr.plan(t)
	require.NoError(t, err)
	prompt := r.data.Stats().Longest
	require.Equal(t, "--max-tokens 100", r.training.flagsFor(prompt+100))
	require.Equal(t, "--max-length 10 and --max-tokens 10", r.training.flagsFor(20))
	r.training.Description = Description{GroupRows: 2}
	require.Equal(t, "--max-length 10", r.training.flagsFor(20))
}

func TestAfterNext(t *testing.T) {
	rest, ok := afterNext(0, []int32{1, 0, 2, 2, 0, 3}, []int32{1, 0, 2, 0, 3, 4, 0, 5, 0, 6})
	require.True(t, ok)
	require.Equal(t, []int32{5, 0, 6}, rest)
	_, ok = afterNext(0, []int32{0}, []int32{0, 1})
	require.False(t, ok)
}

func TestSamplingTakesTurnsAtTheMemory(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it needs large batches; set HEDDLE_SLOW=1")
	}
	tr := newGRPOTrial(func(g *GRPO) { g.Generations, g.Generate.MaxTokens, g.Generate.MinTokens = 16, 20, 20 })
	tr.Steps = 2
	roomy, err := tr.plan(t)
	require.NoError(t, err)
	workspace := largestWorkspace(roomy.backward.inOrder)
	require.Greater(t, workspace, roomy.plan.CacheBytes)

	tr.device = jit.Options{MaxMemory: roomy.plan.Bytes - workspace/3}
	tight := tr.run(t)
	require.LessOrEqual(t, tight.dev.Stats().PeakBytes, tight.plan.Bytes)
	require.Less(t, tight.plan.Bytes, roomy.plan.Bytes)
	require.Zero(t, slices.IndexFunc(tight.steps, func(s Step) bool { return s.Metrics["completion_tokens"] == 20 }))
}

func TestTheSamplesPageKeepsTextAsText(t *testing.T) {
	page := string(samplesPage([]sampleLine{{Step: 1, Row: 1, Prompt: "```\n# a", Completion: "<script>\r\x1b[2J\n\nb"}}))
	require.Contains(t, page, "\n\n    ```\n    # a\n")
	require.Contains(t, page, "\n\n    <script>\\r\\x1b[2J\n    \n    b\n")
}
