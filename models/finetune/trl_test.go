package finetune

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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

// A trlRecord is testdata/trl.json, which testdata/record.py describes.
type trlRecord struct {
	Growth                   float64
	MaxTokens                int `json:"max_tokens"`
	Pairs, Labelled, Prompts json.RawMessage
	Samples                  [][]int32
	Rewards                  []float64
	Cases                    []trlCase
}

type trlCase struct {
	Method   string
	Settings struct {
		Loss              any `json:"loss_type"`
		Beta, Temperature float64
		Desirable         float64 `json:"desirable_weight"`
		Undesirable       float64 `json:"undesirable_weight"`
		Scale             string  `json:"scale_rewards"`
		Correction        string  `json:"vllm_importance_sampling_mode"`
		Mask              bool    `json:"mask_truncated_completions"`
	}
	Loss     float64
	Metrics  map[string]float64
	Gradient []float32
	Sampled  [][]float32
}

// fixedSamples is an objective with the recorded samples in place of its own.
type fixedSamples struct {
	Objective
	groups func(b *Batch) []Group
}

func (f fixedSamples) Groups(_ context.Context, b *Batch) ([]Group, error) { return f.groups(b), nil }

// episodes returns the recorded samples of b's prompts.
func (r *trlRecord) episodes(t *testing.T, b *Batch, c trlCase) (episodes []*Episode) {
	for i, sample := range r.Samples {
		prompt, err := b.Data.Prompt(i * len(b.Rows) / len(r.Samples))
		require.NoError(t, err)
		e := &Episode{Reward: r.Rewards[i], Truncated: len(sample) == r.MaxTokens, Row: dataset.Row{
			IDs: slices.Concat(prompt.IDs, sample), Targets: append(make([]bool, len(prompt.IDs)), slices.Repeat([]bool{true}, len(sample))...),
		}}
		if c.Sampled != nil {
			e.LogProbs = c.Sampled[i]
		}
		episodes = append(episodes, e)
	}
	return episodes
}

// objective returns that of a case, with its rows and how to read them.
func (r *trlRecord) objective(t *testing.T, c trlCase, teacher *models.Model) (Objective, []byte, dataset.Options) {
	s, read := c.Settings, dataset.DefaultOptions()
	loss, generate := strings.Trim(fmt.Sprint(s.Loss), "[]"), DefaultGenerateOptions()
	generate.MaxTokens, generate.Temperature = r.MaxTokens, cmp.Or(s.Temperature, 1)
	switch c.Method {
	case "DPO":
		read.Preferences = dataset.DetectPreferences
		return DPO{LossType: loss, Beta: s.Beta}, r.Pairs, read
	case "KTO":
		read.Preferences = dataset.DetectPreferences
		return KTO{LossType: loss, Beta: s.Beta, DesirableWeight: s.Desirable, UndesirableWeight: s.Undesirable}, r.Labelled, read
	case "GRPO":
		g := DefaultGRPO(byLength)
		g.Generate, g.Generations, g.LossType, g.Beta, g.MaskTruncated = generate, 3, loss, s.Beta, s.Mask
		g.ScaleRewards, g.Correction = cmp.Or(s.Scale, g.ScaleRewards), cmp.Or(s.Correction, g.Correction)
		read.Prompts = dataset.OnlyPrompts
		return fixedSamples{g, func(b *Batch) []Group { return g.groupsOf(b, r.episodes(t, b, c)) }}, r.Prompts, read
	}
	read.Prompts = dataset.OnlyPrompts
	return fixedSamples{Distill{Teacher: teacher, Beta: s.Beta, Generate: generate}, func(b *Batch) (groups []Group) {
		for samples := range slices.Chunk(r.episodes(t, b, c), 3) {
			groups = append(groups, Group{{Row: samples[0].Row}})
		}
		return groups
	}}, r.Prompts, read
}

func TestAgainstTRL(t *testing.T) {
	var record trlRecord
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "testdata/trl.json")), &record))
	dev, err := jit.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()
	load := models.DefaultOptions()
	load.DType = tensor.F32
	model, err := models.Load(t.Context(), llama, load)
	require.NoError(t, err)
	defer model.Close()

	for _, c := range record.Cases {
		t.Run(fmt.Sprint(c.Method, c.Settings), func(t *testing.T) {
			ctx := t.Context()
			adapter, err := model.LoadAdapter(ctx, llama+"-lora")
			require.NoError(t, err)
			defer adapter.Free()
			objective, rows, read := record.objective(t, c, model)
			read.CacheDir = "off"
			data, err := dataset.Read(ctx, "rows.json", bytes.NewReader(rows), model.Tokenizer(), read)
			require.NoError(t, err)
			defer data.Close()
			o := DefaultOptions()
			o.Objective, o.Shuffle = objective, false
			job, err := New(ctx, dev, model, adapter, data, o)
			require.NoError(t, err)
			defer job.Close()

			require.NoError(t, job.start(ctx))
			job.interrupted = ctx.Err
			require.NoError(t, job.prepareReference(ctx))
			for _, w := range adapter.Vars() {
				if strings.Contains(w.Name(), "lora_B") {
					require.NoError(t, dev.Run(ctx, w.Set(w.Value().MulConst(record.Growth))))
				}
			}
			sum := (&outcome{Job: job}).firstStep(t, func() { requireNear(t, c.Gradient, projections(t, job.params.grads), 2e-4) })
			require.InDelta(t, c.Loss, sum.Loss.value(), 2e-5*max(math.Abs(c.Loss), 1))
			for name, want := range c.Metrics {
				require.InDelta(t, want, sum.metrics()[name], 2e-5*max(math.Abs(want), 1), name)
			}
		})
	}
}

// projections returns the product of each Var with cos(0), cos(1) and so on, in the order of their names.
func projections(t *testing.T, vars []*tensor.Var) (products []float32) {
	for _, v := range slices.SortedFunc(slices.Values(vars), func(a, b *tensor.Var) int { return cmp.Compare(a.Name(), b.Name()) }) {
		sum := 0.0
		for i, x := range flatten(t, []*tensor.Var{v}) {
			sum += float64(x) * math.Cos(float64(i))
		}
		products = append(products, float32(sum))
	}
	return products
}
