package models_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

func longLlama(t *testing.T) *models.Model {
	return fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"max_position_embeddings": 4096, "num_hidden_layers": 1}))
}

func newEngine(t *testing.T, dev *jit.Device, m *models.Model, o models.EngineOptions) *models.Engine {
	t.Helper()
	e, err := m.NewEngine(t.Context(), dev, o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

// sampled returns a request that never stops early, with a prompt of so many tokens.
func sampled(m *models.Model, prompt, tokens int) models.Request {
	r := models.Request{Prompt: fixture.Row(prompt).IDs, GenerateOptions: m.DefaultGenerateOptions()}
	r.MaxTokens, r.Stop, r.Temperature, r.TopK, r.Seed = tokens, nil, 1, 0, uint64(prompt)
	return r
}

func complete(t *testing.T, e *models.Engine, requests ...models.Request) []models.Completion {
	t.Helper()
	answers := make([]models.Completion, len(requests))
	for c, err := range e.Complete(t.Context(), requests...) {
		require.NoError(t, err)
		answers[c.Request] = c
	}
	return answers
}

func failure(ctx context.Context, e *models.Engine, requests ...models.Request) (err error) {
	for _, err = range e.Generate(ctx, requests...) { //nolint:revive // an error comes last
	}
	return err
}

func TestEachRequestHasItsOwnSettings(t *testing.T) {
	dev, m := fixture.OpenCPU(t), longLlama(t)
	var requests []models.Request
	for _, edit := range []func(*models.Request){
		func(*models.Request) {},
		func(r *models.Request) { r.Seed++ },
		func(r *models.Request) { r.Temperature, r.RepetitionPenalty = 0, 1.5 },
		func(r *models.Request) { r.TopK, r.TopP = 5, 0.9 },
		func(r *models.Request) { r.TopP, r.MinP, r.Suppress = 0.7, 0.05, []int32{1, 2, 3} },
		func(r *models.Request) { r.StopStrings = []string{m.Tokenizer().Decode(requests[0].Prompt[:1]), "e"} },
		func(r *models.Request) { r.MaxTokens = 0 },
	} {
		r := sampled(m, 70, 12)
		edit(&r)
		requests = append(requests, r)
	}
	answers := complete(t, newEngine(t, dev, m, models.EngineOptions{}), requests...)
	for i, r := range requests {
		ids, text := fixture.Generated(t, dev, m, r.Prompt, r.GenerateOptions)
		assert.True(t, slices.Equal(ids, answers[i].IDs()), "request %d: %v alone, and %v", i, ids, answers[i].IDs())
		assert.Equal(t, text, answers[i].Text, "request %d", i)
	}
	assert.NotEqual(t, answers[0].IDs(), answers[1].IDs())
	assert.Equal(t, 64, answers[1].Tokens[0].SharedTokens)
	assert.Equal(t, models.FinishLength, answers[6].FinishReason)
}

func TestLogProbs(t *testing.T) {
	m := longLlama(t)
	r := sampled(m, 5, 8)
	r.Temperature, r.TopK, r.TopLogProbs = 0.5, 3, 3
	for _, token := range complete(t, newEngine(t, fixture.OpenCPU(t), m, models.EngineOptions{}), sampled(m, 9, 8), r)[1].Tokens {
		require.Len(t, token.Top, 3)
		require.Contains(t, token.Top, models.Candidate{ID: token.ID, LogProb: token.LogProb})
		for i, c := range token.Top {
			require.LessOrEqual(t, c.LogProb, token.Top[max(i-1, 0)].LogProb)
		}
	}
}

// At so low a temperature, the likeliest tokens hold all the probability.
func TestScaledLogProbsComeBeforeTruncation(t *testing.T) {
	m := longLlama(t)
	r := sampled(m, 5, 8)
	r.Temperature, r.TopK, r.TopLogProbs = 0.02, 1, 20
	lowest := float32(0)
	for _, token := range complete(t, newEngine(t, fixture.OpenCPU(t), m, models.EngineOptions{}), r)[0].Tokens {
		total := 0.0
		for _, c := range token.Top {
			total += math.Exp(float64(c.LogProb-token.LogProb) / r.Temperature)
		}
		require.InDelta(t, -math.Log(total), token.ScaledLogProb, 1e-4)
		lowest = min(lowest, token.ScaledLogProb)
	}
	require.Less(t, lowest, float32(-0.01), "after top-k it would be 0")
}

// Some clients leave, one never reads on, and together they need several times the budget.
func TestManyGoroutinesShareAnEngine(t *testing.T) {
	dev, m := fixture.OpenCPU(t), longLlama(t)
	budget := m.CacheBytes(8 * 64)
	e, alone := newEngine(t, dev, m, models.EngineOptions{MaxMemory: budget}), newEngine(t, dev, m, models.EngineOptions{MaxSequences: 1})
	var clients, stalled sync.WaitGroup
	resume := make(chan bool)
	stalled.Go(func() {
		for _, err := range e.Generate(t.Context(), sampled(m, 3, 50)) {
			assert.NoError(t, err)
			<-resume
		}
	})
	for i := range 24 {
		r := sampled(m, 40+i, 30)
		want := complete(t, alone, r)[0].IDs()
		clients.Go(func() {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var got []int32
			for token, err := range e.Generate(ctx, r) {
				if err != nil {
					assert.ErrorIs(t, err, ctx.Err())
					return
				}
				got = append(got, token.ID)
				if i%4 == 0 && len(got) == 3 {
					cancel()
				}
			}
			assert.Equal(t, want, got)
		})
	}
	clients.Wait()
	close(resume)
	stalled.Wait()
	_, err := e.Kernels(t.Context()) // which waits for the engine
	require.NoError(t, err)
	s := e.Stats()
	assert.Zero(t, s.Running+s.Waiting+s.UsedBytes)
	assert.LessOrEqual(t, s.Bytes, budget)
}

func TestAnEngineKeepsToItsBudget(t *testing.T) {
	dev, m := fixture.OpenCPU(t), longLlama(t)
	_, err := m.NewEngine(t.Context(), dev, models.EngineOptions{MaxMemory: 100})
	require.ErrorIs(t, err, jit.ErrOutOfMemory)

	e := newEngine(t, dev, m, models.EngineOptions{MaxMemory: m.CacheBytes(3 * 64)})
	require.Equal(t, 2*64, e.Context())
	err = failure(t.Context(), e, sampled(m, 5, 1), sampled(m, 129, 1))
	require.ErrorIs(t, err, jit.ErrOutOfMemory)
	require.ErrorContains(t, err, "request 1: ")
	for _, c := range complete(t, e, sampled(m, 100, 1000), sampled(m, 120, 1000)) {
		assert.Len(t, c.Tokens, 28-20*c.Request)
		assert.Equal(t, models.FinishLength, c.FinishReason)
	}
}

// The engine's own budget is more than the device has, so it finds out by running out.
func TestAnEngineMakesDoWithTheDevicesMemory(t *testing.T) {
	roomy, m := fixture.OpenCPU(t), longLlama(t)
	var requests []models.Request
	for i := range 24 {
		requests = append(requests, sampled(m, 100+i, 4))
	}
	o := models.EngineOptions{MaxMemory: 1 << 30}
	want := complete(t, newEngine(t, roomy, m, o), requests...)
	tight := fixture.OpenCPU(t, jit.Options{MaxMemory: roomy.Stats().PeakBytes / 2})
	for i, c := range complete(t, newEngine(t, tight, longLlama(t), o), requests...) {
		assert.Equal(t, want[i].IDs(), c.IDs())
	}
}

func TestAnEngineGivesItsMemoryBack(t *testing.T) {
	dev, m := fixture.OpenCPU(t), longLlama(t)
	r := sampled(m, 200, 3)
	fixture.Generated(t, dev, m, r.Prompt, r.GenerateOptions)
	weights, e := dev.Stats().Bytes, newEngine(t, dev, m, models.EngineOptions{MaxSequences: 15, MaxLength: 1024})
	first := complete(t, e, r, r)
	held, programs := dev.Stats().Bytes, e.Stats().Programs
	require.Equal(t, m.CacheBytes(15*1024+64), e.Stats().Bytes)
	require.NoError(t, e.Release(t.Context()))
	assert.LessOrEqual(t, dev.Stats().Bytes, held-m.CacheBytes(15*1024))
	assert.Equal(t, first, complete(t, e, r, r))
	assert.Equal(t, programs, e.Stats().Programs)

	var err error
	for _, err = range e.Generate(t.Context(), sampled(m, 1, 1000)) {
		err = errors.Join(err, e.Close())
	}
	assert.Equal(t, weights, dev.Stats().Bytes)
	require.ErrorContains(t, failure(t.Context(), e, r), "the engine is closed")
	if err != nil { // unless all its tokens were made before the first was read
		require.ErrorContains(t, err, "the engine is closed")
	}
}
