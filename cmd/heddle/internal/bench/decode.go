package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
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

// Decode times a step of an engine, in which each sequence gets a token, and returns that step's
// kernels. Each sequence has pages of its own, but they are not prefilled: the keys of its prompt are zeros.
//
// The floor is reading the base's weights and the sequences' keys, values and recurrent states once.
func (b *Bench) Decode(ctx context.Context, model *models.Model, d Decoding) ([]jit.Kernel, error) {
	const warmUp = 4
	steps := b.scaled(int(max(min(b.Duration/(4*time.Millisecond), 128), 8)), 16)
	o := models.EngineOptions{MaxSequences: d.Sequences, MaxLength: d.Context + warmUp + steps, SkipPrefill: true}
	engine, err := model.NewEngine(ctx, b.Device, o)
	if err != nil {
		return nil, err
	}
	defer engine.Close()

	var times []time.Duration
	last := time.Now()
	for token, err := range engine.Generate(ctx, d.requests(model, warmUp+steps)...) {
		if err != nil {
			return nil, err
		}
		if token.Request == d.Sequences-1 {
			now := time.Now()
			times, last = append(times, now.Sub(last)), now
		}
	}
	kernels, err := engine.Kernels(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(times) < warmUp+steps:
		return nil, fmt.Errorf("decode: the model's context has no room for %d tokens and %d steps; lower --context", d.Context, warmUp+steps)
	case engine.Stats().Steps > warmUp+steps:
		return nil, fmt.Errorf("decode: the device cannot run %d sequences of %d tokens in one step; lower --batch, --context or --adapters", d.Sequences, d.Context)
	}
	name := "decode one token"
	if d.Sequences > 1 {
		name = fmt.Sprintf("decode %d sequences", d.Sequences)
	}
	elements, bytes := matmulWeights(model, d.Sequences)
	cache := d.Sequences * model.CacheBytes(d.Context+warmUp+steps/2) // halfway through the timing
	b.report(Result{Name: name, Time: median(times[warmUp:]), Flops: 2 * size(d.Sequences, elements), Bytes: float64(bytes + cache)})
	return kernels, nil
}

func (d Decoding) requests(model *models.Model, steps int) []models.Request {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // no secret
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
		for range d.Context {
			requests[i].Prompt = append(requests[i].Prompt, int32(random.IntN(vocabulary))) //nolint:gosec // a token
		}
	}
	return requests
}
