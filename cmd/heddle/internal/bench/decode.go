package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
)

// Decoding describes the sequences of [Bench.Decode].
type Decoding struct {
	Sequences int
	Context   int               // the tokens of each prompt
	Adapters  []*models.Adapter // which the sequences take in turn
	Sample    bool              // with the settings of Qwen3's generation_config.json, and not greedily
}

// Decode returns the time and the kernels of an engine's step, in which each sequence gets a token. The
// time is the mean over a call, and the median of several calls.
// Each sequence has pages of its own, but they are not prefilled: its prompt's keys are zeros.
//
// The floor is reading the base's weights and the sequences' keys, values and recurrent states once.
func (b *Bench) Decode(ctx context.Context, model *models.Model, d Decoding) (Result, []jit.Kernel, error) {
	const warmUp, rounds = 3, 5
	steps := b.scaled(int(max(min(b.Duration/(4*time.Millisecond), 128), 16)), 16)
	engine, err := model.NewEngine(ctx, b.Device, models.EngineOptions{MaxSequences: d.Sequences, MaxLength: d.Context + steps, SkipPrefill: true})
	if err != nil {
		return Result{}, nil, err
	}
	defer engine.Close()
	if engine.Context() < d.Context+steps {
		return Result{}, nil, fmt.Errorf("decode: the model's context has no room for %d tokens and %d steps; lower --context", d.Context, steps)
	}
	// Longer texts may take another program, so both ends are warmed up first.
	type call struct{ prompt, steps int }
	var took []time.Duration
	for _, c := range append([]call{{d.Context + steps - warmUp, warmUp}, {d.Context, warmUp}}, slices.Repeat([]call{{d.Context, steps}}, rounds)...) {
		requests, start := d.requests(model, c.prompt, c.steps), time.Now()
		for _, err := range engine.Generate(ctx, requests...) {
			if err != nil {
				return Result{}, nil, err
			}
		}
		took = append(took, time.Since(start))
	}
	median := slices.Sorted(slices.Values(took[len(took)-rounds:]))[rounds/2]
	kernels, err := engine.Kernels(ctx)
	if err != nil {
		return Result{}, nil, err
	}
	if engine.Stats().Steps > 2*warmUp+rounds*steps {
		return Result{}, nil, fmt.Errorf("decode: the device cannot run %d sequences of %d tokens in one step; lower --batch, --context or --adapters", d.Sequences, d.Context)
	}
	name := "decode one token"
	if d.Sequences > 1 {
		name = fmt.Sprintf("decode %d sequences", d.Sequences)
	}
	elements, bytes := matmulWeights(model, d.Sequences)
	cache := d.Sequences * model.CacheBytes(d.Context+steps/2) // halfway through the timing
	return Result{Name: name, Time: median / time.Duration(steps), Flops: 2 * size(d.Sequences, elements), Bytes: float64(bytes + cache)}, kernels, nil
}

func (d Decoding) requests(model *models.Model, prompt, steps int) []models.Request {
	random := rand.New(rand.NewPCG(1, 2))
	vocabulary := model.Config().Vocabulary
	requests := make([]models.Request, d.Sequences)
	for i := range requests {
		o := models.GenerateOptions{MaxTokens: steps, RepetitionPenalty: 1, TopP: 1, Seed: random.Uint64()}
		if d.Sample {
			o.Temperature, o.TopK, o.TopP = 0.6, 20, 0.95
		}
		if len(d.Adapters) > 0 {
			o.Adapter = d.Adapters[i%len(d.Adapters)]
		}
		requests[i].GenerateOptions = o
		for range prompt {
			requests[i].Prompt = append(requests[i].Prompt, int32(random.IntN(vocabulary)))
		}
	}
	return requests
}
